"""Splitting an image into overlapping tiles. With a tile size of 0, the whole image is one tile."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from silt_jax.images import Shape, resize_image

MIN_TILE_SIZE = 32

Region = tuple[slice, slice]


class Tile(NamedTuple):
    box: Region  # The network's input, in image coordinates.
    core: Region  # The output that is kept, in image coordinates. The cores partition the image.
    core_in_box: Region


def _plan_axis(length: int, size: int, overlap: float) -> list[tuple[slice, slice, slice]]:
    """Returns the fields of `Tile` along one axis. Cores meet at the middle of each overlap."""
    if not 0 < size < length:
        return [(slice(0, length),) * 3]
    count = 1 + math.ceil((length - size) / (size * (1 - overlap)))
    starts = [round(index * (length - size) / (count - 1)) for index in range(count)]
    boundaries = [0, *((left + size + right) // 2 for left, right in itertools.pairwise(starts)), length]
    return [
        (slice(start, start + size), slice(begin, end), slice(begin - start, end - start))
        for start, (begin, end) in zip(starts, itertools.pairwise(boundaries), strict=True)
    ]


def plan_tiles(shape: Shape, tile_size: int, *, overlap: float = 0.25) -> list[Tile]:
    """Neighboring tiles share at least the fraction `overlap` of their side."""
    rows, columns = (_plan_axis(length, tile_size, overlap) for length in shape[:2])
    return [Tile(*zip(row, column, strict=True)) for row in rows for column in columns]


def cut_tiles(image: np.ndarray, tiles: Sequence[Tile], size: int) -> list[np.ndarray]:
    """Returns each tile of `image`, resized to `[size, size]`."""
    return [resize_image(image[tile.box], (size, size)) for tile in tiles]


def cut_tile_sets(arrays: Mapping[str, np.ndarray], tiles: Sequence[Tile], size: int) -> list[dict[str, np.ndarray]]:
    """Returns, for each tile, `cut_tiles` of every array by name."""
    return [{name: cut_tiles(array, [tile], size)[0] for name, array in arrays.items()} for tile in tiles]


def stitch_tiles(tile_values: Iterable[np.ndarray], tiles: Sequence[Tile], shape: Shape, dtype: type) -> np.ndarray:
    """Assembles an `[h, w]` array from the cores of `tile_values`, which have the shapes of the tiles' boxes."""
    if len(tiles) == 1:
        return np.require(next(iter(tile_values)), dtype, "W")  # A device's results are read-only.
    stitched: np.ndarray = np.empty(shape[:2], dtype)
    for values, tile in zip(tile_values, tiles, strict=True):
        stitched[tile.core] = values[tile.core_in_box]
    return stitched
