"""The masks that a remover is really given: nearly exact, loosely painted, or a detector's probabilities."""

import cv2
import numpy as np

from silt_jax import images
from silt_jax.synthetic.pair_edits import measure_attenuation
from silt_jax.synthetic.shadows import Pair
from silt_jax.synthetic.transforms import blur_array, draw_log_uniform, draw_smooth_noise

_GRID_SIZE = 256  # Distances and noise are computed at this size, in its pixels.


def simulate_mask(
    rng: np.random.Generator, mask: images.Mask, shadow_free: images.RgbImage, *, false_positive_rate: float = 0.3
) -> images.Mask:
    """Returns an inexact version of `mask`. Its false positives lie on the dark regions of `shadow_free`."""
    kind = rng.choice(["exact", "binary", "painted", "detected"], p=[0.1, 0.2, 0.22, 0.48])
    if kind == "painted":
        return paint_loose_mask(rng, mask)
    if kind == "exact":
        return images.encode_mask(images.is_shadow(mask))
    distance, shape = _compute_signed_distance(mask), (_GRID_SIZE, _GRID_SIZE)
    if rng.random() < 0.25:  # Thin parts vanish, and gaps close.
        distance = blur_array(distance, rng.uniform(1, 3.5))
    roughness = draw_log_uniform(rng, 0.1, 2)
    distance += rng.normal(0.2, 0.6) + roughness * draw_smooth_noise(rng, shape, int(rng.integers(6, 30)))
    logits = np.clip(distance / draw_log_uniform(rng, 0.15, 1.5), -8, 6)
    if rng.random() < 0.25:  # The detector is unsure of some regions, or misses them.
        logits = np.minimum(logits, rng.uniform(2.5, 5) + 2.5 * draw_smooth_noise(rng, shape, 6))
    if rng.random() < false_positive_rate:
        logits = np.maximum(logits, _draw_false_positive_logits(rng, shadow_free))
    return _encode_logits(logits * (20 if kind == "binary" else 1), mask.shape)


def simulate_graded_mask(rng: np.random.Generator, pair: Pair) -> images.Mask:
    """Returns a mask whose probability rises with the attenuation, as a detector's does across a wide penumbra."""
    shape = _GRID_SIZE // 4, _GRID_SIZE // 4
    attenuation = measure_attenuation(Pair(*(images.resize_image(each, shape) for each in pair)), 0.8)
    occlusion = attenuation / max(float(attenuation.max()), 0.05)
    logits = (occlusion - rng.uniform(0.1, 0.55)) * draw_log_uniform(rng, 4, 14)
    return _encode_logits(logits + rng.uniform(0, 1) * draw_smooth_noise(rng, shape, 6), pair.mask.shape)


def simulate_false_positive(rng: np.random.Generator, shadow_free: images.RgbImage) -> images.Mask:
    """Returns a detector's mask over dark regions that are not shadow."""
    return _encode_logits(_draw_false_positive_logits(rng, shadow_free), shadow_free.shape)


def paint_loose_mask(rng: np.random.Generator, mask: images.Mask) -> images.Mask:
    """Returns polygons around the shadows of `mask`, with an uneven margin."""
    margin, shape = draw_log_uniform(rng, 2, 25), (_GRID_SIZE, _GRID_SIZE)
    widened = _compute_signed_distance(mask) > -margin * (1 + 0.3 * draw_smooth_noise(rng, shape, 5))
    contours, _ = cv2.findContours(images.encode_mask(widened), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    painted, tolerance = np.zeros(mask.shape, np.uint8), margin * rng.uniform(0, 0.8)
    for contour in contours:
        polygon = (cv2.approxPolyDP(contour, tolerance, closed=True) + 0.5) * np.divide(mask.shape, shape)[::-1]
        cv2.fillPoly(painted, [np.rint(polygon - 0.5).astype(np.int32)], 255)
    return painted


def _compute_signed_distance(mask: images.Mask) -> np.ndarray:
    """Returns the distance to the contour on the grid, positive in the shadow, and exact to a fraction of a pixel."""
    coverage = images.resize_image(mask, (_GRID_SIZE, _GRID_SIZE))
    shadow = images.encode_mask(images.is_shadow(coverage))
    inside, outside = (
        cv2.distanceTransform(each, cv2.DIST_L2, 3).clip(1, _GRID_SIZE) - 1 for each in (shadow, ~shadow)
    )
    return inside - outside + coverage / np.float32(255) - 0.5


def _draw_false_positive_logits(rng: np.random.Generator, image: images.RgbImage) -> np.ndarray:
    gray = blur_array(images.resize_image(images.convert_to_gray(image), (_GRID_SIZE, _GRID_SIZE)), rng.uniform(0.7, 2))
    darkness = (np.float32(np.percentile(gray[::4, ::4], rng.uniform(8, 45))) - gray) / 4
    return np.minimum(darkness, rng.uniform(-1, 1.5) + 3 * draw_smooth_noise(rng, gray.shape, 3)).clip(-8, 4)


def _encode_logits(logits: np.ndarray, shape: images.Shape) -> images.Mask:
    probability = 0.5 + 0.5 * np.tanh(images.resize_image(logits.astype(np.float32), shape) / 2)
    return images.encode_soft_mask(probability)
