"""Scaled dot-product attention, with cuDNN's fused kernel for the shapes that it accepts."""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from silt_jax.devices import hardware
from silt_jax.host.progress import log_warning

_compute_fused_attention = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")


def compute_attention(
    query: Float[Array, "n queries heads d"], key: Float[Array, "n keys heads d"], value: Float[Array, "n keys heads d"]
) -> Float[Array, "n queries heads d"]:
    """Returns `softmax(query @ key.T / sqrt(d)) @ value` for each head (Vaswani et al. 2017, Eq. 1)."""
    shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (query, key, value))
    if hardware.has_fused_attention() and query.dtype != jnp.float32 and _is_accepted_by_cudnn(*shapes):
        return _compute_fused_attention(query, key, value)
    # With the head axis first, a CPU takes half the time of `jax.nn.dot_product_attention`.
    query, key, value = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, key, value))
    scores = jnp.matmul(query, key.swapaxes(2, 3), preferred_element_type=jnp.float32)
    # The softmax's division is applied to the output, which is smaller than the scores.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    output = jnp.matmul(weights.astype(value.dtype), value, preferred_element_type=jnp.float32)
    return (output / weights.sum(axis=-1, keepdims=True)).astype(value.dtype).swapaxes(1, 2)


@functools.cache
def _is_accepted_by_cudnn(*shapes: jax.ShapeDtypeStruct) -> bool:
    """Returns whether the fused kernel compiles for `shapes`. The supported set varies with the cuDNN version."""
    # A new thread is outside the caller's trace, whose mesh context is thread-local.
    with ThreadPoolExecutor(1) as executor:
        error = executor.submit(_compile_fused_attention, *shapes).exception()
    if error:
        log_warning(f"cuDNN rejected attention on {shapes[:2]}, so XLA's kernels are used: {error!s:.200}")
    return error is None


def _compile_fused_attention(*shapes: jax.ShapeDtypeStruct) -> None:
    """Compiles the forward and the backward kernel for the default device."""
    jax.jit(jax.grad(lambda *inputs: _compute_fused_attention(*inputs).sum(), (0, 1, 2))).lower(*shapes).compile()
