"""The regions of an image that a method processes, so that each shadow is processed at its own scale.

A method works at a few hundred pixels. A shadow that would be thin in the whole image gets windows instead: tiles of
the largest size in which it is still thick. The windows' blending weights sum to 1 at every pixel.
"""

import dataclasses
import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np

from silt_jax import images
from silt_jax.images import tiles
from silt_jax.removal.masks import label_components


@dataclasses.dataclass(frozen=True)
class WindowConstants:
    min_size: int = 512  # Of a window. Guided upsampling restores finer detail.
    min_thickness: float = 1 / 16  # As a fraction of a window's side: enough for an umbra at 256 px.
    # A component gets windows of its own if it has this fraction of the mask's area, or this many pixels.
    min_area_fraction: float = 1e-3
    min_area: int = 400


_CONSTANTS = WindowConstants()


class Window(NamedTuple):
    box: tiles.Region
    # The blending weights of each row and column, which fall to 0 across an overlap.
    row_weights: np.ndarray
    column_weights: np.ndarray
    level_weights: np.ndarray | None  # A low-resolution map of the pixels assigned to this window size. None if all.

    def compute_weights(self, shape: images.Shape) -> np.ndarray:
        """Returns the blending weights over `box`, resized to `shape`."""
        row_weights = images.resize_image(self.row_weights[:, None], (shape[0], 1))
        weights = row_weights * images.resize_image(self.column_weights[None], (1, shape[1]))
        return weights if self.level_weights is None else weights * images.resize_image(self.level_weights, shape)


def create_full_window(shape: images.Shape) -> Window:
    return Window(tiles.plan_tiles(shape, 0)[0].box, np.ones(1, np.float32), np.ones(1, np.float32), None)


def plan_windows(mask: images.Mask, min_window_size: int = 0) -> list[Window]:
    """Returns windows that cover each component of `mask`. A level is an index into the increasing window sizes."""
    longest_side = max(mask.shape)
    sizes = [size for n in range(16) if min_window_size <= (size := _CONSTANTS.min_size << n) < longest_side / 1.25]
    if not sizes or not mask.any():
        return [create_full_window(mask.shape)]
    sizes.append(longest_side)
    labels, areas = label_components(mask)
    scale, shadow = longest_side / max(labels.shape), labels > 0
    # The mean distance to a component's boundary is about a quarter of its thickness.
    distances = cv2.distanceTransform(images.encode_mask(shadow), cv2.DIST_L2, 3)[shadow].clip(max=max(labels.shape))
    pixel_labels = labels[shadow]
    thickness = 4 * scale * np.bincount(pixel_labels, distances) / np.maximum(np.bincount(pixel_labels), 1)
    levels = np.maximum(np.searchsorted(_CONSTANTS.min_thickness * np.array(sizes), thickness, "right") - 1, 0)
    is_large = (areas >= _CONSTANTS.min_area_fraction * areas[1:].sum()) | (areas >= _CONSTANTS.min_area)
    seed_labels = np.flatnonzero(is_large[1:] | ~is_large[1:].any()) + 1

    used_levels = np.unique(levels[seed_labels])
    # A single level broadcasts to every pixel, which saves a distance transform.
    level_map = used_levels if len(used_levels) == 1 else _assign_nearest_level(labels, levels, seed_labels)
    windows = []
    for level in used_levels:
        is_assigned = level_map == level
        level_weights = cv2.GaussianBlur(is_assigned.astype(np.float32), (0, 0), 2) if len(used_levels) > 1 else None
        assigned_shadow = shadow & is_assigned
        axis_spans = (_split_axis(length, sizes[level]) for length in mask.shape)
        for (rows, row_weights), (columns, column_weights) in itertools.product(*axis_spans):
            region = tuple(slice(int(span.start / scale), math.ceil(span.stop / scale)) for span in (rows, columns))
            if assigned_shadow[region].any():
                region_weights = None if level_weights is None else level_weights[region]
                windows.append(Window((rows, columns), row_weights, column_weights, region_weights))
    return windows


def _assign_nearest_level(labels: np.ndarray, levels: np.ndarray, seed_labels: np.ndarray) -> np.ndarray:
    """Returns, for each pixel, the level of the nearest component among `seed_labels`."""
    seeds = np.isin(np.arange(len(levels)), seed_labels)[labels]
    _, nearest_seeds = cv2.distanceTransformWithLabels(
        images.encode_mask(~seeds), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return levels[labels[seeds]].astype(np.uint8)[nearest_seeds - 1]


def _split_axis(length: int, window_size: int) -> list[tuple[slice, np.ndarray]]:
    """Returns overlapping spans of an axis, with blending weights that sum to 1."""
    spans = [tile.box[0] for tile in tiles.plan_tiles((length, 1), window_size)]
    positions = np.arange(min(window_size, length)) + 1
    ramp = np.minimum(positions, positions[::-1]).astype(np.float32) ** 2
    total = np.zeros(length, np.float32)
    for span in spans:
        total[span] += ramp
    return [(span, ramp / total[span]) for span in spans]
