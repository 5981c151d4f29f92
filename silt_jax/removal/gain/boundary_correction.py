"""Correction of the dark or bright line that remains where a mask misses the center of the penumbra."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from silt_jax.ops.arrays import Image, Probability, apply_gaussian_blur, compute_local_means
from silt_jax.removal.gain.log_gain import Gain, apply_gain, compute_log_intensity


@dataclasses.dataclass(frozen=True)
class BoundaryCorrection:
    """A post-processing stage. Tuned on SRD's training pairs."""

    blur_sigma: float = 3.5 / 256  # As a fraction of the side. The strips are level sets of the blurred mask.
    strip_count: int = 7
    grid_size: int = 24  # Of the grid on which each strip is averaged.
    min_coverage: float = 1e-3  # A strip that covers less than this fraction of a cell has a low confidence.

    def __call__(self, image: Image, gain: Gain, mask: Probability) -> Gain:
        """Corrects `gain` so that no strip along the boundary is darker or brighter than both sides of the boundary.

        Strips are averaged along the boundary, which preserves texture and any edge or line that crosses it.
        """
        blurred_mask = apply_gaussian_blur(mask, self.blur_sigma)
        position = blurred_mask * (self.strip_count - 1)
        strips = jnp.stack([jnp.maximum(1 - jnp.abs(position - index), 0) for index in range(self.strip_count)])
        strips *= (blurred_mask > 0.01) & (blurred_mask < 0.99)
        luminance = compute_log_intensity(jnp.minimum(apply_gain(image, gain), 1)).mean(axis=-1)
        excess = self._compute_excess(
            compute_local_means(strips * luminance, self.grid_size), compute_local_means(strips, self.grid_size)
        )
        excess = (strips[1:-1] * jax.image.resize(excess, strips[1:-1].shape, "linear")).sum(axis=0)
        mean_gain = jnp.maximum(gain.mean(axis=(-3, -2), keepdims=True), 0) + 1e-4  # The line has the shadow's color.
        return gain - excess[..., None] * mean_gain / mean_gain.mean(axis=-1, keepdims=True)

    def _compute_excess(self, totals: Float[Array, "strips *cells"], areas: Float[Array, "strips *cells"]) -> Array:
        """Returns how far each middle strip's mean lies outside the range of the outermost and innermost means."""
        means = totals / (areas + 1e-9)
        outer, middle = means[0], means[1:-1]
        # A thin shadow has no innermost strip, and uses the outermost mean.
        inner = (totals[-1] + self.min_coverage * outer) / (areas[-1] + self.min_coverage)
        confidence = areas / (areas + self.min_coverage)
        excess = middle - jnp.clip(middle, jnp.minimum(outer, inner), jnp.maximum(outer, inner))
        return excess * confidence[1:-1] * confidence[0]
