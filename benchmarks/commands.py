"""Times the `silt` commands with the built-in models, from start to exit, with a warm compilation cache.

python benchmarks/commands.py [--small 100] [--large 10] [--only WORD] [--encoder NAME]
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from common import LARGE_SHAPE, SMALL_SHAPE, run_python, write_dataset
from untrained import write_random_detector

from silt_jax.host.process import run_command
from silt_jax.host.progress import format_table

_SILT_ARGUMENTS = "-c", "import sys, silt_jax.cli; sys.exit(silt_jax.cli.main())"
_JAX_ARGUMENTS = "-c", "import jax.numpy as jnp; (jnp.ones(3) + 1).block_until_ready()"


def build_commands(data_directory: Path, detector: object) -> dict[str, list[object]]:
    io_arguments, masks = (
        [data_directory / "images", "--out", data_directory / "out", "--overwrite"],
        data_directory / "masks",
    )
    return {
        "detect": ["detect", "--model", detector, *io_arguments],
        "remove": ["remove", *io_arguments],
        "remove --format same": ["remove", "--format", "same", *io_arguments],
        "remove --masks": ["remove", "--masks", masks, *io_arguments],
        "remove --masks --sampler relight": ["remove", "--masks", masks, "--sampler", "relight", *io_arguments],
        "export --format coco": ["export", masks, "--format", "coco", "--photos", *io_arguments],
        "score masks": ["score", "masks", masks, masks],
        "score images": ["score", "images", data_directory / "images", data_directory / "targets", "--masks", masks],
    }


def run_benchmark(arguments: argparse.Namespace) -> None:
    print(f"silt --help: {run_python(*_SILT_ARGUMENTS, '--help').seconds:.2f} s")
    jax_seconds = statistics.median(run_python(*_JAX_ARGUMENTS).seconds for _ in range(3))
    print(f"Importing JAX and running one operation: {jax_seconds:.2f} s")
    datasets = [(1, SMALL_SHAPE), (arguments.small, SMALL_SHAPE), (arguments.large, LARGE_SHAPE)]
    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        detector = (
            write_random_detector(Path(temporary_directory, "model"), arguments.encoder, 512)
            if arguments.encoder
            else "builtin"
        )
        for index, (count, shape) in enumerate(datasets):
            write_dataset(data_directory := Path(temporary_directory, str(index)), count, shape)
            for title, command in build_commands(data_directory, detector).items():
                if title.startswith(arguments.only):
                    if title not in rows:
                        run_python(*_SILT_ARGUMENTS, *command)  # Fills the compilation cache.
                    shutil.rmtree(data_directory / "out", ignore_errors=True)  # Existing outputs would be skipped.
                    seconds, gibibytes = run_python(*_SILT_ARGUMENTS, *command)
                    rows.setdefault(title, [title]).append(f"{seconds:.1f} s, {gibibytes:.1f} GiB")
    print(format_table(["silt", *(f"{count} × {h * w / 1e6:.3g} MP" for count, (h, w) in datasets)], rows.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--encoder", help="time `detect` with a randomly initialized U-Net on this encoder, at 512 px")
    parser.add_argument("--small", type=int, default=100, help="the number of 0.3-megapixel images")
    parser.add_argument("--large", type=int, default=10, help="the number of 12-megapixel images")
    parser.add_argument("--only", default="", help="time only the rows that start with this prefix")
    raise SystemExit(run_command(lambda: run_benchmark(parser.parse_args())))
