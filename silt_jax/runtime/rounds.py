"""The round loop of all tasks: train for a round, write its results, then record it in `summary.json`.

`summary.json` is the last write of a round, so a resumed run repeats any work that an interruption left incomplete.
"""

from contextlib import AbstractContextManager
from typing import Any, Protocol

from etils import epath
from ml_collections import ConfigDict

from silt_jax import devices
from silt_jax.data.batches import ExampleLoader, Sampler
from silt_jax.data.dataset import Dataset
from silt_jax.devices import cluster, hardware
from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.host.progress import log_message
from silt_jax.runtime.run_directory import RunDirectory
from silt_jax.runtime.trainer import Trainer

Summary = dict[str, Any]


class Task(Protocol):
    steps_per_round: int
    restarts_optimizer: bool

    @property
    def trainer(self) -> Trainer: ...

    def open_examples(self, round_number: int) -> AbstractContextManager[ExampleLoader]:
        """Returns a context manager that yields the round's `ExampleLoader`."""

    def finish_round(self, round_number: int, previous_rounds: list[Summary]) -> Summary | None:
        """Runs in every process. The leader writes the round's results and returns the summary; others return None."""


class Plan(Protocol):
    """The setup of a task. Its constructor validates the config and does not access any device."""

    config: ConfigDict  # With all defaults resolved.

    def create_task(self, run_directory: RunDirectory, dataset: Dataset, sampler: Sampler) -> Task: ...

    def format_conclusion(self, summary: Summary, directory: epath.Path) -> str: ...


def run_plan(plan: Plan, workdir: epath.PathLike) -> Summary:
    cluster.join_cluster()
    config = plan.config
    run_directory = RunDirectory(workdir, config)
    with run_directory.open_locked():
        devices.log_devices(f", computing in {hardware.get_compute_dtype(config.precision)}")
        with cluster.run_leader_first():
            dataset = Dataset(config, run_directory.version)
        run_directory.check_data(dataset.digests)
        if (finished_count := len(run_directory.read_summary()["rounds"])) >= config.rounds:
            log_message(f"This run has already finished {finished_count} rounds. Raise config.rounds to continue it.")
        else:
            sampler = Sampler(len(dataset), config.batch_size, config.seed)
            log_message(f"Training on {dataset.get_metadata()['train_images']} images, {sampler.describe_batch()}.")
            task = plan.create_task(run_directory, dataset, sampler)
            run_directory.write_record(dataset.digests)
            _train_rounds(task, sampler, run_directory, config.rounds)
        summary = run_directory.read_summary()
    log_message(plan.format_conclusion(summary, run_directory.path))
    return summary


def _train_rounds(task: Task, sampler: Sampler, run_directory: RunDirectory, round_count: int) -> None:
    trainer, finished_rounds = task.trainer, run_directory.read_summary()["rounds"]
    if trainer.step > (len(finished_rounds) + 1) * task.steps_per_round:
        raise SiltError(
            f"{run_directory.path}: summary.json is older than the checkpoints. Restore it, or use another workdir."
        )
    if trainer.step:
        log_message(f"Resuming from step {trainer.step}.")
    for round_number in range(1, round_count + 1):
        steps = range((round_number - 1) * task.steps_per_round, round_number * task.steps_per_round)
        if trainer.step == steps.start and (round_number == 1 or task.restarts_optimizer):
            trainer.start_optimizer()
        if trainer.step < steps.stop:  # Also true for a finished round whose checkpoint is corrupt.
            with task.open_examples(round_number) as load_example:
                trainer.run_steps(sampler, load_example, steps, f"Round {round_number}/{round_count}: training")
        if round_number > len(finished_rounds):
            if summary := task.finish_round(round_number, finished_rounds):
                run_directory.write_summary(summary)
                storage.remove_directory(run_directory.path / "progress")
            cluster.wait_at_barrier()
            finished_rounds = run_directory.read_summary()["rounds"]
