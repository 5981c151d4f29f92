"""Training of a diffusion prior over shadow-free images, or of the conditional model, as `config.task` selects."""

import contextlib
import dataclasses
import functools
import statistics
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from silt_jax import images
from silt_jax.data.batches import Example, ExampleLoader, Sampler
from silt_jax.data.dataset import Dataset
from silt_jax.devices import cluster, hardware
from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.host import storage
from silt_jax.host.progress import format_metric, log_message
from silt_jax.images.reading import read_header
from silt_jax.labels.items import Item, read_example
from silt_jax.models import custom, initialization, store
from silt_jax.models.denoiser import ZERO_INITIALIZED_LAYERS
from silt_jax.models.weights import Variables
from silt_jax.removal import losses
from silt_jax.removal.cascade import network as cascade
from silt_jax.removal.cascade.examples import CustomPairGenerator, PairAugmentation, PairGenerator
from silt_jax.removal.cascade.loss import ImageLoss
from silt_jax.removal.generation import Generator
from silt_jax.removal.pipeline import RemovalInputs, RemovalOptions, RemovalRequest, RemovalResult
from silt_jax.removal.remover import Remover
from silt_jax.removal.spec import Spec, load_model, save_model
from silt_jax.runtime.resumable_map import Row, map_resumably
from silt_jax.runtime.rounds import Summary
from silt_jax.runtime.run_directory import RunDirectory
from silt_jax.runtime.step import Objective
from silt_jax.runtime.trainer import Trainer
from silt_jax.scoring import fidelity
from silt_jax.tfds_builders import PairMixture

_SAMPLE_COUNT = 8  # In each round's grid.
_SAMPLING_STEPS = 50
_SCORING_CHUNK_SIZE = 128
_NO_MODEL: tuple[Spec | None, Variables] = None, {}


class RemovalPlan:
    """The model and the objective that a config defines. `config` records the names of the user's own components."""

    def __init__(
        self,
        config: ConfigDict,
        format_version: int = storage.RUN_FORMAT_VERSION,
        *,
        network: custom.ModuleSource | None = None,
        loss: ImageLoss | None = None,
        augmentation: PairAugmentation | None = None,
    ) -> None:
        module = custom.instantiate_optional_module(network, "network")
        components = {"network": module, "loss": loss, "augmentation": augmentation}
        with config.unlocked():
            config.update({name: custom.get_function_name(each) for name, each in components.items() if each})
        self._loss, self._augmentation = loss, augmentation
        self.config, source = config, store.resolve_starting_model(config.start_from, "remover", format_version)
        self._initial_spec, self._initial_variables = load_model(source, module) if source else _NO_MODEL
        self.spec = self._create_spec(format_version)
        if any(components.values()) and not self.spec.cascade:
            raise SiltError(
                "A custom network, loss or augmentation needs the cascade that removal.py trains, not a prior or a "
                "model of formats 1 to 3. Start a new run of that config."
            )
        if module and source and not self.spec.network:
            raise SiltError(f"{source}: was not trained with a custom network. Omit start_from, or network.")
        if module:
            self.spec = dataclasses.replace(self.spec, network=config.network, module=module)
        if self.spec.conditional != (config.task == "removal"):
            raise SiltError(
                f"{config.start_from}: is not the kind of model that task={config.task!r} trains. "
                f"Use configs/{self.spec.config_name}."
            )

    def _create_spec(self, format_version: int) -> Spec:
        """A run keeps the network of the `format_version` in which it was created."""
        config = self.config
        if self._initial_spec:
            return dataclasses.replace(self._initial_spec, image_size=config.image_size)
        if config.task == "prior":
            return Spec(config.model.to_dict(), config.image_size, schedule=config.schedule, timesteps=config.timesteps)
        return Spec.create_conditional(config.model.to_dict(), config.image_size, format_version)

    def create_objective(self) -> Objective:
        config, network = self.config, self.spec.create_network(hardware.get_compute_dtype(self.config.precision))
        variables = self._initial_variables or initialization.create_random_variables(
            network, config.seed, zero=ZERO_INITIALIZED_LAYERS + cascade.ZERO_INITIALIZED_LAYERS
        )
        optimizer = losses.create_optimizer(self.spec, config.learning_rate)
        return Objective(
            variables, losses.create_loss(self.spec, network, self._loss), optimizer, config.rates, config.ema
        )

    def create_task(self, run_directory: RunDirectory, dataset: Dataset, sampler: Sampler) -> "RemovalTask":
        return RemovalTask(self.config, self.spec, self.create_objective(), run_directory, dataset, self._augmentation)

    def format_conclusion(self, summary: Summary, directory: epath.Path) -> str:
        lines = [f"Trained on {summary['train_images']} images."]
        if test := summary["test"]:
            lines.append(
                f"PSNR {format_metric(test['psnr'])} dB on {summary['test_set']}, "
                f"{test['images']} images of unseen scenes."
            )
        if test := summary.get("test_with_seen_scenes"):
            lines.append(
                f"PSNR {format_metric(test['psnr'])} dB on all {test['images']}, some of whose scenes were trained on."
            )
        return "\n".join([*lines, f"Samples: {directory / 'samples'}", f"Model: {directory / 'model'}"])


class RemovalTask:
    """The rounds of a run. Each ends by scoring and exporting the averaged weights, and writing a grid of samples."""

    restarts_optimizer = False

    def __init__(
        self,
        config: ConfigDict,
        spec: Spec,
        objective: Objective,
        run_directory: RunDirectory,
        data: Dataset,
        augmentation: PairAugmentation | None,
    ) -> None:
        self._config, self._spec, self._run_directory, self._data = config, spec, run_directory, data
        self.trainer, self.steps_per_round = Trainer(objective, config, run_directory), config.steps
        self._augmentation = augmentation
        self._model: Any = (
            Remover(spec, precision=config.precision)
            if spec.conditional
            else Generator(spec, "ddpm", config.precision, steps=min(_SAMPLING_STEPS, spec.timesteps))
        )

    def open_examples(self, round_number: int) -> AbstractContextManager[ExampleLoader]:
        return contextlib.nullcontext(self._generate_example if self._spec.cascade else self._load_resized_example)

    @functools.cached_property
    def _pair_generator(self) -> PairGenerator | CustomPairGenerator:
        if self._augmentation:
            return CustomPairGenerator(self._data, self._spec.image_size, self._augmentation)
        is_mixture, high_contrast = self._config.dataset == PairMixture.name, self._config.high_contrast
        return PairGenerator(self._data, self._spec.image_size, is_mixture=is_mixture, high_contrast=high_contrast)

    def _generate_example(self, index: int, step: int) -> Example:
        """The sampler's `index` is only a seed."""
        return self._pair_generator.draw_example(np.random.default_rng([self._config.seed, step, index]))

    def _load_resized_example(self, index: int, step: int) -> Example:
        shape = self._spec.image_size, self._spec.image_size
        return {name: images.resize_image(array, shape) for name, array in self._data[index].items()}

    def finish_round(self, round_number: int, earlier_rounds: list[Summary]) -> Summary | None:
        directory, variables = self._run_directory.path, self.trainer.get_variables()
        self._model.set_weights(variables)
        rows = map_resumably(
            self._data.sources.test if self._spec.conditional else [],
            self._score_items,
            directory / "progress" / f"round_{round_number}",
            chunk=_SCORING_CHUNK_SIZE,
            description=f"Round {round_number}: test",
        )
        scores = _average_scores([row for row in rows if row["id"] not in self._data.seen_scenes])
        tests = {"test": scores, "test_with_seen_scenes": _average_scores(rows) if self._data.seen_scenes else None}
        if cluster.is_leader():
            save_model(directory / "model", self._spec, variables)
            grid = images.encode_image(self._render_samples())
            storage.write_bytes(directory / "samples" / f"round_{round_number}.png", grid)
        self._model.set_weights({})  # Frees the device memory for training.
        if not cluster.is_leader():
            return None
        self._run_directory.log_scalars(self.trainer.step, {"test/psnr": scores["psnr"]} if scores else {})
        log_message(
            f"Round {round_number}: step {self.trainer.step}"
            + (f", test PSNR {format_metric(scores['psnr'])} dB." if scores else ".")
        )
        entry = {"round": round_number, "step": self.trainer.step, **tests}
        return {**self._data.get_metadata(), **tests, "rounds": [*earlier_rounds, entry]}

    def _score_items(self, items: list[Item]) -> Iterator[Row]:
        targets: dict[int, images.RgbImage] = {}  # By index in `items`, from loading until scoring.

        def load_inputs(index: int) -> RemovalInputs:
            errors = ErrorCollector()
            example = read_example(items[index], errors)
            errors.raise_errors()
            targets[index] = example["target"]
            return RemovalInputs(images.Raster(example["image"]), example["mask"])

        def score_result(result: RemovalResult[int]) -> Row:
            pair = result.get_output().raster.rgb, targets.pop(result.context)
            return {"psnr": fidelity.compute_psnr(*map(fidelity.resize_to_standard, pair))}

        requests = (
            RemovalRequest(index, functools.partial(load_inputs, index), read_header(item.image).shape)
            for index, item in enumerate(items)
        )
        return self._model.pipeline.remove_shadows(requests, RemovalOptions(), score_result)

    def _render_samples(self) -> images.RgbImage:
        """Returns a row of a prior's samples, or rows of training images, their results and their targets."""
        if not self._spec.conditional:
            return np.hstack(list(self._model.generate_images(range(_SAMPLE_COUNT))))
        indices = np.linspace(0, len(self._data) - 1, _SAMPLE_COUNT, dtype=int).tolist()
        examples = [self._data[index] for index in indices]
        inputs, true_masks, targets = ([example[name] for example in examples] for name in ("image", "mask", "target"))
        return np.vstack([np.hstack(row) for row in (inputs, self._model(inputs, true_masks), targets)])


def _average_scores(rows: list[Row]) -> dict[str, float] | None:
    return {"psnr": statistics.fmean(row["psnr"] for row in rows), "images": len(rows)} if rows else None
