"""Refines the windows' gains from coarse to fine, doubling the resolution up to the image's, one tile at a time.

Level `n` of the pyramid is the image after `n` halvings. Each window is added at the level that matches its size, so
overlapping windows are refined once.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from silt_jax import images
from silt_jax.images import tiles
from silt_jax.removal.windows import Window

TILE_SIZE = 256
_HALO = 16  # Pixels on each side of a tile that only give context.
_MAX_FIRST_FACTOR = 2.5  # Of a window's first upsampling. Training has factors from 1.15 to 2.
_MIN_REFINED_GAIN = 0.03  # A tile with a smaller log gain is only upsampled. That is 4 levels at mid-gray.
_MIN_WEIGHT = 1e-3  # A lower blending weight becomes 0, as on the outermost pixels of an overlap.

Estimate = Float[np.ndarray, "h w 4"]  # The log gain of each color channel, and the support.
# Maps tiles' `image`, `mask` and `estimate` to refined estimates.
TileMapper = Callable[[Iterable[tuple[tiles.Tile, dict[str, np.ndarray]]]], Iterator[tuple[tiles.Tile, Estimate]]]


class Layer(NamedTuple):
    """An estimate that covers `box` of the full-size image, at any resolution."""

    values: Estimate
    box: tiles.Region

    def sample_region(self, region: tiles.Region, scale: np.ndarray) -> Estimate | None:
        """Interpolates `region` of a level whose pixels have the size `scale`. Returns None if it is all 0."""
        (start, stop), (box_start, box_stop) = _get_corners(region), _get_corners(self.box)
        density = self.values.shape[:2] / (box_stop - box_start)
        first, last = (((index + 0.5) * scale - box_start) * density - 0.5 for index in (start, stop - 1))
        (top, left), (bottom, right) = (np.maximum(corner, 0).astype(int) for corner in (first, last + 2))
        if not (source := self.values[top:bottom, left:right]).any():
            return None
        row_step, column_step = scale * density
        transform = np.array([[column_step, 0, first[1] - left], [0, row_step, first[0] - top]])
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (stop - start)[::-1].tolist()
        return cv2.warpAffine(source, transform, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


class _Level(NamedTuple):
    image: images.RgbImage
    mask: images.Mask
    scale: np.ndarray  # The height and width of a pixel, in those of the full-size image.
    planned_tiles: list[tiles.Tile]


def count_halvings(shape: images.Shape, coarse_size: int) -> int:
    """Returns the first level at which a window of `shape` is refined, from an estimate of `coarse_size`."""
    return max(0, math.ceil(math.log2(max(shape[:2]) / (_MAX_FIRST_FACTOR * coarse_size))))


def refine_to_full_size(
    image: images.RgbImage,
    mask: images.Mask,
    estimates: Iterable[tuple[Window, Estimate]],
    map_tiles: TileMapper,
    region: tiles.Region | None = None,
    *,
    is_draft: bool = False,
) -> Iterator[tuple[tiles.Region, Estimate]]:
    """Yields disjoint regions of `image` with their estimates. The gain is 0 in the others.

    With `region`, it yields only those that intersect it, with the same values. A draft's last level is only upsampled.
    """
    layers: dict[int, list[Layer]] = {}
    for window, estimate in estimates:
        shape = mask[window.box].shape
        # The estimate has more pixels than a small window, and sampling it would alias.
        values = images.resize_image(estimate, tuple(np.minimum(estimate.shape[:2], shape).tolist()))
        weights = window.compute_weights(values.shape[:2])[..., None]
        layer = Layer(values * weights * (weights > _MIN_WEIGHT), window.box)
        layers.setdefault(count_halvings(shape, len(estimate)), []).append(layer)

    whole_image = tiles.plan_tiles(mask.shape, 0)[0].box
    levels = list(_plan_levels(image, mask, region or whole_image, max(layers)))
    for index in range(len(levels) - 1, 0, -1):
        refined = np.zeros((*levels[index].mask.shape, 4), np.float32)
        for core, values in _refine_level(levels[index], layers.pop(index), map_tiles, _MIN_REFINED_GAIN):
            refined[core] = values
        layers.setdefault(index - 1, []).append(Layer(refined, whole_image))
    return _refine_level(levels[0], layers[0], map_tiles, math.inf if is_draft else _MIN_REFINED_GAIN)


def _plan_levels(
    image: images.RgbImage, mask: images.Mask, region: tiles.Region, halving_count: int
) -> Iterator[_Level]:
    """Yields each level from the finest, with the tiles on which the full-size `region` depends."""
    full_shape, (start, stop) = np.array(mask.shape), _get_corners(region)
    for index in range(halving_count + 1):
        shape = tuple(math.ceil(side / 2**index) for side in full_shape)
        image, mask, scale = images.resize_image(image, shape), images.resize_image(mask, shape), full_shape / shape
        all_tiles = tiles.plan_tiles(shape, TILE_SIZE, overlap=2 * _HALO / TILE_SIZE)
        cores, boxes = (scale * [_get_corners(getattr(tile, name)) for tile in all_tiles] for name in ("core", "box"))
        indices = _find_intersecting_boxes(cores, start, stop)
        yield _Level(image, mask, scale, [all_tiles[tile_index] for tile_index in indices])
        start, stop = boxes[indices[0], 0] - 2 * scale, boxes[indices[-1], 1] + 2 * scale


def _refine_level(
    level: _Level, layers: Sequence[Layer], map_tiles: TileMapper, min_refined_gain: float
) -> Iterator[tuple[tiles.Region, Estimate]]:
    corners = np.array([_get_corners(layer.box) for layer in layers]) / level.scale
    faint_tiles = []

    def sum_layers(region: tiles.Region) -> Estimate | None:
        indices = _find_intersecting_boxes(corners, *_get_corners(region))
        samples = [layers[index].sample_region(region, level.scale) for index in indices]
        terms = [sample for sample in samples if sample is not None]
        return sum(terms[1:], terms[0]) if terms else None

    def cut_tiles() -> Iterator[tuple[tiles.Tile, dict[str, np.ndarray]]]:
        for tile in level.planned_tiles:
            if (estimate := sum_layers(tile.box)) is None:
                continue
            if cv2.norm(extract_gain(estimate[tile.core_in_box]), cv2.NORM_INF) < min_refined_gain:
                faint_tiles.append(tile)
                continue
            arrays = {"image": level.image[tile.box], "mask": level.mask[tile.box], "estimate": estimate}
            yield tile, {name: _pad_tile(array) for name, array in arrays.items()}

    yield from ((tile.core, values[tile.core_in_box]) for tile, values in map_tiles(cut_tiles()))
    yield from ((tile.core, values) for tile in faint_tiles if (values := sum_layers(tile.core)) is not None)


def extract_gain(estimate: Estimate) -> Float[np.ndarray, "h w 3"]:
    """Returns a contiguous copy of the first three channels, many times faster than NumPy does."""
    return cv2.cvtColor(estimate, cv2.COLOR_RGBA2RGB)


def _get_corners(region: tiles.Region) -> np.ndarray:
    """Returns `[[top, left], [bottom, right]]`."""
    return np.array([[span.start for span in region], [span.stop for span in region]])


def _find_intersecting_boxes(corners: np.ndarray, start: np.ndarray, stop: np.ndarray) -> list[int]:
    """Returns the indices of the boxes in `corners`, `[n, 2, 2]`, that intersect the box from `start` to `stop`."""
    return np.flatnonzero(((corners[:, 0] < stop) & (corners[:, 1] > start)).all(axis=1)).tolist()


def _pad_tile(array: np.ndarray) -> np.ndarray:
    height, width = array.shape[:2]
    if height == width == TILE_SIZE:
        return array
    return cv2.copyMakeBorder(array, 0, TILE_SIZE - height, 0, TILE_SIZE - width, cv2.BORDER_REFLECT)
