"""SILT's global and local views (Yang et al., ICCV 2023).

The functions take predictions instead of a model, so they work with any framework. All accept leading batch axes.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from silt_jax.ops.arrays import Image, Probability, check_image


@jax.jit
def split_views(image: Image) -> Float[Array, "*batch 4 h w 3"]:
    """Returns the image's quadrants, each upsampled by 2: top left, top right, bottom left, bottom right.

    Args:
        image: RGB in [0, 1], of shape `[..., h, w, 3]`.

    Returns:
        The views, of shape `[..., 4, h, w, 3]`.

    Example:
        >>> silt_jax.split_views(np.zeros((8, 64, 96, 3))).shape
        (8, 4, 64, 96, 3)
    """
    check_image(image)
    height, width = image.shape[-3:-1]
    upsampled = _upsample_axis(_upsample_axis(image, -3), -2)
    return jnp.stack([upsampled[..., y : y + height, x : x + width, :] for y in (0, height) for x in (0, width)], -4)


def _upsample_axis(x: Array, axis: int) -> Array:
    """Upsamples the negative `axis` by 2, linearly. `jax.image.resize` would use a dense matrix product."""
    index = jnp.arange(x.shape[axis])
    phases = [x + 0.25 * (jnp.take(x, index + step, axis, mode="clip") - x) for step in (-1, 1)]
    return jax.lax.collapse(jnp.stack(phases, axis), x.ndim + axis, x.ndim + axis + 2)


@jax.jit
def merge_views(views: Float[Array, "*batch 4 h w"]) -> Probability:
    """Assembles the predictions for the quadrants of `split_views`, and downsamples them by 2 into the local view.

    Args:
        views: Shadow probabilities for each quadrant, of shape `[..., 4, h, w]`.

    Returns:
        Probabilities for the whole image, of shape `[..., h, w]`.

    Example:
        >>> silt_jax.merge_views(np.arange(4.0).reshape(4, 1, 1) * np.ones((4, 2, 2))).tolist()
        [[0.0, 1.0], [2.0, 3.0]]
    """
    if views.ndim < 3 or views.shape[-3] != 4:
        raise ValueError(f"views must have shape [..., 4, h, w], not {views.shape}.")
    top_left, top_right, bottom_left, bottom_right = jnp.unstack(views.astype(jnp.float32), axis=-3)
    mosaic = jnp.block([[top_left, top_right], [bottom_left, bottom_right]])
    return sum(mosaic[..., y::2, x::2] for y in (0, 1) for x in (0, 1)) / jnp.float32(4)


@jax.jit
def fuse(global_view: Probability, local_view: Probability, *, r_filt: float = 0.1) -> Probability:
    """Returns the maximum of both views where `global_view > r_filt`, and `global_view` elsewhere (SILT, Eq. 1).

    Args:
        global_view: Shadow probabilities predicted from the whole image, of shape `[..., h, w]`.
        local_view: The result of `merge_views`, of the same shape.
        r_filt: The global probability above which the local view is used. 1 disables fusion.

    Returns:
        The fused probabilities.

    Example:
        >>> silt_jax.fuse(np.array([[0.0, 0.25]]), np.array([[0.75, 0.75]])).tolist()
        [[0.0, 0.75]]
    """
    return jnp.where(global_view > r_filt, jnp.maximum(global_view, local_view), global_view)
