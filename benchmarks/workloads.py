"""Callables that run one training step or one forward pass, with random weights and inputs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import silt_jax
from silt_jax.data.batches import Sampler
from silt_jax.detection.plan import DetectionPlan
from silt_jax.detection.predictor import Predictor
from silt_jax.devices import hardware, parallel
from silt_jax.models import initialization
from silt_jax.models.denoiser import Denoiser
from silt_jax.runtime.step import Stepper
from silt_jax.tfds_builders.demo import write_scenes

Workload = Callable[[], object]


def write_scene_fields(directory: Path, *, pairs: bool) -> dict[str, Any]:
    """Writes a few generated scenes, and returns the config fields that train and test on them."""
    write_scenes(directory, 4)
    kinds = ("images", "masks", "targets") if pairs else ("images", "masks")
    prefixes = {"train": "", "test": "test_"}
    fields = {f"data.{prefix}{kind}": directory / split / kind for split, prefix in prefixes.items() for kind in kinds}
    return fields | {"dataset": "folder"}


def _load_benchmark_config(encoder: str, size: int, fields: dict[str, Any] | None) -> Any:
    settings = {"encoder": encoder, "image_size": size, "pretrained": False}
    return silt_jax.load_config("configs/sbu.py", settings | (fields or {}))


def create_forward_pass(name: str, size: int, batch_size: int, fields: dict[str, Any] | None = None) -> Workload:
    config = _load_benchmark_config(name, size, fields)
    image = np.random.default_rng(0).random((batch_size, config.image_size, config.image_size, 3), np.float32)
    if name == "denoiser":
        network, inputs = Denoiser(dtype=hardware.get_compute_dtype(config.precision)), (image, np.arange(batch_size))
        program = parallel.ParallelFunction(network.apply, "forward", config.precision)
    else:
        spec = DetectionPlan(config).spec
        network, inputs, program = spec.create_network(), (image,), Predictor(spec, config.precision).forward
    arguments = parallel.replicate_tree((initialization.create_random_variables(network, 0), *inputs))
    return lambda: jax.block_until_ready(program(*arguments))


def create_training_step(name: str, size: int, batch_size: int, fields: dict[str, Any] | None = None) -> Workload:
    config = _load_benchmark_config(name, size, fields)
    stepper, size = Stepper(DetectionPlan(config).create_objective(1), config), config.image_size
    image = np.random.default_rng(0).integers(256, size=(size, size, 3), dtype=np.uint8)
    (examples,) = Sampler(batch_size, batch_size, 0).iterate_batches(
        lambda *_: {"image": image, "mask": image[..., 0]}, range(1)
    )
    state = stepper.start_optimizer(parallel.replicate_tree(stepper.create_initial_state()))

    def run_step() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(stepper(state, examples, 0, stop=False))

    return run_step
