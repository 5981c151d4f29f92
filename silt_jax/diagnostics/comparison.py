"""Runs each check on the default backend, and compares it with float32 in a process that has only the CPU."""

import dataclasses
import importlib.metadata
import multiprocessing
import platform
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import silt_jax
from silt_jax.devices import hardware
from silt_jax.diagnostics.programs import CHECKS

_PACKAGE_PREFIXES = ("jax", "flax", "optax", "numpy", "libtpu", "nvidia-cudnn")
# Bounds on the relative error, by the precision of the products and the kind of output. docs/devices.md has the errors
# that they were set from. A gradient's is large because rounding moves activations across the kink of a ReLU.
_TOLERANCES = {
    "float32": {"forward": 1e-3, "gradient": 0.02, "mask": 0.05, "image": 0.02},
    "float16": {"forward": 0.02, "gradient": 0.2, "mask": 0.05, "image": 0.1},
    "bfloat16": {"forward": 0.1, "gradient": 0.4, "mask": 0.05, "image": 0.2},
}


@dataclasses.dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool
    error: float | None  # None if the program raised an exception, or its output is not finite.
    tolerance: float
    seconds: float  # On the default backend, with compilation.
    exception: str | None = None


def get_product_precision(precision: str) -> str:
    """Returns the narrowest type in which networks multiply under `config.precision=precision`."""
    is_rounded = hardware.get_matmul_precision(precision) == "bfloat16"
    return "bfloat16" if is_rounded else jnp.dtype(hardware.get_compute_dtype(precision)).name


def get_environment(precision: str) -> dict[str, str]:
    """Returns the devices and the versions, for a bug report."""
    packages = {package.name: package.version for package in importlib.metadata.distributions()}
    return {
        "devices": hardware.describe_devices(),
        "backend": " ".join(jax.local_devices()[0].client.platform_version.split()),
        "precision": get_product_precision(precision),
        "platform": platform.platform(),
        "python": platform.python_version(),
        "silt_jax": silt_jax.__version__,
        **{name: packages[name] for name in sorted(packages) if name.lower().startswith(_PACKAGE_PREFIXES)},
    }


def compute_relative_error(actual: np.ndarray, reference: np.ndarray) -> float:
    """Returns `‖actual − reference‖ / ‖reference − mean(reference)‖`, so that a constant output scores 1 or more."""
    reference = np.asarray(reference, np.float64)
    return float(np.linalg.norm(actual - reference) / np.linalg.norm(reference - reference.mean()))


def run_checks(names: Sequence[str], precision: str) -> Iterator[CheckResult]:
    """Yields each check's result. One that raises an exception fails, and the others still run."""
    tolerances = _TOLERANCES[get_product_precision(precision)]
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _select_cpu_backend)
    try:
        references = [executor.submit(CHECKS[name].compute_outputs, "float32") for name in names]
        for name, reference in zip(names, references, strict=True):
            start_time, tolerance = time.perf_counter(), tolerances[CHECKS[name].kind]
            try:
                outputs = CHECKS[name].compute_outputs(precision)
            except Exception as exception:  # Backends raise many types, and each belongs in the report.
                yield CheckResult(name, False, None, tolerance, time.perf_counter() - start_time, repr(exception))
                continue
            seconds = time.perf_counter() - start_time
            error = float(np.max(list(map(compute_relative_error, outputs, reference.result()))))
            yield CheckResult(name, error <= tolerance, error if np.isfinite(error) else None, tolerance, seconds)
    finally:
        executor.shutdown(cancel_futures=True)


def _select_cpu_backend() -> None:
    jax.config.update("jax_platforms", "cpu")
