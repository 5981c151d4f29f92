"""The training loop, with logging, periodic checkpoints and signal handling."""

import math
import time

import jax
import numpy as np
from ml_collections import ConfigDict

from silt_jax.data.batches import ExampleLoader, Sampler
from silt_jax.devices import cluster, parallel
from silt_jax.errors import SiltError
from silt_jax.host.progress import create_progress_bar
from silt_jax.models.weights import Variables
from silt_jax.runtime import interrupts
from silt_jax.runtime.checkpoints import Checkpoints
from silt_jax.runtime.run_directory import RunDirectory
from silt_jax.runtime.step import Objective, State, StepOutput, Stepper

_LOG_INTERVAL_STEPS = 20


class Trainer:
    """Trains `objective.variables`, resuming from the newest checkpoint in `run_directory` if there is one."""

    def __init__(self, objective: Objective, config: ConfigDict, run_directory: RunDirectory) -> None:
        self._config, self._run_directory = config, run_directory
        self._stepper = Stepper(objective, config)
        self._checkpoints = Checkpoints(run_directory.path / "checkpoints")
        self.step, state = self._checkpoints.restore_state(self._stepper.create_initial_state())
        cluster.wait_at_barrier()  # The leader must not delete a checkpoint that another process is reading.
        self._state: State = parallel.replicate_tree(state)

    def get_variables(self) -> Variables:
        return self._stepper.get_variables(self._state)

    def start_optimizer(self) -> None:
        self._state = self._stepper.start_optimizer(self._state)

    def run_steps(self, sampler: Sampler, load_example: ExampleLoader, steps: range, description: str) -> None:
        """Runs the remaining steps of `steps`, then saves a checkpoint."""
        batch_size = sampler.batch_size
        last_save_time = time.monotonic()
        pending_output: StepOutput | None = None
        with (
            interrupts.defer_interrupts() as stop_requested,
            create_progress_bar(
                None, description, total=len(steps) * batch_size, done=(self.step - steps.start) * batch_size
            ) as progress,
            parallel.translate_memory_error(
                "Pass --config.remat=True, or a smaller batch_size or image_size in a new workdir."
            ),
        ):
            losses: list[float] = []
            for batch in sampler.iterate_batches(load_example, range(self.step, steps.stop)):
                # Blocking on the previous step's output, not this one's, keeps the devices busy.
                previous_output = pending_output
                self._state, pending_output = self._stepper(self._state, batch, self.step, stop=stop_requested.is_set())
                self.step += 1
                progress.update(batch_size)
                if previous_output is not None:
                    loss, should_stop = parallel.get_first_replica(previous_output)
                    self._check_finite(math.isfinite(loss))
                    losses.append(float(loss))
                    if should_stop:
                        stop_requested.set()
                        break
                if losses and (self.step % _LOG_INTERVAL_STEPS == 0 or self.step == steps.stop):
                    progress.set_postfix(loss=f"{np.mean(losses):.4f}", refresh=False)
                    self._run_directory.log_scalars(self.step, {"train/loss": float(np.mean(losses))})
                    losses.clear()
                if time.monotonic() - last_save_time > 60 * self._config.checkpoint_minutes and self.step < steps.stop:
                    self._save_checkpoint()
                    last_save_time = time.monotonic()
            self._save_checkpoint()
            cluster.wait_at_barrier()
        if stop_requested.is_set():
            raise KeyboardInterrupt(f"Stopped and saved at step {self.step}. Run the same command to resume.")

    def _check_finite(self, is_finite: bool) -> None:
        if not is_finite:
            raise SiltError(
                f"The loss is not finite by step {self.step}, so training stopped without saving. "
                "Try a lower learning_rate in a new workdir, or --config.precision=float32."
            )

    def _save_checkpoint(self) -> None:
        if cluster.is_leader():
            state = parallel.get_first_replica(self._state)
            self._check_finite(all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)))
            self._checkpoints.save_state(self.step, state)
            self._run_directory.upload_tensorboard_events()
