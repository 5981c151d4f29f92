"""Shared benchmark helpers: generated datasets, timing, and subprocesses with peak memory measurement."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from silt_jax import images, scenes
from silt_jax.errors import SiltError
from silt_jax.host import storage

SMALL_SHAPE, LARGE_SHAPE = (480, 640), (3000, 4000)  # 0.3 and 12 megapixels.


def write_dataset(directory: Path, count: int, shape: images.Shape, *, unique_count: int = 8) -> None:
    """Writes `count` noisy scenes to `directory`/{images,targets,masks}. All after `unique_count` are hard links."""
    for index in range(min(count, unique_count)):
        scene = scenes.generate(index)
        noise_gain = 1 + 0.03 * np.random.default_rng(index).standard_normal((*shape, 1), np.float32)
        for subdirectory, image in {"images": scene.photo, "targets": scene.shadow_free}.items():
            pixels = images.to_bytes(images.resize_image(image, shape) * noise_gain, white=255)
            storage.write_bytes(directory / subdirectory / f"{index}.jpg", images.encode_image(pixels, ".jpg"))
        mask = images.encode_mask(images.is_shadow(images.resize_image(scene.mask, shape)))
        storage.write_bytes(directory / "masks" / f"{index}.png", images.encode_image(mask))
    for index in range(unique_count, count):
        for pattern in ("images/{}.jpg", "targets/{}.jpg", "masks/{}.png"):
            (directory / pattern.format(index)).hardlink_to(directory / pattern.format(index % unique_count))


def measure_seconds(workload: Callable[[], object]) -> float:
    start = time.perf_counter()
    workload()
    return time.perf_counter() - start


def measure_milliseconds(workload: Callable[[], object], repeats: int) -> float:
    """Returns the median duration of `repeats` calls, after two warm-up calls."""
    durations = [measure_seconds(workload) for _ in range(2 + repeats)]
    return 1000 * statistics.median(durations[2:])


class Usage(NamedTuple):
    seconds: float
    gibibytes: float  # Peak resident host memory.


# A child's peak RSS includes its parent's at the fork, so a small intermediate process measures it.
_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def run_python(*arguments: object, **environment: object) -> Usage:
    """Runs Python in a subprocess with the extra `environment` variables, and returns its time and peak memory."""
    command = [sys.executable, *map(str, arguments)]
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    start = time.monotonic()
    result = subprocess.run(
        [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *command], env=variables, capture_output=True, text=True
    )
    if result.returncode:
        raise SiltError(f"{' '.join(command)} failed:\n{result.stderr}")
    return Usage(time.monotonic() - start, int(result.stdout) / 2**20)


def run_one_round(
    data_directory: Path, flags: Sequence[str], workdir: Path, environment: Mapping[str, object]
) -> Usage:
    """Runs one epoch of configs/folder.py and label tuning on a `write_dataset` directory. `flags` override fields."""
    fields = {
        "data.images": data_directory / "images",
        "data.masks": data_directory / "masks",
        "rounds": 1,
        "epochs": 1,
    }
    defaults = (f"--config.{name}={value}" for name, value in (fields | {"pretrained": False}).items())
    main_arguments = "-m", "silt_jax.main", "--config=configs/folder.py", f"--workdir={workdir}"
    return run_python(*main_arguments, *defaults, *flags, **environment)
