"""Mask overlays for visual inspection."""

import cv2
import numpy as np

from silt_jax import images

# Blue and orange, which stay distinct under color vision deficiency.
ADDED = (86, 180, 233)
REMOVED = (230, 159, 0)


def draw_overlay(image: images.RgbImage, shadow: np.ndarray) -> images.RgbImage:
    """Returns `image` with the `shadow` pixels blended equally with `ADDED`."""
    blended = cv2.addWeighted(image, 0.5, np.full_like(image, ADDED), 0.5, 0)
    return np.where(shadow[..., None], blended, image)
