"""Compiles the package's programs for an accelerator that the machine lacks. Import this module before JAX.

With `jax[cuda12]` installed and no driver, XLA's GPU compiler works from a device description. This shows that a
program compiles, and gives its memory use and its kernels. It does not autotune, does not query cuDNN for supported
shapes, and measures neither numerical error nor time. For a TPU, programs are only lowered.
"""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1", JAX_ENABLE_COMPILATION_CACHE="false")

import jax
import numpy as np
from jax.experimental import topologies

from silt_jax.devices import hardware
from silt_jax.devices.hardware import Hardware
from silt_jax.devices.parallel import AXIS, ParallelFunction


class Card(NamedTuple):
    hardware: Hardware
    device_info: dict[str, float]  # From NVIDIA's data sheets, keyed by the fields of XLA's GpuDeviceInfoProto.


def _create_gpu_card(name: str, capability: float, *, shared_kib: int, **device_info: float) -> Card:
    device_info |= {"shared_memory_per_block_optin": shared_kib << 10, "shared_memory_per_core": (shared_kib + 1) << 10}
    device_info |= {
        "shared_memory_per_block": 48 << 10,
        "registers_per_core_limit": 2**16,
        "registers_per_block_limit": 2**16,
    }
    device_info |= {"threads_per_warp": 32, "threads_per_block_limit": 1024, "threads_per_core_limit": 2048}
    device_info |= {"block_dim_limit_x": 2**31 - 1, "block_dim_limit_y": 2**16 - 1, "block_dim_limit_z": 2**16 - 1}
    return Card(Hardware("gpu", name, capability), device_info)


CARDS = {
    "h100": _create_gpu_card(
        "NVIDIA H100 80GB HBM3",
        9.0,
        shared_kib=227,
        core_count=132,
        fpus_per_core=128,
        clock_rate_ghz=1.98,
        device_memory_size=79 << 30,
        memory_bandwidth=3_352_320_000_000,
        l2_cache_size=50 << 20,
    ),
    "t4": _create_gpu_card(
        "Tesla T4",
        7.5,
        shared_kib=64,
        core_count=40,
        fpus_per_core=64,
        clock_rate_ghz=1.59,
        device_memory_size=15 << 30,
        memory_bandwidth=320_064_000_000,
        l2_cache_size=4 << 20,
    ),
    "tpu": Card(Hardware("tpu", "TPU v5 lite"), {}),
}

Counts = dict[str, float]


def _create_compile_only_devices(card: Card) -> list[Any]:
    major, minor = str(card.hardware.capability).split(".")
    device_info_text = " ".join(f"{name}: {value}" for name, value in card.device_info.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "{card.hardware.kind}" '
        "dnn_version_info { major: 9 minor: 10 } runtime_version { major: 12 minor: 9 } "
        f"gpu_device_info {{ cuda_compute_capability {{ major: {major} minor: {minor} }} {device_info_text} }}"
    )
    layout = f"1x1x{jax.local_device_count()}"
    return topologies.get_topology_desc("", "cuda", target_config=target, topology=layout).devices


@contextlib.contextmanager
def compile_for_card(
    card: Card, inspect_fn: Callable[[str, str], object] = lambda *_: None
) -> Iterator[dict[str, Counts]]:
    """Patches `ParallelFunction` so that a call compiles for `card` and returns constants.

    Yields a dictionary that collects each program's counts by name. `inspect_fn` receives the name and optimized HLO.
    """
    counts: dict[str, Counts] = {}

    def compile_only(program: ParallelFunction, *arguments: Any) -> Callable[..., Any]:
        if card.device_info:
            devices = _create_compile_only_devices(card)
            sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), AXIS), jax.P(AXIS))
            shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments)
            lowered = program.apply_pmap(devices).lower(*shapes)
            compiled = lowered.compile()
            counts[program.name] = _compute_counts(compiled)
            inspect_fn(program.name, compiled.as_text())
        else:
            lowered = jax.jit(program.apply_pmap(None)).trace(*arguments).lower(lowering_platforms=("tpu",))
            counts[program.name] = {}
        value = program.name == "conditional"  # With a gain of 0, its tiles' program would never be called.
        return lambda *_: jax.tree.map(lambda x: jax.device_put(np.full(x.shape, value, x.dtype)), lowered.out_info)

    capability = card.hardware.capability
    with (
        mock.patch.object(hardware, "get_hardware", lambda: card.hardware),
        mock.patch.object(ParallelFunction, "compile_function", compile_only),
        mock.patch("silt_jax.models.attention._compile_fused_attention"),  # It needs a real device.
        mock.patch.multiple(  # JAX's checks before it uses cuDNN attention.
            "jax._src.cudnn.fused_attention_stablehlo",
            check_cudnn_version=lambda: 91000,
            check_compute_capability=lambda minimum: capability >= float(minimum),
            is_cuda_compute_capability_equal=lambda other: capability == float(other),
        ),
    ):
        yield counts


_INSTRUCTION = re.compile(r"\s+(?:ROOT )?(%[\w.-]+) = (.*?) ([a-z][\w-]*)\((.*?)\)(,.*|$)")
_OPERATIONS_WITHOUT_KERNEL = ("parameter", "constant", "get-tuple-element", "tuple", "bitcast")


def _count_bytes(shapes: str) -> int:
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shapes)
    return sum(
        math.ceil(int(bits or 8) / 8) * math.prod(map(int, re.findall(r"\d+", dimensions)))
        for bits, dimensions in arrays
    )


def iterate_launches(hlo: str, computation: str = "ENTRY") -> Iterator[tuple[str, int, int]]:
    """Yields each kernel's HLO instruction, the bytes of its operands and results, and its launch count.

    A loop body counts once per iteration, and every branch of a conditional counts.
    """
    start, sizes = hlo.index(f"\n{computation} "), {}
    for line in hlo[start : hlo.index("\n}", start)].splitlines():
        if not (match := _INSTRUCTION.match(line)):
            continue
        name, shapes, operation, operands, attributes = match.groups()
        sizes[name] = _count_bytes(shapes)
        if operation in ("while", "conditional"):
            trip_count = re.search(r'known_trip_count":\{"n":"(\d+)', attributes)
            bodies = " ".join(re.findall(r"(?:body|_computation)=%[\w.-]+|branch_computations=\{.*?\}", attributes))
            for body in re.findall(r"%[\w.-]+", bodies):
                yield from (
                    (*rest, launch_count * (int(trip_count[1]) if trip_count else 1))
                    for *rest, launch_count in iterate_launches(hlo, body)
                )
        elif operation not in _OPERATIONS_WITHOUT_KERNEL:
            yield line, sizes[name] + sum(sizes.get(operand, 0) for operand in re.findall(r"%[\w.-]+", operands)), 1


def _compute_counts(compiled: Any) -> Counts:
    kernels, memory = list(iterate_launches(compiled.as_text())), compiled.memory_analysis()
    return {
        "launches": sum(launch_count for _, _, launch_count in kernels),
        "traffic_gb": round(sum(size * launch_count for _, size, launch_count in kernels) / 1e9, 1),
        "memory_gib": round((memory.temp_size_in_bytes + memory.argument_size_in_bytes) / 2**30, 2),
    }
