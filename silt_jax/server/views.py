"""The pixels that the viewer shows: an overview of a whole image, or a region of it in more detail."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from silt_jax import images
from silt_jax.images.tiles import Region
from silt_jax.images.validity import clear_invalid
from silt_jax.report import previews

MAX_SIZE = 2048  # Pixels along the longer side of a layer.
THUMBNAIL_SIZE = 192

Box = tuple[int, int, int, int]  # Left, top, right and bottom.

_MAX_LOSSLESS_PIXELS = 2**20


def clip_box(box: Box | None, shape: images.Shape) -> Region:
    """Returns the part of `box` inside an image, which has at least one pixel, or the whole image for None."""
    left, top, right, bottom = box or (0, 0, shape[1], shape[0])

    def clip_span(start: int, stop: int, length: int) -> slice:
        start = min(max(start, 0), length - 1)
        return slice(start, min(max(stop, start + 1), length))

    return clip_span(top, bottom, shape[0]), clip_span(left, right, shape[1])


def crop_raster(raster: images.Raster, region: Region) -> images.Raster:
    """Returns the 8-bit colors of `region`, with invalid pixels black."""
    valid = None if raster.valid is None else raster.valid[region]
    return images.Raster(clear_invalid(raster.rgb[region], valid), profile=raster.profile, cicp=raster.cicp)


def encode_view(
    image_shape: images.Shape,
    region: Region,
    rasters: dict[str, images.Raster],
    masks: Sequence[images.Mask],
    max_size: int = MAX_SIZE,
) -> dict[str, Any]:
    """Returns a view for the page, with each layer as a data URL.

    Args:
        image_shape: That of the full-size image.
        region: The part of it that the layers show.
        rasters: The color layers by name, at any one resolution.
        masks: The red and the green channel of the layer `masks`, at any resolution.
        max_size: Limits the layers' longer side.
    """
    rows, columns = region
    shape = images.limit_longest_side(next(iter(rasters.values())).bands.shape, max_size)
    is_exact = (
        shape == (rows.stop - rows.start, columns.stop - columns.start) and math.prod(shape) <= _MAX_LOSSLESS_PIXELS
    )
    layers = {name: _encode_layer(resize_raster(raster, shape), is_exact) for name, raster in rasters.items()}
    layers["masks"] = _encode_layer(images.Raster(previews.stack_masks(masks[0], masks[1], shape)), True)
    return {
        "width": image_shape[1],
        "height": image_shape[0],
        "box": [columns.start, rows.start, columns.stop, rows.stop],
        "isExact": is_exact,  # Whether the layers have every pixel, without loss.
        "layers": layers,
    }


def resize_raster(raster: images.Raster, shape: images.Shape) -> images.Raster:
    """Resizes a result of `crop_raster`."""
    pixels = np.ascontiguousarray(images.resize_image(raster.bands, shape))
    return images.Raster(pixels, profile=raster.profile, cicp=raster.cicp, jpeg_options={"quality": 90})


def _encode_layer(raster: images.Raster, is_lossless: bool) -> str:
    subtype = "png" if is_lossless else "jpeg"
    return previews.encode_data_url(images.encode_image(raster, f".{subtype}"), f"image/{subtype}")
