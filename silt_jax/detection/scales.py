"""Chooses the views in which a detector sees an image: the whole image, tiles, or both."""

from typing import NamedTuple

import numpy as np

from silt_jax import images
from silt_jax.images import tiles

_MAX_ASPECT_RATIO, _TILE_ASPECT_RATIO = 2.5, 1.5  # Above the first, the long axis is cut into tiles of the second.
_TILE_SCALES = (4, 3, 2)  # The candidate tile sizes, as multiples of the network's size.
# Of ordinary images, about 1% have a lower coherence than the first value, and 10% than the second.
_MIN_IMAGE_COHERENCE, _MIN_TILE_COHERENCE = 0.09, 0.25
_PIXELS_PER_COHERENCE = 2e8  # Above 18 megapixels the minimum rises with the size, as one view loses ever more.
_MIN_CONTRAST = 0.04  # A standard deviation. Below it, the image is a plain surface or a fine texture.
_FINE_GRID_SIZE, _COARSE_GRID_SIZE = 128, 4
_SAMPLED_TILE_COUNT = 24
# Without `Protocol.auto_scale`, only an image above this size gets tiles, of this multiple of the network's size.
_MAX_UNTILED_PIXELS, _FIXED_TILE_SCALE = 26_000_000, 3


class Views(NamedTuple):
    tile_size: int  # In image pixels. With 0, the whole image is the only tile.
    has_overview: bool = False  # Whether the whole image is a further view, for shadows that are larger than a tile.

    def plan_tiles(self, shape: images.Shape) -> tuple[list[tiles.Tile], list[tiles.Tile]]:
        """Returns the tiles, and the overview as a list of at most one."""
        layout = tiles.plan_tiles(shape, self.tile_size)
        return layout, tiles.plan_tiles(shape, 0) if self.has_overview and len(layout) > 1 else []


def choose_views_by_size(shape: images.Shape, network_size: int) -> Views:
    """For a network that was trained on whole images, whose scale and distortion it has learned."""
    return Views(_FIXED_TILE_SCALE * network_size if shape[0] * shape[1] > _MAX_UNTILED_PIXELS else 0, True)


def choose_views_by_content(image: images.RgbImage, network_size: int, *, is_map: bool = False) -> Views:
    """Returns the largest views that each look like one scene. A map has no single scene, whatever it looks like."""
    short_side, long_side = sorted(image.shape[:2])
    is_panorama = long_side > _MAX_ASPECT_RATIO * short_side
    view_size = max(round(_TILE_ASPECT_RATIO * short_side), network_size) if is_panorama else long_side
    tile_sizes = [scale * network_size for scale in _TILE_SCALES if 1.5 * scale * network_size <= view_size]
    if not tile_sizes:
        return Views(view_size)
    coherence = measure_coherence(image, view_size)
    if not is_map and coherence >= max(_MIN_IMAGE_COHERENCE, short_side * view_size / _PIXELS_PER_COHERENCE):
        return Views(view_size)
    tile_size = next((size for size in tile_sizes if measure_coherence(image, size) >= _MIN_TILE_COHERENCE), None)
    return Views(tile_size or tile_sizes[-1], has_overview=coherence >= _MIN_IMAGE_COHERENCE and not is_panorama)


def measure_coherence(image: images.RgbImage, tile_size: int) -> float:
    """Returns the fraction of a tile's color variance that lies between its sixteenths, as the median over tiles.

    One scene has large regions, and gives about 0.5. A mosaic or an aerial view of many small ones gives nearly 0.
    """

    def measure_tile(pixels: images.RgbImage) -> float:
        row_step, column_step = (max(1, side // (4 * _FINE_GRID_SIZE)) for side in pixels.shape[:2])
        fine = images.resize_image(pixels[::row_step, ::column_step], (_FINE_GRID_SIZE,) * 2) / np.float32(255)
        coarse = images.resize_image(fine, (_COARSE_GRID_SIZE,) * 2)
        fine_variance, coarse_variance = (float(grid.var(axis=(0, 1)).mean()) for grid in (fine, coarse))
        return coarse_variance / fine_variance if fine_variance > _MIN_CONTRAST**2 else 1

    layout = tiles.plan_tiles(image.shape, tile_size)
    indices = np.unique(np.linspace(0, len(layout) - 1, _SAMPLED_TILE_COUNT).astype(int))
    return float(np.median([measure_tile(image[layout[index].box]) for index in indices]))
