"""Times whole networks with and without each CPU-specific kernel, alternating between the two."""

import contextlib
import statistics
from typing import Any
from unittest import mock

import jax
from common import measure_milliseconds
from workloads import create_forward_pass, create_training_step

from silt_jax.host.process import run_command
from silt_jax.host.progress import format_table
from silt_jax.models import cpu
from silt_jax.ops import arrays

patch = mock.patch.object
# For each kernel: the workload factory, its arguments, and the patch that disables the kernel.
KERNELS: dict[str, tuple[Any, ...]] = {
    "Winograd's convolution": (
        create_forward_pass,
        ("resnet18", 256, 1),
        patch(cpu.winograd, "is_winograd_faster", lambda *_: False),
    ),
    "Depthwise convolution": (
        create_forward_pass,
        ("pvt_v2_b0", 256, 1),
        patch(cpu.depthwise, "convolve_depthwise", arrays.convolve_nhwc),
    ),
    "LayerNorm's means": (
        create_forward_pass,
        ("pvt_v2_b0", 256, 1),
        patch(cpu, "compute_row_means", lambda x: x.mean(1, keepdims=True)),
    ),
    "Small maps": (create_training_step, ("resnet18", 64, 6), patch(cpu, "_MAX_IM2COL_PIXELS", 0)),
}


def run_benchmark() -> None:
    rows = []
    jax.config.update("jax_compilation_cache_dir", None)  # A cached trace would ignore the patches.
    for kernel, (create_workload, arguments, disable_kernel) in KERNELS.items():
        workloads = []
        for context in (contextlib.nullcontext(), disable_kernel):
            jax.clear_caches()
            with context:
                workloads.append(create_workload(*arguments))
                workloads[-1]()
        timings = [[measure_milliseconds(workload, 1) for workload in workloads] for _ in range(5)]
        rows.append(
            [
                kernel,
                f"{create_workload.__name__}{arguments}",
                *(f"{statistics.median(durations):.0f}" for durations in zip(*timings, strict=True)),
            ]
        )
    print(format_table(["Kernel", "Work", "With, ms", "Without, ms"], rows))


if __name__ == "__main__":
    raise SystemExit(run_command(run_benchmark))
