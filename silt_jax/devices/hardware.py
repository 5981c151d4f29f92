"""All queries about the device type. To compile for another device, patch `get_hardware`."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax._src import hardware_utils
from jax.typing import DTypeLike

_AMPERE_CAPABILITY = 8.0  # The first CUDA compute capability with bfloat16 and cuDNN's fused attention.


class Hardware(NamedTuple):
    platform: str  # "cpu", "gpu", "tpu" or "portable".
    kind: str
    capability: float = 0  # The CUDA compute capability, or 0 for other devices.


_assumed_hardware = contextvars.ContextVar[Hardware | None]("assumed_hardware", default=None)


def get_hardware() -> Hardware:
    if assumed := _assumed_hardware.get():
        return assumed
    device = jax.local_devices()[0]
    is_cuda = "cuda" in device.client.platform_version.lower()
    return Hardware(device.platform, device.device_kind, float(device.compute_capability) if is_cuda else 0)


@contextlib.contextmanager
def use_portable_kernels() -> Iterator[None]:
    """Makes this thread trace networks for no particular device, without the kernels for a CPU or for cuDNN."""
    token = _assumed_hardware.set(Hardware("portable", "portable"))
    try:
        yield
    finally:
        _assumed_hardware.reset(token)


def is_cpu() -> bool:
    return get_hardware().platform == "cpu"


def has_fused_attention() -> bool:
    return get_hardware().capability >= _AMPERE_CAPABILITY


def get_compute_dtype(precision: str = "auto") -> DTypeLike:
    """Returns the networks' activation dtype. "auto" is float32 on a CPU, float16 before Ampere, else bfloat16."""
    if precision != "auto":
        return jnp.dtype(precision)
    if is_cpu():
        return jnp.dtype("float32")
    return jnp.dtype("float16" if 0 < get_hardware().capability < _AMPERE_CAPABILITY else "bfloat16")


def get_matmul_precision(precision: str) -> str | None:
    """Returns the argument of `jax.default_matmul_precision` for a run's `precision`."""
    if not is_cpu():  # By default a TPU multiplies float32 as bfloat16, and a recent GPU as TF32.
        return "highest" if precision == "float32" else None
    # `models.products` reads this setting.
    return "bfloat16" if precision == "auto" and _has_cpu_bfloat16() else None


@functools.cache
def _has_cpu_bfloat16() -> bool:
    cpuinfo_path = Path("/proc/cpuinfo")
    return cpuinfo_path.exists() and "avx512_bf16" in cpuinfo_path.read_text()


def describe_devices() -> str:
    processes = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} × {'CPU' if is_cpu() else get_hardware().kind}{processes}"


def get_unused_accelerator_warning() -> str | None:
    """Returns a warning if the machine has a GPU or TPU that JAX cannot use, unless the CPU was requested."""
    if not is_cpu() or os.environ.get("JAX_PLATFORMS") == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return None
    if hardware_utils.has_visible_nvidia_gpu():
        name, extra = "an NVIDIA GPU", "cuda12"
    elif hardware_utils.num_available_tpu_chips_and_device_id()[0]:
        name, extra = "a TPU", "tpu"
    else:
        return None
    return (
        f"WARNING: this machine has {name}, but JAX is running on the CPU, which is many times slower. "
        f'Run pip install "jax[{extra}]=={jax.__version__}" and start Python again.'
    )
