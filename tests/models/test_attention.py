import jax
import jax.numpy as jnp
import numpy as np
from helpers import compute_relative_error

from silt_jax.devices import hardware, parallel
from silt_jax.models import attention


def test_attention_trains_with_xla_kernels_if_cudnn_rejects_the_shape(monkeypatch, capsys):
    # There is no cuDNN on a CPU, so the real probe fails.
    monkeypatch.setattr(hardware, "has_fused_attention", lambda: True)
    inputs = tuple(jnp.bfloat16(np.random.default_rng(0).standard_normal((3, 1, 64, 2, 32))))

    def compute_gradient(function):
        gradient = jax.grad(lambda inputs: jnp.square(function(*inputs).astype(float)).sum())
        return np.float32(parallel.ParallelFunction(gradient, "gradient")(parallel.replicate_tree(inputs)))

    expected = compute_gradient(jax.nn.dot_product_attention)
    assert compute_relative_error(compute_gradient(attention.compute_attention), expected) < 0.02
    assert "cuDNN rejected attention" in capsys.readouterr().err


def test_attention_uses_the_fused_kernel_if_it_compiles(monkeypatch):
    monkeypatch.setattr(hardware, "has_fused_attention", lambda: True)
    monkeypatch.setattr(attention, "_compute_fused_attention", lambda query, key, value: query + key + value)
    x = jnp.ones((1, 5, 1, 8), jnp.bfloat16)
    assert (attention.compute_attention(x, x, x) == 3).all()
    assert (attention.compute_attention(*[x.astype(float)] * 3) == 1).all()
