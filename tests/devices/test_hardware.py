import jax
import numpy as np
import pytest

from silt_jax import devices
from silt_jax.devices import hardware, parallel
from silt_jax.devices.hardware import Hardware

T4, H100, TPU = Hardware("gpu", "Tesla T4", 7.5), Hardware("gpu", "NVIDIA H100", 9), Hardware("tpu", "TPU v5e")


@pytest.mark.parametrize(("device", "dtype"), [(T4, "float16"), (H100, "bfloat16"), (TPU, "bfloat16")])
def test_auto_precision_selects_the_dtype_by_device(device, dtype, monkeypatch):
    monkeypatch.setattr(hardware, "get_hardware", lambda: device)
    assert hardware.get_compute_dtype() == dtype and hardware.has_fused_attention() == (device is H100)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_float32_uses_highest_matmul_precision_on_an_accelerator(dtype, monkeypatch):
    monkeypatch.setattr(hardware, "get_hardware", lambda: TPU)
    program = parallel.ParallelFunction(jax.grad(lambda x: (x @ x).sum()), "square", dtype)
    stablehlo = program.apply_pmap(None).lower(np.ones((1, 4, 4), np.float32)).as_text()
    assert stablehlo.count("precision = [HIGHEST, HIGHEST]") == (
        stablehlo.count("dot_general") if dtype == "float32" else 0
    )


def test_unused_accelerator_prints_a_warning(monkeypatch, capsys):
    monkeypatch.setattr("jax._src.hardware_utils.has_visible_nvidia_gpu", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices.log_devices()  # The tests set JAX_PLATFORMS=cpu.
    assert not capsys.readouterr().err
    monkeypatch.delenv("JAX_PLATFORMS")
    devices.log_devices()
    assert f'pip install "jax[cuda12]=={jax.__version__}"' in capsys.readouterr().err
