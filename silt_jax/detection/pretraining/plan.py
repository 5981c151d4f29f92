"""The run of configs/builtin_detector.py: it trains the adapters, the neck and the decoder, and tunes no labels."""

import contextlib
import functools
import math
from contextlib import AbstractContextManager

import numpy as np
import optax
from etils import epath
from ml_collections import ConfigDict

from silt_jax.data.batches import Example, ExampleLoader, Sampler
from silt_jax.data.dataset import Dataset
from silt_jax.detection import evaluation, objective
from silt_jax.detection.detector import Detector
from silt_jax.detection.predictor import Predictor
from silt_jax.detection.pretraining.examples import EXAMPLE_WEIGHTS, FINAL_EXAMPLE_WEIGHTS, ExampleGenerator
from silt_jax.detection.spec import Protocol, Spec, save_model
from silt_jax.devices import cluster, hardware
from silt_jax.host.progress import format_metric, log_message
from silt_jax.runtime import optimizers
from silt_jax.runtime.rounds import Summary
from silt_jax.runtime.run_directory import RunDirectory
from silt_jax.runtime.step import Objective
from silt_jax.runtime.trainer import Trainer

_WARMUP_STEPS = 50
_DECAY_FRACTION = 0.5  # The learning rate falls linearly to 0 over this last fraction of the steps.
_FINAL_FRACTION = 0.2  # This last fraction of the rounds trains at `image_size`, and the others at `crop_size`.
_VALIDATION_SAMPLE_SIZE = 64  # It only shows progress: the model is that of the last round.


class PretrainingPlan:
    def __init__(self, config: ConfigDict) -> None:
        self.config = config
        self.spec = Spec(
            config.encoder,
            config.image_size,
            encoder_options={"adapter_rank": config.adapter_rank, "guided_head": True},
            protocol=Protocol(threshold=config.threshold, auto_scale=True),
            shadow_weight=0.5,  # An unweighted loss gives calibrated probabilities.
        )

    def create_objective(self) -> Objective:
        config, network = self.config, self.spec.create_network(hardware.get_compute_dtype(self.config.precision))
        step_count = config.rounds * config.steps
        decay_steps = round(_DECAY_FRACTION * step_count)
        warmup = optax.linear_schedule(1 / _WARMUP_STEPS, 1, _WARMUP_STEPS)
        decay = optax.linear_schedule(config.learning_rate, 0, decay_steps, step_count - decay_steps)
        optimizer = optimizers.create_muon(lambda step: warmup(step) * decay(step))
        mask_loss = functools.partial(objective.compute_weighted_cross_entropy, shadow_weight=self.spec.shadow_weight)
        return Objective(
            objective.create_initial_variables(network, config),
            objective.make_loss(network, mask_loss, lambda key, image, mask: (image, mask)),
            optax.chain(optax.clip_by_global_norm(1.0), optimizer),
            config.rates,
            config.ema,
        )

    def create_task(self, run_directory: RunDirectory, dataset: Dataset, sampler: Sampler) -> "Pretraining":
        return Pretraining(self.config, self.spec, self.create_objective(), run_directory, dataset)

    def format_conclusion(self, summary: Summary, directory: epath.Path) -> str:
        return f"Trained on {summary['train_images']} images.\nDetector: {directory / 'model'}"


class Pretraining:
    """The rounds of a run. Each ends by scoring and exporting the averaged weights."""

    restarts_optimizer = False

    def __init__(
        self, config: ConfigDict, spec: Spec, training: Objective, run_directory: RunDirectory, data: Dataset
    ) -> None:
        self._config, self._spec, self._run_directory, self._data = config, spec, run_directory, data
        self.trainer, self.steps_per_round = Trainer(training, config, run_directory), config.steps
        self._generator, self._predictor = ExampleGenerator(data), Predictor(spec, config.precision)

    def open_examples(self, round_number: int) -> AbstractContextManager[ExampleLoader]:
        config = self._config
        is_final = round_number > (1 - _FINAL_FRACTION) * config.rounds
        size, weights = (config.image_size, FINAL_EXAMPLE_WEIGHTS) if is_final else (config.crop_size, EXAMPLE_WEIGHTS)

        def generate_example(index: int, step: int) -> Example:
            """The sampler's `index` is only a seed."""
            rng = np.random.default_rng([config.seed, round_number, index])
            return self._generator.draw_example(rng, size, weights)._asdict()

        return contextlib.nullcontext(generate_example)

    def finish_round(self, round_number: int, previous_rounds: list[Summary]) -> Summary | None:
        if not cluster.is_leader():
            return None
        variables, items = self.trainer.get_variables(), self._data.sources.validation
        save_model(self._run_directory.path / "model", self._spec, variables, compact=True)
        self._predictor.set_weights(variables)
        sample = items[:: math.ceil(len(items) / _VALIDATION_SAMPLE_SIZE)]
        rows = list(evaluation.count_errors(Detector(self._predictor), sample, authors_protocol=False))
        scores = evaluation.compute_detector_scores(rows)
        log_message(f"Round {round_number}: step {self.trainer.step}, validation BER {format_metric(scores['ber'])}.")
        entry = {"round": round_number, "step": self.trainer.step, "validation": scores}
        return {**self._data.get_metadata(), "validation": scores, "rounds": [*previous_rounds, entry]}
