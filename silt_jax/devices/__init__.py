"""Device queries, multi-process coordination and data-parallel execution."""

from silt_jax.devices import hardware
from silt_jax.host.progress import log_message, log_warning


def log_devices(details: str = "") -> None:
    """Logs the devices in use, and warns if JAX cannot use an installed accelerator."""
    log_message(f"Devices: {hardware.describe_devices()}{details}.")
    if warning := hardware.get_unused_accelerator_warning():
        log_warning(warning)
