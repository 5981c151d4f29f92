"""Correction of the color casts that a large gain introduces.

A deep or strongly colored shadow leaves little of a surface's color, and the gain amplifies small errors. Most shadowed
surfaces continue outside the shadow, so each relit pixel's chroma is moved toward that of similar lit pixels. A color
that is far from all lit pixels is assumed to be real, and is kept.
"""

import dataclasses

import jax
import jax.numpy as jnp

from silt_jax.ops.arrays import ChannelsFirst, Image, Probability
from silt_jax.removal.gain.bilateral import (
    compute_bilateral_average,
    compute_spatial_kernel,
    compute_squared_distances,
    flatten_pixels,
)
from silt_jax.removal.gain.log_gain import (
    Gain,
    compute_chroma,
    compute_log_intensity,
    compute_luminance,
    downsample_channels,
    upsample_channels,
)


@dataclasses.dataclass(frozen=True)
class ChromaCorrection:
    """A post-processing stage. Set by inspection of web images, and by PSNR on 79 of SRD's training pairs."""

    grid_size: int = 20  # Of the grid on which lit pixels are sampled.
    full_correction_gain: float = 0.5  # Applies fully from this gain. From half of it, a cell does not count as lit.
    spatial_sigma: float = 0.2  # As a fraction of the side.
    luminance_sigma: float = 1.0  # In log intensity.
    # The range sigma for chroma is this constant, plus these fractions of the gain's luminance and largest chroma.
    chroma_sigma: float = 0.05
    chroma_sigma_per_luminance: float = 0.03
    chroma_sigma_per_chroma: float = 0.4
    prior_weight: float = 0.02  # Of a pixel's own chroma, against 1 for all lit cells if they matched it exactly.

    def __call__(self, image: Image, gain: Gain, mask: Probability) -> Gain:
        """Returns the corrected `gain` of a batch. The correction is computed at half size, and ignores `mask`."""
        image, gain = jnp.moveaxis(image, -1, 1), jnp.moveaxis(gain, -1, 1)
        offset = self.compute_offset(downsample_channels(compute_log_intensity(image)), downsample_channels(gain))
        return jnp.moveaxis(gain + upsample_channels(offset), 1, -1)

    def compute_offset(self, log_image: ChannelsFirst, gain: ChannelsFirst) -> ChannelsFirst:
        """Returns the chroma to add to `gain`. It is 0 where `gain` does not brighten."""
        batch_size, _, height, width = gain.shape
        relit, gain_luminance = log_image + gain, jnp.maximum(compute_luminance(gain), 0)
        strength = jnp.minimum(gain_luminance / self.full_correction_gain, 1)
        chroma_sigma = (
            self.chroma_sigma
            + self.chroma_sigma_per_luminance * gain_luminance
            + self.chroma_sigma_per_chroma * jnp.abs(compute_chroma(gain)).max(axis=1, keepdims=True)
        )
        grid_shape = self.grid_size, self.grid_size
        cells = jax.image.resize(jnp.concatenate([relit, strength], axis=1), (batch_size, 4, *grid_shape), "linear")
        confidence = flatten_pixels(jnp.maximum(1 - 2 * cells[:, 3:], 0))

        cell_luminance, luminance = (flatten_pixels(compute_luminance(x)) for x in (cells[:, :3], relit))
        cell_chroma, chroma = (flatten_pixels(compute_chroma(x)) for x in (cells[:, :3], relit))
        range_distances = compute_squared_distances(cell_luminance, luminance) / self.luminance_sigma**2
        range_distances += compute_squared_distances(cell_chroma, chroma) / jnp.square(flatten_pixels(chroma_sigma))
        spatial_kernel = compute_spatial_kernel(grid_shape, (height, width), self.spatial_sigma)
        offset = compute_bilateral_average(
            cell_chroma,
            confidence,
            spatial_kernel / (1 + range_distances) ** 3,
            origin=chroma,
            prior_weight=self.prior_weight * (confidence @ spatial_kernel) + 1e-6,
        )
        return strength * offset.reshape(gain.shape)
