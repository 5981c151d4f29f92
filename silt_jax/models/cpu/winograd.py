"""3×3 convolution by Winograd's F(4×4, 3×3) (Lavin and Gray 2016), with a quarter of the multiplications.

Each 6×6 input tile `d` and kernel `g` give the 4×4 output tile `Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A`. On a CPU, the forward
and backward passes take about half the time of XLA's convolution, with a relative difference of a few 1e-6.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_INPUT_TRANSFORM = (  # Bᵀ.
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL_TRANSFORM = (  # G.
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT_TRANSFORM = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))  # Aᵀ.


def is_winograd_faster(x: Float[Array, "n h w c"], features: int) -> bool:
    """Returns whether there are enough channels and tiles to amortize the transforms.

    Only float32 is precise enough for their rounding error.
    """
    n, height, width, channels = x.shape
    is_supported = height % 4 == width % 4 == 0 and x.dtype == jnp.float32
    return is_supported and min(channels, features) >= 24 and n * height * width >= 32 * 4**2


def _apply_transform(matrix: Sequence[Sequence[float]], slices: Sequence[Array]) -> Array:
    """Returns `matrix @ stack(slices)`, unrolled into elementwise operations that fuse into one pass over memory."""
    terms = ([x if c == 1 else c * x for c, x in zip(row, slices, strict=True) if c] for row in matrix)
    return jnp.stack([functools.reduce(jnp.add, row) for row in terms])


def _apply_transform_2d(matrix: Sequence[Sequence[float]], x: Array) -> Array:
    """Applies `matrix` along each of the first two axes of `x`, and swaps these axes."""
    return _apply_transform(matrix, jnp.unstack(_apply_transform(matrix, jnp.unstack(x)), axis=1))


@jax.jit
def _convolve_tiles(x: Float[Array, "n h w c"], kernel: Float[Array, "3 3 c f"]) -> Float[Array, "n h w f"]:
    n, height, width, channels = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    rows = _apply_transform(_INPUT_TRANSFORM, [padded[:, start : start + height - 3 : 4] for start in range(6)])
    tiles = _apply_transform(_INPUT_TRANSFORM, [rows[..., start : start + width - 3 : 4, :] for start in range(6)])
    products = tiles.reshape(36, -1, channels) @ _apply_transform_2d(_KERNEL_TRANSFORM, kernel).reshape(
        36, channels, -1
    )
    outputs = _apply_transform_2d(_OUTPUT_TRANSFORM, products.reshape(6, 6, n, height // 4, width // 4, -1))
    return outputs.transpose(2, 3, 0, 4, 1, 5).reshape(n, height, width, -1)


@jax.custom_vjp
def convolve_winograd(x: Float[Array, "n h w c"], kernel: Float[Array, "3 3 c f"]) -> Float[Array, "n h w f"]:
    """Convolves with stride 1 and padding 1. The height and width must be multiples of 4."""
    return _convolve_tiles(x, kernel)


def _run_forward_pass(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Callable[[Array], tuple[Array]]]]:
    y, kernel_vjp = jax.vjp(functools.partial(_convolve_tiles, x), kernel)
    return y, (kernel, kernel_vjp)


def _run_backward_pass(
    residuals: tuple[Array, Callable[[Array], tuple[Array]]], gradient: Array
) -> tuple[Array, Array]:
    """The input's gradient is another convolution. Transposing the overlapping tiles' slices is much slower."""
    kernel, kernel_vjp = residuals
    return _convolve_tiles(gradient, kernel[::-1, ::-1].swapaxes(2, 3)), *kernel_vjp(gradient)


convolve_winograd.defvjp(_run_forward_pass, _run_backward_pass)
