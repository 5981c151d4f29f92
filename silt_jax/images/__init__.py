"""Image decoding and encoding, file discovery, and pixel operations on the host."""

from silt_jax.images.pixels import (
    MID_GRAY,
    Mask,
    RgbImage,
    Shape,
    convert_to_gray,
    encode_mask,
    encode_soft_mask,
    format_size,
    is_shadow,
    limit_longest_side,
    resize_image,
    resize_to_match,
    split_rows,
    to_bytes,
)
from silt_jax.images.raster import Raster
from silt_jax.images.reading import PathLike, read_photo, read_raster
from silt_jax.images.writing import encode_image

__all__ = [
    "MID_GRAY",
    "Mask",
    "PathLike",
    "Raster",
    "RgbImage",
    "Shape",
    "convert_to_gray",
    "encode_image",
    "encode_mask",
    "encode_soft_mask",
    "format_size",
    "is_shadow",
    "limit_longest_side",
    "read_photo",
    "read_raster",
    "resize_image",
    "resize_to_match",
    "split_rows",
    "to_bytes",
]
