"""SILT's shadow counterfeiting: augmentations that add dark non-shadow regions as hard negatives.

One key gives an independent sample for each image of a batch.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from silt_jax.ops.arrays import Image, Labels, check_image

_MIN_VERTICES, _MAX_VERTICES = 3, 7  # As in the authors' code.


@jax.jit
def distraction(
    key: PRNGKeyArray, image: Image, mask: Labels, *, extent: float = 0.48, darkening: float = 0.3, relabel: bool = True
) -> tuple[Image, Labels]:
    """Multiplies a random polygon by `darkening` and, if `relabel`, labels it non-shadow.

    The polygon has 3 to 7 vertices, in a box whose sides are `extent` times the image's. The authors' code uses
    `darkening=0.2, relabel=False`; the defaults are the paper's.

    Args:
        key: A JAX random key.
        image: RGB in [0, 1], of shape `[..., h, w, 3]`.
        mask: Shadow labels of shape `[..., h, w]`.
        extent: The side of the polygon's box as a fraction of the image's, in [0, 1].
        darkening: The gain inside the polygon, in [0, 1]; 0 gives black.
        relabel: Whether the polygon becomes non-shadow.

    Returns:
        The augmented image and mask, in the shapes of the inputs.

    Example:
        >>> image, mask = silt_jax.distraction(jax.random.key(0), np.ones((64, 64, 3)), np.ones((64, 64), bool))
        >>> round(float(image.min()), 2), bool(mask.all())
        (0.3, False)
    """
    check_image(image, mask)
    inside = _rasterize_polygon(_sample_polygon(key, mask.shape[:-2], extent), *mask.shape[-2:])
    darkened = jnp.where(inside[..., None], image * darkening, image)
    return darkened, jnp.where(jnp.logical_and(inside, relabel), jnp.zeros_like(mask), mask)


@jax.jit
def random_noise(
    key: PRNGKeyArray, image: Image, mask: Labels, *, density: float = 0.09, relabel: bool = True
) -> tuple[Image, Labels]:
    """Sets each pixel to black with probability `density` and, if `relabel`, labels it non-shadow.

    Args:
        key: A JAX random key.
        image: RGB in [0, 1], of shape `[..., h, w, 3]`.
        mask: Shadow labels of shape `[..., h, w]`.
        density: The probability per pixel, in [0, 1]. The default is the paper's.
        relabel: Whether the black pixels become non-shadow.

    Returns:
        The augmented image and mask, in the shapes of the inputs.

    Example:
        >>> image, mask = silt_jax.random_noise(jax.random.key(0), np.ones((500, 500, 3)), np.ones((500, 500)))
        >>> round(float(mask.mean()), 2)
        0.91
    """
    check_image(image, mask)
    noise_mask = jax.random.bernoulli(key, density, mask.shape)
    return jnp.where(noise_mask[..., None], 0, image), jnp.where(
        jnp.logical_and(noise_mask, relabel), jnp.zeros_like(mask), mask
    )


def _sample_polygon(key: PRNGKeyArray, batch: tuple[int, ...], extent: float) -> Float[Array, "*batch 7 2"]:
    """Samples vertices (x, y) in the unit square, sorted by angle and padded to 7 by repeating the last one."""
    uniforms = jax.random.uniform(key, (*batch, _MAX_VERTICES + 2, 2))
    points = uniforms[..., :1, :] * (1 - extent) + uniforms[..., 2:, :] * extent
    vertex_count = _MIN_VERTICES + (uniforms[..., 1, :1] * (_MAX_VERTICES - _MIN_VERTICES + 1)).astype(int)
    indices = jnp.arange(_MAX_VERTICES)
    is_used = indices < vertex_count
    offsets = points - points.mean(axis=-2, where=is_used[..., None], keepdims=True)
    order = jnp.argsort(jnp.where(is_used, jnp.arctan2(offsets[..., 1], offsets[..., 0]), jnp.inf))
    order = jnp.take_along_axis(order, jnp.minimum(indices, vertex_count - 1), axis=-1)
    return jnp.take_along_axis(points, order[..., None], axis=-2)


def _rasterize_polygon(
    polygon: Float[Array, "*batch vertices 2"], height: int, width: int
) -> Bool[Array, "*batch h w"]:
    """Returns which pixel centers are inside `polygon`, by the even-odd rule."""
    y = (jnp.arange(height)[:, None] + 0.5) / height
    x = (jnp.arange(width) + 0.5) / width
    vertices = jnp.unstack(polygon[..., None, None, :], axis=-4)
    inside = jnp.zeros((*polygon.shape[:-2], height, width), bool)
    for start, end in zip(vertices, (*vertices[1:], vertices[0]), strict=True):
        (x0, y0), (x1, y1) = jnp.unstack(start, axis=-1), jnp.unstack(end, axis=-1)
        spans_row = (y0 > y) != (y1 > y)
        inside ^= spans_row & (x < x0 + (x1 - x0) * (y - y0) / jnp.where(spans_row, y1 - y0, 1))
    return inside
