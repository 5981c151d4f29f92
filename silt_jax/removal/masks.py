"""The mask that a method receives: given or detected, and then reduced to the selected connected components."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from silt_jax import images
from silt_jax.errors import SiltError
from silt_jax.images import contours
from silt_jax.images.validity import clear_invalid, fill_invalid
from silt_jax.ops.arrays import remove_loss_bias


@dataclasses.dataclass(frozen=True)
class MaskConstants:
    max_upsampling: int = 2  # A window magnifies the detector's view by at most this factor: its contours are coarse.
    max_label_map_size: int = 2048  # Connected components are labeled at up to this many pixels a side.
    point_tolerance: float = 0.02  # The maximum distance from a point to its component, as a fraction of the side.


MASKS = MaskConstants()


def prepare_given_mask(raster: images.Raster, mask: images.Mask, *, erodes_margin: bool) -> images.Mask:
    """Binarizes `mask` and clears its invalid pixels. With `erodes_margin`, also removes a painted margin."""
    shadow = images.is_shadow(mask)
    if erodes_margin:
        shadow = contours.erode_margin(images.convert_to_gray(raster.filled_rgb), fill_invalid(shadow, raster.valid))
    return clear_invalid(images.encode_mask(shadow), raster.valid)


def convert_to_soft_mask(probability_bytes: np.ndarray, threshold: float) -> images.Mask:
    """Maps `threshold` to mid-gray in the uint8 probabilities `[h, w]`. All are 0 if none exceeds it."""
    probabilities = remove_loss_bias(np.linspace(0, 1, 256), threshold)
    mask = cv2.LUT(probability_bytes, images.encode_soft_mask(probabilities))
    return mask if images.is_shadow(mask.max()) else np.zeros_like(mask)


def label_components(mask: images.Mask) -> tuple[np.ndarray, np.ndarray]:
    """Returns a low-resolution map of the components' labels, from 1, and each label's area in pixels of `mask`."""
    low_res = images.resize_image(mask, images.limit_longest_side(mask.shape, MASKS.max_label_map_size))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(images.encode_mask(low_res > 0))
    return labels, statistics[:, cv2.CC_STAT_AREA] * (mask.size / low_res.size)


def select_components(
    mask: images.Mask, points: Sequence[Sequence[int]], boxes: Sequence[Sequence[int]]
) -> images.Mask:
    """Keeps the components of `mask` at `points` (x, y), and those that touch `boxes` (left, top, right, bottom)."""
    labels, _ = label_components(mask)
    selected_labels: set[int] = set()
    for coordinates in (*points, *boxes):
        selected_labels |= _find_labels(labels, mask.shape, coordinates)
    kernel = np.ones((1, 1) if labels.shape == mask.shape else (3, 3))
    selection = cv2.dilate(images.encode_mask(np.isin(labels, list(selected_labels))), kernel)
    return cv2.bitwise_and(mask, cv2.resize(selection, mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT))


def _find_labels(labels: np.ndarray, image_shape: images.Shape, coordinates: Sequence[int]) -> set[int]:
    """Returns the labels that a point or a box selects. Raises `SiltError` if there are none."""
    is_point = len(coordinates) == 2
    argument = f"{'at' if is_point else 'box'}={tuple(coordinates)}"
    (left, right), (top, bottom) = (sorted((coordinates[axis], coordinates[axis - 2])) for axis in (0, 1))
    if right < 0 or bottom < 0 or left >= image_shape[1] or top >= image_shape[0]:
        raise SiltError(
            f"{argument} lies outside the image, which is {images.format_size(image_shape)}. "
            "Pass pixel coordinates from its top left corner."
        )
    bounds = np.array([top, bottom, left, right]) * (max(labels.shape) / max(image_shape))
    for margin in (0, MASKS.point_tolerance * max(labels.shape) * is_point):
        top, bottom, left, right = np.maximum(bounds + margin * np.array([-1, 1, -1, 1]), 0).astype(int)
        if matches := set(np.unique(labels[top : bottom + 1, left : right + 1])) - {0}:
            return matches
    raise SiltError(f"{argument} selects no shadow pixels. Pass coordinates inside a shadow, or a mask that marks it.")
