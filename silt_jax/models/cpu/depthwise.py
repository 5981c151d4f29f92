"""Depthwise convolution as a weighted sum of shifted inputs, which is many times faster on a CPU than XLA's."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from silt_jax.ops.arrays import Padding


def extract_windows(x: Array, kernel_size: int, stride: int, padding: Padding) -> list[Array]:
    """Returns the `[n, out_h, out_w, c]` slice of `x` that each kernel tap multiplies, in row-major tap order."""
    x = jnp.pad(x, ((0, 0), *padding, (0, 0)))
    height, width = x.shape[1] - kernel_size + 1, x.shape[2] - kernel_size + 1
    return [x[:, i : i + height : stride, j : j + width : stride] for i, j in np.ndindex(kernel_size, kernel_size)]


@functools.partial(jax.jit, static_argnums=(2, 3))  # Traced once per shape.
def _sum_shifted_inputs(
    x: Float[Array, "n h w c"], kernel: Float[Array, "k k 1 c"], stride: int, padding: Padding
) -> Array:
    taps = kernel.reshape(-1, kernel.shape[-1])
    windows = extract_windows(x, len(kernel), stride, padding)
    return functools.reduce(jnp.add, (window * tap for window, tap in zip(windows, taps, strict=True)))


def _run_forward_pass(x: Array, kernel: Array, stride: int, padding: Padding) -> tuple[Array, tuple[Array, Array]]:
    return _sum_shifted_inputs(x, kernel, stride, padding), (x, kernel)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run_backward_pass(
    stride: int, padding: Padding, residuals: tuple[Array, Array], gradient: Array
) -> tuple[Array, Array]:
    """Returns the gradients of the input and the kernel.

    The input gradient is a convolution of the dilated output gradient with the flipped kernel. Autodiff would instead
    pad and store one array per tap.
    """
    x, kernel = residuals
    kernel_size = len(kernel)
    dilation_config = [
        (kernel_size - 1 - before, input_length + before - (output_length - 1) * stride - 1, stride - 1)
        for (before, _), input_length, output_length in zip(padding, x.shape[1:3], gradient.shape[1:3], strict=True)
    ]
    dilated = jax.lax.pad(gradient, jnp.zeros((), gradient.dtype), [(0, 0, 0), *dilation_config, (0, 0, 0)])
    x_gradient = _sum_shifted_inputs(jax.lax.optimization_barrier(dilated), kernel[::-1, ::-1], 1, ((0, 0), (0, 0)))
    # Elementwise sums of row bands fuse with the product. A reduction would materialize the product first.
    bands = (
        jnp.split(window * gradient, math.gcd(gradient.shape[1], 8), 1)
        for window in extract_windows(x, kernel_size, stride, padding)
    )
    tap_gradients = jnp.stack([functools.reduce(jnp.add, tap_bands) for tap_bands in bands]).sum(axis=(1, 2, 3))
    return x_gradient, tap_gradients.reshape(kernel.shape)


convolve_depthwise = jax.custom_vjp(_sum_shifted_inputs, nondiff_argnums=(2, 3))
convolve_depthwise.defvjp(_run_forward_pass, _run_backward_pass)
