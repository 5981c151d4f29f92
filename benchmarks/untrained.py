"""Writes model directories with random weights, which have the same run time as trained ones."""

from pathlib import Path

import silt_jax
from silt_jax.detection import spec as detection
from silt_jax.models import initialization
from silt_jax.removal import spec as removal
from silt_jax.removal.train import RemovalPlan


def write_random_detector(directory: Path, encoder: str, size: int) -> Path:
    spec = detection.Spec(encoder, size)
    detection.save_model(directory, spec, initialization.create_random_variables(spec.create_network(), 0))
    return directory


def write_random_remover(directory: Path, config_path: str) -> Path:
    spec = RemovalPlan(silt_jax.load_config(config_path)).spec
    removal.save_model(directory, spec, initialization.create_random_variables(spec.create_network(), 0))
    return directory
