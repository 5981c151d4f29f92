"""Snapping a loose brush stroke to the shadow under it.

A threshold on log luminance is estimated around the stroke. The result is the dark connected components that the
stroke covers, so a stroke may both overshoot the shadow and miss most of it.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from silt_jax import images
from silt_jax.images.tiles import Region

_WORKING_SIZE = 512  # The longer side of a region that is searched.
_NEIGHBORHOODS = (1.5, 4, 12, 36)  # The distances from the stroke within which a threshold is estimated, in radii.
_LOCAL_MARGIN = 12  # In radii. A region with this margin is searched first, as it has more detail than the whole image.
# A split is a shadow's edge if the means differ by this much in log luminance, and it explains this fraction of the
# variance. Otsu's method explains 0.64 of a normal distribution's, which is texture.
_MIN_CONTRAST, _MIN_EXPLAINED_VARIANCE = 0.25, 0.7
_MIN_DARK_FRACTION = 0.1  # Of the stroke.
_MAX_AREA_FRACTION = 0.5  # Of the image. A larger component has leaked into a dark surface.
_LOG_SCALE = 255 / math.log(263 / 8)  # Maps log(gray + 8) to bytes.


class Stroke(NamedTuple):
    points: tuple[tuple[float, float], ...]  # (x, y) in pixels, with (0.5, 0.5) at the center of the first.
    radius: float


class Selection(NamedTuple):
    """Pixels of an image, as a mask of `region` at any resolution."""

    region: Region
    mask: images.Mask

    def upsample_pixels(self) -> np.ndarray:
        """Returns booleans with the shape of `region`."""
        return images.is_shadow(images.resize_image(self.mask, _get_shape(self.region)))


def _get_shape(region: Region) -> images.Shape:
    return tuple(span.stop - span.start for span in region)


def _get_bounds(stroke: Stroke, margin: float, image_shape: images.Shape) -> Region:
    """Returns the part of the image within `margin` of the stroke's bounding box. It has at least one pixel."""
    points, limits = np.array(stroke.points)[:, ::-1], np.array(image_shape[:2])
    starts = np.clip(np.floor(points.min(axis=0) - margin), 0, limits - 1).astype(int)
    stops = np.clip(np.ceil(points.max(axis=0) + margin), starts + 1, limits).astype(int)
    rows, columns = map(slice, starts.tolist(), stops.tolist())
    return rows, columns


def _draw_stroke(stroke: Stroke, region: Region, shape: images.Shape) -> images.Mask:
    """Returns `region`, resized to `shape`, with the stroke drawn in it."""
    scale = np.divide(shape, _get_shape(region))[::-1]
    points = np.floor((np.array(stroke.points) - (region[1].start, region[0].start)) * scale).astype(np.int32)
    thickness = max(1, round(2 * stroke.radius * scale.max()))
    return cv2.polylines(np.zeros(shape, np.uint8), [np.vstack([points[:1], points])], False, 255, thickness)


def select_stroke(stroke: Stroke, image_shape: images.Shape) -> Selection:
    """Returns exactly the pixels under `stroke`."""
    region = _get_bounds(stroke, stroke.radius + 2, image_shape)
    return Selection(region, _draw_stroke(stroke, region, _get_shape(region)))


def snap_stroke(gray: np.ndarray, stroke: Stroke) -> Selection | None:
    """Returns the shadow under `stroke`, or None if the stroke is on no region that is darker than its surroundings.

    The whole shadow is returned if it is bounded. Otherwise, only its part near the stroke is.
    """
    local_margin = max(_LOCAL_MARGIN * stroke.radius, np.ptp(stroke.points, axis=0).max() / 2)
    nearby_part = None
    for margin in (local_margin, max(gray.shape)):
        region = _get_bounds(stroke, margin, gray.shape)
        shape = images.limit_longest_side(_get_shape(region), _WORKING_SIZE)
        painted = _draw_stroke(stroke, region, shape) > 0
        radius = max(1, stroke.radius * max(shape) / max(_get_shape(region)))
        distances = cv2.distanceTransform(images.encode_mask(~painted), cv2.DIST_L2, 3) / radius
        shadow = _find_dark_components(images.resize_image(gray[region], shape), painted, distances)
        if shadow is None:
            continue
        if _is_bounded(shadow, region, gray.shape):
            return Selection(region, images.encode_mask(shadow))
        nearby_part = nearby_part or Selection(region, images.encode_mask(shadow & (distances <= 1)))
    return nearby_part


def _find_dark_components(gray: np.ndarray, painted: np.ndarray, distances: np.ndarray) -> np.ndarray | None:
    if not painted.any():
        return None
    log_luminance = np.rint(_LOG_SCALE * np.log1p(cv2.medianBlur(gray, 5) / np.float32(8))).astype(np.uint8)
    for max_distance in _NEIGHBORHOODS:
        threshold = _estimate_threshold(log_luminance[distances <= max_distance])
        if threshold is not None and (log_luminance[painted] <= threshold).mean() >= _MIN_DARK_FRACTION:
            # The opening cuts thin dark lines, such as joints, which would connect the shadow to other regions.
            dark = cv2.morphologyEx(images.encode_mask(log_luminance <= threshold), cv2.MORPH_OPEN, np.ones((3, 3)))
            count, labels = cv2.connectedComponents(dark)
            overlaps = np.bincount(labels[painted], minlength=count)
            overlaps[0] = 0
            return (overlaps > _MIN_DARK_FRACTION * overlaps.max())[labels] if overlaps.any() else None
    return None


def _estimate_threshold(values: np.ndarray) -> float | None:
    """Returns the midpoint of the two classes of Otsu's method, or None if `values` do not have two distinct modes."""
    is_dark = values <= cv2.threshold(values[None], 0, 255, cv2.THRESH_OTSU)[0]
    if is_dark.all() or not is_dark.any():
        return None
    dark_mean, lit_mean, dark_fraction = values[is_dark].mean(), values[~is_dark].mean(), is_dark.mean()
    explained_variance = dark_fraction * (1 - dark_fraction) * (lit_mean - dark_mean) ** 2 / values.var()
    is_edge = lit_mean - dark_mean >= _MIN_CONTRAST * _LOG_SCALE and explained_variance >= _MIN_EXPLAINED_VARIANCE
    return float(dark_mean + lit_mean) / 2 if is_edge else None


def _is_bounded(shadow: np.ndarray, region: Region, image_shape: images.Shape) -> bool:
    """Whether `shadow` has a plausible area, and reaches no border of `region` other than the image's."""
    for axis, span in enumerate(region):
        for index, is_image_border in ((0, span.start == 0), (-1, span.stop == image_shape[axis])):
            if not is_image_border and shadow.take(index, axis).any():
                return False
    return shadow.mean() * math.prod(_get_shape(region)) <= _MAX_AREA_FRACTION * math.prod(image_shape)
