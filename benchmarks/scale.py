"""Measures peak host memory and time per image for one round, on datasets of several sizes.

python benchmarks/scale.py 4000 40000 [--photo HEIGHT WIDTH] [--config.FIELD=VALUE]...
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from common import SMALL_SHAPE, Usage, run_one_round, write_dataset

from silt_jax.host.process import run_command
from silt_jax.host.progress import format_table


def measure_round_usage(image_count: int, shape: tuple[int, int], flags: Sequence[str]) -> Usage:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_dataset(directory, image_count, shape)
        return run_one_round(directory, flags, directory / "run", {"SILT_DATA_DIR": directory / "prepared"})


def run_benchmark(arguments: argparse.Namespace, flags: list[str]) -> None:
    rows = []
    for image_count in arguments.counts:
        seconds, gibibytes = measure_round_usage(image_count, tuple(arguments.photo), flags)
        rows.append([image_count, f"{gibibytes:.2f}", f"{seconds:.0f}", f"{1000 * seconds / image_count:.1f}"])
    print(format_table(["Images", "Peak memory, GiB", "Seconds", "ms an image"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("counts", nargs="+", type=int)
    parser.add_argument("--photo", nargs=2, type=int, default=SMALL_SHAPE, metavar=("HEIGHT", "WIDTH"))
    raise SystemExit(run_command(lambda: run_benchmark(*parser.parse_known_args())))
