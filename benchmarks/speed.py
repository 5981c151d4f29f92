"""Times the networks against tuned PyTorch baselines: a training step (with augmentation in JAX), and a forward pass.

python benchmarks/speed.py                                   PVTv2-B5 at 512 px, for a GPU
python benchmarks/speed.py denoiser --size 256 --forward 5   the removal report's network, forward only
python benchmarks/speed.py resnet18 --training-size 128 --forward 1   for a CPU
python benchmarks/speed.py dinov2_small --size 384 --forward 1        the built-in detector
"""

import argparse
import os
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the device.

import numpy as np
import torch_networks
from common import measure_milliseconds
from workloads import Workload, create_forward_pass, create_training_step

from silt_jax.devices import hardware
from silt_jax.host.process import run_command
from silt_jax.host.progress import format_table


def measure_alternately(jax_workload: Workload, torch_workload: Workload, repeats: int) -> tuple[float, float]:
    """Returns the median milliseconds of each. They alternate, so that varying machine load affects both."""
    durations = []
    for workload in (jax_workload, torch_workload) * 3:
        time.sleep(0.3)  # The other framework's threads spin-wait before they sleep.
        durations.append(measure_milliseconds(workload, repeats))
    return float(np.median(durations[::2])), float(np.median(durations[1::2]))


def run_benchmark(arguments: argparse.Namespace) -> None:
    jobs = {
        "training step": (create_training_step, arguments.training_size or arguments.size, arguments.batch),
        "forward": (create_forward_pass, arguments.size, arguments.forward),
    }
    rows = []
    for name in arguments.networks:
        for title, (create_workload, size, batch_size) in jobs.items():
            if batch_size and (name not in ("denoiser", "dinov2_small") or create_workload is create_forward_pass):
                baselines = [
                    torch_networks.create_workload(
                        name, size, batch_size, training=create_workload is create_training_step, bfloat16=bfloat16
                    )
                    for bfloat16 in torch_networks.get_bfloat16_options()
                ]
                baseline = min(baselines, key=lambda workload: measure_milliseconds(workload, 1))
                jax_ms, torch_ms = measure_alternately(
                    create_workload(name, size, batch_size), baseline, arguments.repeats
                )
                rows.append(
                    [
                        name,
                        f"{title}, {batch_size}×{size}²",
                        f"{jax_ms:.1f}",
                        f"{torch_ms:.1f}",
                        f"{torch_ms / jax_ms:.2f}",
                    ]
                )
    print(f"JAX on {hardware.describe_devices()}; PyTorch on {torch_networks.DEVICE}.")
    print(format_table(["Network", "Work", "Ours, ms", "PyTorch, ms", "Our speed over PyTorch's"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=["pvt_v2_b5"], help="encoders, or denoiser")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--training-size", type=int, help="default: --size")
    parser.add_argument("--batch", type=int, default=6, help="the training step's batch size; 0 skips it")
    parser.add_argument("--forward", type=int, default=40, help="the forward pass's batch size; 0 skips it")
    parser.add_argument("--repeats", type=int, default=10, help="timed calls in each of three alternations")
    raise SystemExit(run_command(lambda: run_benchmark(parser.parse_args())))
