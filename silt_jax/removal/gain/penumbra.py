"""Smoothing of the gain along a penumbra, which preserves the texture under it.

A conditional model removes a shadow's edge by subtracting the image's high frequencies, including the texture, which
leaves a smooth band. Illumination in a penumbra varies only across the contour, so variation along it is texture.
"""

import dataclasses

import cv2
import numpy as np
from jaxtyping import Float


@dataclasses.dataclass(frozen=True)
class PenumbraSmoothing:
    """A post-processing stage. Set by inspection of web images. Lengths are in pixels of the gain."""

    radius: int = 3  # Of the box filter along the contour.
    gradient_sigma: float = 1.2  # Of the blur that removes texture before the gradient is taken.
    integration_sigma: float = 2.0  # Of the structure tensor's window.
    min_energy: float = 1e-4  # A squared gradient. Below it there is no contour.
    hard_edge_gradient: float = 0.35  # An edge this steep has real detail along it, and is not smoothed.

    def __call__(self, gain: Float[np.ndarray, "s s 3"]) -> Float[np.ndarray, "s s 3"]:
        """Averages the luminance of `gain` along soft, straight segments of the shadow's contour."""
        luminance = gain.mean(axis=-1)
        angle, coherence = self._estimate_orientation(cv2.GaussianBlur(luminance, (0, 0), self.gradient_sigma))
        (y, x), tangent_y, tangent_x = np.indices(luminance.shape, np.float32), np.cos(angle), -np.sin(angle)
        taps = [
            cv2.remap(
                luminance, x + n * tangent_x, y + n * tangent_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            )
            for n in range(-self.radius, self.radius + 1)
        ]
        offset = np.clip(2 * coherence**2 - 0.5, 0, 1) * (np.mean(taps, axis=0) - luminance)
        max_gradient = cv2.blur(cv2.dilate(np.hypot(*_compute_gradients(luminance + offset)), np.ones((5, 5))), (3, 3))
        return gain + (np.clip(2 - 2 * max_gradient / self.hard_edge_gradient, 0, 1) * offset)[..., None]

    def _estimate_orientation(self, channel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the dominant gradient angle and its coherence in [0, 1], from the structure tensor."""
        dx, dy = _compute_gradients(channel)
        cosine, sine, energy = (
            cv2.GaussianBlur(x, (0, 0), self.integration_sigma) for x in (dx**2 - dy**2, 2 * dx * dy, dx**2 + dy**2)
        )
        return np.arctan2(sine, cosine) / 2, np.hypot(cosine, sine) / (energy + self.min_energy)


def _compute_gradients(channel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Sobel(channel, -1, 1, 0, scale=1 / 8), cv2.Sobel(channel, -1, 0, 1, scale=1 / 8)
