"""Array type aliases, and the image operations that the jitted functions share."""

import functools
import itertools
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

Image = Float[Array, "*batch h w 3"]  # RGB in [0, 1].
Probability = Float[Array, "*batch h w"]  # In [0, 1]; 1 is shadow.
Labels = Shaped[Array, "*batch h w"]  # Boolean, or in [0, 1] or [0, 255]; the maximum is shadow.
ChannelsFirst = Float[Array, "n c h w"]  # Per-pixel arithmetic on a CPU is several times faster in this layout.
Values = TypeVar("Values", np.ndarray, Array)
Padding = tuple[tuple[int, int], tuple[int, int]]  # Before and after, for rows and then for columns.


def check_image(image: Array, *masks: Array) -> None:
    """Raises ValueError unless `image` is channels-last floating-point RGB and all `masks` match its shape.

    Other inputs would broadcast to a wrong result.
    """
    if image.ndim < 3 or image.shape[-1] != 3 or not jnp.issubdtype(image.dtype, jnp.floating):
        raise ValueError(f"An image must be [..., h, w, 3] floats in [0, 1], not {image.dtype} {image.shape}.")
    for mask in masks:
        if mask.shape != image.shape[:-1]:
            raise ValueError(f"Masks and probabilities must be {image.shape[:-1]} like the image, not {mask.shape}.")


def check_batch(images: Array, image_size: int, *masks: Array) -> None:
    """Raises ValueError unless `images` are a batch for a model of `image_size`, with `masks` of the same shape."""
    check_image(images, *masks)
    if images.shape[1:] != (image_size, image_size, 3):
        raise ValueError(
            f"This model takes images [n, {image_size}, {image_size}, 3], not {images.shape}. "
            "Add a batch axis, or resize them with jax.image.resize."
        )


def compute_luma(image: Image) -> Float[Array, "*batch h w"]:
    """Returns the Y channel of YCbCr (ITU-R BT.601)."""
    return 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]


def scale_from_bytes(pixels: Array) -> Array:
    return pixels.astype(jnp.float32) / 255


def remove_loss_bias(probability: Values, shadow_weight: float) -> Values:
    """Divides the odds of `probability` by the odds of `shadow_weight`, which maps `shadow_weight` to 0.5."""
    shadow, lit = probability * (1 - shadow_weight), (1 - probability) * shadow_weight
    return shadow / (shadow + lit)


def scale_to_signed(x: Array) -> Array:
    """Maps [0, 1] to [-1, 1], the range of diffusion models."""
    return 2 * x - 1


def scale_from_signed(x: Array) -> Array:
    return (x + 1) / 2


def downsample_by_two(x: Float[Array, "n h w c"]) -> Float[Array, "n h/2 w/2 c"]:
    """Applies 2×2 average pooling."""
    n, height, width, channels = x.shape
    rows = x.reshape(n, height // 2, 2, -1).mean(axis=2)
    return rows.reshape(n, height // 2, width // 2, 2, channels).mean(axis=3)


def apply_gaussian_blur(array: Float[Array, "*batch h w"], sigma: float) -> Float[Array, "*batch h w"]:
    """Applies a separable Gaussian, truncated at 2 sigma, with edge padding. `sigma` is a fraction of each side."""
    for axis in (array.ndim - 2, array.ndim - 1):
        length = array.shape[axis]
        radius = round(2 * sigma * length)
        weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma * length)) ** 2)
        taps = _shift_along_axis(array, radius, axis)
        array = functools.reduce(jnp.add, map(jnp.multiply, taps, (weights / weights.sum()).tolist()))
    return array


def apply_closing(array: Float[Array, "*batch h w"], radius: int) -> Float[Array, "*batch h w"]:
    """Dilates, then erodes, by a square. That fills dark marks of up to `2 * radius` pixels and keeps wider edges."""
    for reduce_fn, axis in itertools.product((jnp.maximum, jnp.minimum), (array.ndim - 2, array.ndim - 1)):
        array = functools.reduce(reduce_fn, _shift_along_axis(array, radius, axis))
    return array


def _shift_along_axis(array: Array, radius: int, axis: int) -> list[Array]:
    """Returns `array` shifted by each offset from `-radius` to `radius`, with edge padding."""
    padding = [(radius, radius) if other_axis == axis else (0, 0) for other_axis in range(array.ndim)]
    # Without the barrier, XLA would recompute the previous pass for each tap of this one.
    padded = jax.lax.optimization_barrier(jnp.pad(array, padding, mode="edge"))
    return [
        jax.lax.slice_in_dim(padded, start, start + array.shape[axis], axis=axis) for start in range(2 * radius + 1)
    ]


def resample_bilinear(array: Float[Array, "*batch h w"], shape: tuple[int, ...]) -> Array:
    """Resizes the last two axes to `shape` bilinearly, without antialiasing.

    `jax.image.resize` multiplies dense matrices, which is slow for large arrays.
    """
    for axis, length in zip((-2, -1), shape, strict=True):
        if (source_length := array.shape[axis]) != length:
            coordinates = np.clip((np.arange(length) + 0.5) * source_length / length - 0.5, 0, source_length - 1)
            low, high = (
                jnp.take(array, round_fn(coordinates).astype(int), axis, mode="clip")
                for round_fn in (np.floor, np.ceil)
            )
            array = low + (high - low) * (coordinates % 1).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
    return array


def resize_channels(array: Float[Array, "*batch h w"], shape: tuple[int, ...]) -> Array:
    """Equals a linear `jax.image.resize` of the last two axes, with constant weights and without its transposes."""
    rows, columns = map(_create_resize_matrix, array.shape[-2:], shape)
    multiply_fn = functools.partial(jnp.matmul, precision="highest")
    if shape[1] < array.shape[-1]:
        return multiply_fn(rows, multiply_fn(array, columns.T))
    return multiply_fn(multiply_fn(rows, array), columns.T)


def _create_resize_matrix(source_length: int, length: int) -> Float[np.ndarray, "length source_length"]:
    """Returns a triangular filter for each output pixel, which is widened for antialiasing."""
    centers = (np.arange(length)[:, None] + 0.5) * source_length / length - 0.5
    weights = np.maximum(1 - np.abs(centers - np.arange(source_length)) / max(1, source_length / length), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def compute_local_means(
    array: Float[Array, "*batch h w"], grid_size: int
) -> Float[Array, "*batch grid_size grid_size"]:
    """Returns means over overlapping neighborhoods, on a `grid_size` × `grid_size` grid."""
    return apply_gaussian_blur(resize_channels(array, (grid_size, grid_size)), 0.7 / grid_size)


def split_patches(x: Float[Array, "n h w c"], size: int) -> Float[Array, "n h/size w/size size*size*c"]:
    """Space-to-depth: moves each `size` × `size` patch into the channel axis."""
    n, height, width, _ = x.shape
    grid = n, height // size, width // size
    return x.reshape(n, grid[1], size, grid[2], -1).swapaxes(2, 3).reshape(*grid, -1)


def merge_patches(x: Float[Array, "n h w size*size*c"], size: int) -> Float[Array, "n h*size w*size c"]:
    """Depth-to-space: the inverse of `split_patches`."""
    n, height, width, _ = x.shape
    return x.reshape(n, height, width, size, -1).swapaxes(2, 3).reshape(n, height * size, width * size, -1)


def convolve_nhwc(
    x: Float[Array, "n h w c"], kernel: Float[Array, "k k c/groups f"], stride: int, padding: Padding
) -> Array:
    groups = x.shape[-1] // kernel.shape[2]
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, ("NHWC", "HWIO", "NHWC"), groups)


def scale_to_unit(mask: Labels) -> Probability:
    """Scales each mask to [0, 1]. A maximum above 2 implies the range [0, 255]; resampling overshoot is clipped."""
    mask = mask.astype(jnp.float32)
    return jnp.clip(mask / jnp.where(mask.max(axis=(-2, -1), keepdims=True) > 2, 255, 1), 0, 1)
