"""Times a round of the paper's recipe through `silt_jax.main`, against the bare training step.

python benchmarks/rounds.py                                    PVTv2-B5 at 512 px, for a GPU
python benchmarks/rounds.py resnet18 --size 128 --images 360   for a CPU
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jax
import workloads
from common import SMALL_SHAPE, measure_milliseconds, run_one_round, write_dataset
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from silt_jax.host.process import run_command
from silt_jax.host.progress import format_table

_BATCH_SIZE = 6
_SBU_IMAGES, _SBU_ROUNDS, _SBU_EPOCHS = 4085, 7, 20


class RoundTimings(NamedTuple):
    startup_seconds: float
    training_rate: float  # Images per second, as is `tuning_rate`.
    tuning_rate: float


def time_round(data_directory: Path, flags: list[str], run_directory: Path, cache_directory: Path) -> RoundTimings:
    """Runs one round, and derives its timings from the TensorBoard events and the masks' modification times."""
    start = time.time()
    run_one_round(
        data_directory,
        flags,
        run_directory,
        {"SILT_CACHE_DIR": cache_directory, "JAX_COMPILATION_CACHE_DIR": cache_directory / "xla"},
    )
    (event_file,) = (run_directory / "tensorboard").iterdir()
    events = EventFileLoader(str(event_file)).Load()
    first, *_, last = (event for event in events if any(value.tag == "train/loss" for value in event.summary.value))
    step_seconds = (last.wall_time - first.wall_time) / (last.step - first.step)
    write_times = sorted(path.stat().st_mtime for path in (run_directory / "labels/round_1").iterdir())
    return RoundTimings(
        first.wall_time - first.step * step_seconds - start,
        _BATCH_SIZE / step_seconds,
        (len(write_times) - 1) / (write_times[-1] - write_times[0]),
    )


def run_benchmark(arguments: argparse.Namespace) -> None:
    fields = {"encoder": arguments.encoder, "image_size": arguments.size, "recipe": "paper", "batch_size": _BATCH_SIZE}
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_dataset(directory, arguments.images, SMALL_SHAPE)
        cold, cached = (
            time_round(directory, flags, directory / name, directory / "cache") for name in ("cold", "cached")
        )
        jax.config.update("jax_compilation_cache_dir", str(directory / "cache/xla"))
        training_step = workloads.create_training_step(arguments.encoder, arguments.size, _BATCH_SIZE)
        step_rate = 1000 * _BATCH_SIZE / measure_milliseconds(training_step, 20)
    minutes = _SBU_ROUNDS * _SBU_IMAGES * (_SBU_EPOCHS / cached.training_rate + 1 / cached.tuning_rate) / 60
    memory = jax.local_devices()[0].memory_stats()
    rows = {
        "Start to first step, with nothing prepared or compiled": f"{cold.startup_seconds:.0f} s",
        "The same, cached": f"{cached.startup_seconds:.0f} s",
        "The bare step": f"{step_rate:.1f} images/s",
        "Training through main": f"{cached.training_rate:.1f} images/s, {cached.training_rate / step_rate:.0%} of that",
        "Label tuning through main, masks written": f"{cached.tuning_rate:.1f} images/s",
        "The paper's SBU schedule at these rates": f"{minutes:.0f} min",
        "Device memory in training": f"{memory['peak_bytes_in_use'] / 1e9:.1f} GB" if memory else "none on a CPU",
    }
    print(format_table([f"{arguments.encoder} at {arguments.size} px", "Measured"], rows.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("encoder", nargs="?", default="pvt_v2_b5")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--images", type=int, default=1200, help="at least 240, for two points on the loss curve")
    raise SystemExit(run_command(lambda: run_benchmark(parser.parse_args())))
