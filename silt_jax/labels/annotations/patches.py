"""Regions as cropped masks, so that the cost of one depends on its own size and not on its image's."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from silt_jax import images


class Patch(NamedTuple):
    pixels: np.ndarray = np.zeros((0, 0), bool)  # Booleans, within the bounding box.
    top: int = 0
    left: int = 0

    @property
    def window(self) -> tuple[slice, slice]:
        """The bounding box, as an index into the image."""
        return slice(self.top, self.top + self.pixels.shape[0]), slice(self.left, self.left + self.pixels.shape[1])


def crop_patch(pixels: np.ndarray, top: int = 0, left: int = 0) -> Patch:
    """Returns the true `pixels` of an array whose origin is at `top` and `left` in the image."""
    if not pixels.any():
        return Patch()
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(pixels).view(np.uint8))
    return Patch(pixels[y : y + height, x : x + width].copy(), top + y, left + x)


def decode_runs(lengths: np.ndarray, values: np.ndarray, size: images.Shape, shape: images.Shape) -> Patch:
    """Decodes column-major runs of boolean `values` that cover `size`, sampled at `shape`, which is no larger."""
    if (lengths < 0).any():
        raise ValueError("a run has a negative length")
    if lengths.sum() != size[0] * size[1]:
        raise ValueError(f"the runs cover {lengths.sum()} pixels, not {size[0] * size[1]}")
    # The runs are resampled before they are expanded, so memory does not depend on `size`.
    rows, columns = ((2 * np.arange(shape[axis]) + 1) * size[axis] // (2 * shape[axis]) for axis in (0, 1))
    end_columns, end_rows = np.divmod(np.append(0, lengths).cumsum(), size[0])
    ends = shape[0] * columns.searchsorted(end_columns) + rows.searchsorted(end_rows) * np.isin(end_columns, columns)
    if not values.any():
        return Patch()
    left, right = ends[:-1][values][0] // shape[0], -(-ends[1:][values][-1] // shape[0])
    pixels = np.repeat(values, np.diff(ends.clip(left * shape[0], right * shape[0])))
    return transpose_patch(crop_patch(pixels.reshape(-1, shape[0]), top=int(left)))


def transpose_patch(patch: Patch) -> Patch:
    return Patch(patch.pixels.T, patch.left, patch.top)


def decode_counts(counts: list[int] | str, size: images.Shape, shape: images.Shape) -> Patch:
    """Decodes COCO's RLE. pycocotools would not check it, and leaves the pixels after the last run uninitialized."""
    lengths = _decompress_counts(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    return decode_runs(lengths, np.arange(len(lengths)) % 2 == 1, size, shape)


def _decompress_counts(text: str) -> np.ndarray:
    """Each count is a signed integer in groups of 5 bits, low bits first. Bit 5 marks that another group follows."""
    groups = np.frombuffer(text.encode("ascii"), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(groups & 32 == 0) + 1
    group_counts = np.diff(ends, prepend=0)
    shifts = 5 * (np.arange(len(groups)) - np.repeat(ends - group_counts, group_counts))
    counts = np.add.reduceat((groups & 31) << shifts, ends - group_counts)
    counts -= (groups[ends - 1] >> 4 & 1) << 5 * group_counts
    for start in (1, 2):  # From the fourth on, each is stored as the difference from the one two before it.
        counts[start::2] = counts[start::2].cumsum()
    return counts


def rasterize_polygons(
    polygons: Iterable[Any], size: images.Shape, shape: images.Shape, *, extent: images.Shape = ()
) -> Patch:
    """Fills the union of `polygons` as COCO does. Their x and y coordinates span `extent`, which defaults to `size`."""
    scaled = [np.array(points, float) for points in polygons]
    if any(points.size % 2 for points in scaled):
        raise ValueError("a polygon does not have an x and a y for each vertex")
    scaled = [points.reshape(-1, 2) for points in scaled]
    if (extent := extent or size) != shape:
        scaled = [points / extent[::-1] * shape[::-1] for points in scaled]
    if not all(np.isfinite(points).all() for points in scaled):
        raise ValueError("a polygon has a coordinate that is not a number")
    # pycocotools reads two points as a box, and visits every pixel of an edge, however long it is.
    clipped = [points.clip(-max(shape), 2 * max(shape)).ravel().tolist() for points in scaled if len(points) > 2]
    if not clipped:
        return Patch()
    return decode_counts(coco_mask.merge(coco_mask.frPyObjects(clipped, *shape))["counts"].decode(), shape, shape)
