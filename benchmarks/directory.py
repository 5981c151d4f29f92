"""Compares a command's time per image on a directory with that of each of its stages alone. Startup is excluded.

python benchmarks/directory.py DIR [--count 24]
"""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from common import measure_seconds

import silt_jax
from silt_jax import cli, images
from silt_jax.host.process import run_command
from silt_jax.host.progress import format_table

_REPEATS = 2


def measure_stages(command: str, paths: list[Path], scratch_directory: Path) -> list[float]:
    """Returns the milliseconds per image of decoding, the Python call on arrays, encoding, and the whole command."""
    model = silt_jax.load_detector() if command == "detect" else silt_jax.load_remover()
    arrays = list(map(images.read_photo, paths))
    results = [images.encode_mask(result) if command == "detect" else result for result in model(arrays)]

    def process_files(inputs: list[Path]) -> None:
        shutil.rmtree(scratch_directory / "out", ignore_errors=True)
        if cli.main([command, "--out", str(scratch_directory / "out"), *map(str, inputs)]):
            raise SystemExit(1)

    stages = (
        lambda count: list(map(images.read_photo, paths[:count])),
        lambda count: model(arrays[:count]),
        lambda count: list(map(images.encode_image, results[:count])),
        lambda count: process_files(paths[:count]),
    )

    def measure_stage(stage: Callable[[int], object]) -> float:
        """Subtracts the time for one image, which includes loading the model."""
        return 1000 * (measure_seconds(lambda: stage(len(paths))) - measure_seconds(lambda: stage(1))) / len(paths[1:])

    process_files(paths[:1])  # Fills the compilation cache.
    repeats = [list(map(measure_stage, stages)) for _ in range(_REPEATS)]
    return [statistics.fmean(durations) for durations in zip(*repeats, strict=True)]


def run_benchmark(arguments: argparse.Namespace) -> None:
    paths = sorted(arguments.directory.iterdir())[: arguments.count]
    with tempfile.TemporaryDirectory() as scratch_directory:
        rows = [
            [command, *(f"{duration:.0f}" for duration in measure_stages(command, paths, Path(scratch_directory)))]
            for command in ("detect", "remove")
        ]
    print(format_table(["ms per image", "Decoding", "Python call on arrays", "Encoding", "Command"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--count", type=int, default=24, help="the number of images to process")
    raise SystemExit(run_command(lambda: run_benchmark(parser.parse_args())))
