"""CPU-specific kernels. docs/speed.md has their effect on the run time of whole networks."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from silt_jax.models import products
from silt_jax.models.cpu import depthwise, winograd
from silt_jax.ops import arrays

_MAX_IM2COL_PIXELS = 16  # Output pixels. On larger feature maps, im2col is no faster.


def convolve_on_cpu(x: Float[Array, "n h w c"], kernel: Array, stride: int, padding: arrays.Padding) -> Array:
    """Computes `arrays.convolve_nhwc` with the fastest CPU algorithm for these shapes."""
    _, height, width, channels = x.shape
    kernel_size, _, group_channels, features = kernel.shape
    if group_channels == 1 and features == channels:
        return depthwise.convolve_depthwise(x, kernel, stride, padding)
    if (
        group_channels == channels
        and (kernel_size, stride, padding) == (3, 1, ((1, 1), (1, 1)))
        and winograd.is_winograd_faster(x, features)
    ):
        return winograd.convolve_winograd(x, kernel)
    output_pixels = height * width / stride**2
    if group_channels == channels and (
        output_pixels <= _MAX_IM2COL_PIXELS or products.uses_bfloat16(int(len(x) * output_pixels), channels, features)
    ):
        return _convolve_im2col(x, kernel, stride, padding)
    return arrays.convolve_nhwc(x, kernel, stride, padding)


def _convolve_im2col(x: Array, kernel: Array, stride: int, padding: arrays.Padding) -> Array:
    """Convolves by one matrix product. On a small feature map, XLA's time goes into rearranging the kernel."""
    patches = jnp.concatenate(depthwise.extract_windows(x, len(kernel), stride, padding), axis=-1)
    return products.apply_linear(patches, kernel.reshape(-1, kernel.shape[-1]))


def compute_row_means(x: Float[Array, "rows c"]) -> Float[Array, "rows 1"]:
    """Computes the means as a matrix product. A reduction makes XLA use slower kernels for the surrounding block."""
    return (x @ jnp.full(x.shape[1], 1 / x.shape[1]))[:, None]
