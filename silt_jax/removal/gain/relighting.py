"""Estimation of the gain without a model, from the pixels on both sides of the mask's boundary."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from silt_jax.ops.arrays import (
    Image,
    Labels,
    apply_gaussian_blur,
    check_image,
    compute_local_means,
    resize_channels,
    scale_to_unit,
)
from silt_jax.removal.gain.bilateral import (
    compute_bilateral_average,
    compute_pixel_centers,
    compute_squared_distances,
)
from silt_jax.removal.gain.boundary_correction import BoundaryCorrection
from silt_jax.removal.gain.log_gain import Gain, apply_gain, compute_gain, compute_log_intensity
from silt_jax.removal.gain.process import apply_stages

Cells = Float[Array, "cells 4"]  # For each cell of a grid, a weighted sum of colors and the sum of the weights.


@dataclasses.dataclass(frozen=True)
class RelightingConstants:
    """Tuned on SRD's training pairs. Sigmas are fractions of the image's side, except `range_sigma`."""

    image_size: int = 256  # At which the gain is estimated.
    penumbra_sigma: float = 1.5 / 256  # Of the gain's transition across the boundary.
    margin_sigma: float = 2 / 256  # Of the margin around the boundary that is not sampled.
    band_sigma: float = 5 / 256  # Of the sampled band on each side of the boundary.
    spatial_sigma: float = 0.4
    range_sigma: float = 0.2  # In log intensity.
    boundary_grid_size: int = 32
    shadow_grid_size: int = 64
    sample_count: int = 256  # The boundary cells with the highest confidence.
    # A sample whose gain differs this much from the global gain has confidence 0.
    luminance_tolerance: float = 0.6
    chroma_tolerance: float = 0.12
    prior_weight: float = 0.005  # Of the global gain, against 1 for the whole boundary.


RELIGHTING = RelightingConstants()
RELIGHTING_STAGES = (BoundaryCorrection(),)


def estimate_gain(image: Image, mask: Labels) -> Gain:
    """Returns the gain that matches the inside of the boundary to the outside, before post-processing."""
    return jnp.vectorize(_estimate_single_gain, signature="(h,w,c),(h,w)->(h,w,c)")(image, mask.astype(jnp.float32))


def _estimate_single_gain(image: Image, mask: Array) -> Gain:
    margin, band = apply_gaussian_blur(mask, RELIGHTING.margin_sigma), apply_gaussian_blur(mask, RELIGHTING.band_sigma)
    # Penumbra pixels count only where a shadow is too thin to have others.
    umbra, lit = mask * ((margin > 0.97) + 1e-3), (1 - mask) * ((margin < 0.03) + 1e-3)
    channels = jnp.stack([*jnp.unstack(image, axis=-1), jnp.ones_like(mask)])
    inner, outer = (
        _pool_cells(channels * weights, RELIGHTING.boundary_grid_size) for weights in (umbra * (1 - band), lit * band)
    )
    global_gain = compute_gain(_compute_mean_color(inner.sum(axis=0)), _compute_mean_color(outer.sum(axis=0)))
    grid_size = RELIGHTING.shadow_grid_size
    shadow_colors = _compute_mean_color(_pool_cells(channels * umbra, grid_size))
    gain = global_gain[:, None] + _interpolate_residuals(shadow_colors, inner, outer, global_gain)
    gain = jnp.maximum(gain, 0).reshape(3, grid_size, grid_size) * (jnp.ptp(mask) > 1e-3)
    # Light is additive across a penumbra, so the attenuation is interpolated, not its logarithm.
    attenuation = resize_channels(jnp.expm1(-gain), mask.shape)
    return jnp.moveaxis(-jnp.log1p(apply_gaussian_blur(mask, RELIGHTING.penumbra_sigma) * attenuation), 0, -1)


def _pool_cells(channels: Float[Array, "4 h w"], grid_size: int) -> Cells:
    return compute_local_means(channels, grid_size).reshape(4, -1).T + 1e-12


def _compute_mean_color(cells: Cells) -> Float[Array, "cells 3"]:
    return cells[..., :3] / cells[..., 3:]


def _compute_features(colors: Float[Array, "cells 3"], grid_size: int) -> Float[Array, "5 cells"]:
    """Returns each cell's log color and position, in units of the kernel's sigmas."""
    positions = compute_pixel_centers(grid_size, grid_size) / RELIGHTING.spatial_sigma
    return jnp.concatenate([compute_log_intensity(colors.T) / RELIGHTING.range_sigma, positions])


def _interpolate_residuals(
    shadow_colors: Float[Array, "cells 3"], inner: Cells, outer: Cells, global_gain: Float[Array, " 3"]
) -> Float[Array, "3 cells"]:
    """Returns each shadow cell's difference from `global_gain`, as a bilateral average of the boundary's samples."""
    inner_colors = _compute_mean_color(inner)
    residuals = compute_gain(inner_colors, _compute_mean_color(outer)) - global_gain
    # An outlier comes from a boundary segment at which the surface changes too.
    outlier_score = jnp.square(residuals.mean(axis=-1) / RELIGHTING.luminance_tolerance)
    outlier_score += residuals.var(axis=-1) / RELIGHTING.chroma_tolerance**2
    confidence = inner[:, 3] * outer[:, 3] / (inner[:, 3] + outer[:, 3])
    confidence *= jnp.maximum(1 - outlier_score, 0) ** 2 / confidence.sum()
    confidence, indices = jax.lax.top_k(confidence, RELIGHTING.sample_count)
    distances = compute_squared_distances(
        _compute_features(inner_colors, RELIGHTING.boundary_grid_size)[:, indices],
        _compute_features(shadow_colors, RELIGHTING.shadow_grid_size),
    )
    return compute_bilateral_average(
        residuals[indices].T, confidence[None], jnp.exp(-distances / 2), prior_weight=RELIGHTING.prior_weight
    )


@jax.jit
def relight(image: Image, mask: Labels) -> Image:
    """Brightens the shadow under `mask` to match the lit pixels around it.

    Args:
        image: RGB floats `[..., h, w, 3]` in [0, 1].
        mask: The shadow, `[..., h, w]`.

    Returns:
        The relit image, with the shape and range of `image`.

    Example:
        >>> mask = np.tile(np.arange(64) < 32, (64, 1))
        >>> image = np.where(mask[..., None], 0.3, np.full((64, 64, 3), 0.6))
        >>> round(removal.relight(image, mask)[0, 0, 0].item(), 2)
        0.6
    """
    check_image(image, mask)
    low_res_shape = *mask.shape[:-2], *(min(side, RELIGHTING.image_size) for side in mask.shape[-2:])
    low_res_image = jax.image.resize(image, (*low_res_shape, 3), "linear")
    low_res_mask = jax.image.resize(scale_to_unit(mask), low_res_shape, "linear")
    gain = apply_stages(RELIGHTING_STAGES, low_res_image, estimate_gain(low_res_image, low_res_mask), low_res_mask)
    return jnp.clip(apply_gain(image, jax.image.resize(gain, image.shape, "linear")), 0, 1)
