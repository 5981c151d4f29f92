"""Synthetic scenes for the demo: a textured background, soft shadows, dark objects and incomplete masks."""

from typing import NamedTuple

import cv2
import numpy as np

from silt_jax import images


class Scene(NamedTuple):
    photo: images.RgbImage
    shadow_free: images.RgbImage
    mask: images.Mask
    noisy_mask: images.Mask


def generate(seed: int, shape: tuple[int, int] = (120, 160)) -> Scene:
    """Generates the scene for `seed`, as uint8 arrays of `shape` (height, width).

    Returns:
        A `Scene` with the RGB image `photo`, its `shadow_free` target, the true `mask`, and a `noisy_mask` that omits
        part of the shadow. Masks are 255 for shadow and 0 elsewhere.
    """
    rng = np.random.default_rng(seed)
    background = _generate_background(rng, shape)
    shadow = np.maximum.reduce([_generate_silhouette(rng, shape) for _ in range(rng.integers(1, 3))])
    matte = cv2.GaussianBlur(shadow.astype(np.float32), (0, 0), rng.uniform(0.6, 1.8))
    for _ in range(rng.integers(0, 3)):  # Objects are as dark as shadows, but occlude the background texture.
        object_mask = np.zeros(shape, np.uint8)
        axes = (rng.uniform(0.04, 0.11, 2) * min(shape)).astype(int).tolist()
        cv2.ellipse(object_mask, _sample_point(rng, shape), axes, rng.uniform(0, 180), 0, 360, 1, -1)
        background[object_mask > 0] = rng.uniform(0.1, 0.3) * np.array([1, rng.uniform(0.5, 1), rng.uniform(0.3, 0.7)])
        matte[object_mask > 0] = 0
    skylight = rng.uniform(0.35, 0.55) * np.array([0.9, 1, 1.2])
    image = background * (1 - matte[..., None] * (1 - skylight))
    true_mask = matte > 0.5
    noisy_mask = images.encode_mask(_truncate_mask(rng, true_mask))
    return Scene(images.to_bytes(image), images.to_bytes(background), images.encode_mask(true_mask), noisy_mask)


def _sample_point(rng: np.random.Generator, shape: tuple[int, int]) -> list[int]:
    return (rng.uniform(0.1, 0.9, 2) * shape[::-1]).astype(int).tolist()


def _generate_background(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    color = rng.uniform(0.55, 0.85) * rng.uniform(0.8, 1.1, 3)
    texture = sum(cv2.resize(rng.normal(0, 0.035, (cell_count, cell_count)), shape[::-1]) for cell_count in (4, 16, 64))
    y, x = np.indices(shape)
    angle, spacing = rng.uniform(0, np.pi), rng.uniform(0.12, 0.3) * min(shape)
    across, along = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    joints = (across % spacing < 1.5) | (along % spacing < 1.5)
    return color * (1 + texture - rng.uniform(0, 0.25) * joints)[..., None]


def _generate_silhouette(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Returns a binary mask of an ellipse with one to three thick lines from its center."""
    silhouette, center = np.zeros(shape, np.uint8), _sample_point(rng, shape)
    axes = (rng.uniform(0.1, 0.3, 2) * min(shape)).astype(int).tolist()
    cv2.ellipse(silhouette, center, axes, rng.uniform(0, 180), 0, 360, 1, -1)
    for _ in range(rng.integers(1, 4)):
        cv2.line(silhouette, center, _sample_point(rng, shape), 1, int(rng.uniform(0.05, 0.12) * min(shape)))
    return silhouette


def _truncate_mask(rng: np.random.Generator, true_mask: np.ndarray) -> np.ndarray:
    """Returns the part of `true_mask` on one side of a random straight line."""
    y, x = np.indices(true_mask.shape)
    angle = rng.uniform(0, 2 * np.pi)
    distance = x * np.cos(angle) + y * np.sin(angle)
    if not true_mask.any():
        return true_mask
    return true_mask & (distance <= np.quantile(distance[true_mask], rng.uniform(0.55, 0.95)))
