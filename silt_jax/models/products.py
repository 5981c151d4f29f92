"""The layers' matrix product. A large one has bfloat16 operands on a CPU that has instructions for them."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from silt_jax.devices import hardware

# Of each dimension. Set by judgment: a narrower product is bound by memory traffic, to which the casts would add.
_MIN_BFLOAT16_SIZE = 128


def uses_bfloat16(*dimensions: int) -> bool:
    """Returns whether `hardware.get_matmul_precision` allows bfloat16, and a product of `dimensions` is large."""
    is_allowed = hardware.is_cpu() and jax.default_matmul_precision.value == "bfloat16"
    return is_allowed and min(dimensions) >= _MIN_BFLOAT16_SIZE


def apply_linear(x: Float[Array, "*batch a"], weight: Float[Array, "a b"]) -> Float[Array, "*batch b"]:
    """Returns `x @ weight`. Batch axes are flattened, or XLA would transpose a copy of `x` for the weight gradient."""
    rows = x.reshape(-1, len(weight))
    multiply_fn = (
        _multiply_in_bfloat16 if x.dtype == jnp.float32 and uses_bfloat16(len(rows), *weight.shape) else jnp.matmul
    )
    return multiply_fn(rows, weight.astype(x.dtype)).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _multiply_in_bfloat16(rows: Array, weight: Array) -> Array:
    """The result stays float32, because a bfloat16 result is slower than computing in float32 throughout."""
    return jnp.matmul(rows.astype(jnp.bfloat16), weight.astype(jnp.bfloat16), preferred_element_type=jnp.float32)


def _run_forward_pass(rows: Array, weight: Array) -> tuple[Array, tuple[Array, Array]]:
    return _multiply_in_bfloat16(rows, weight), (rows, weight)


def _run_backward_pass(residuals: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """The weight's gradient stays float32, as XLA does not pass a transposed left operand to its fast library."""
    rows, weight = residuals
    return _multiply_in_bfloat16(gradient, weight.T), rows.T @ gradient


_multiply_in_bfloat16.defvjp(_run_forward_pass, _run_backward_pass)
