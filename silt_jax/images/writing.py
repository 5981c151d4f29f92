"""Encoding arrays and rasters as image files."""

import dataclasses
import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from silt_jax.images import metadata, nclx, png, tiff
from silt_jax.images.pixels import split_rows
from silt_jax.images.raster import Raster

# The writable formats, by Pillow's names, with their extensions. The first extension is the default.
EXTENSIONS = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "HEIF": (".heic", ".heif", ".hif"),
    "AVIF": (".avif",),
}
_DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "TIFF": {},  # Pillow cannot both compress it and write EXIF directories.
    "WEBP": {"lossless": True, "exact": True, "method": 0, "quality": 0},
    "HEIF": {"quality": 90},
    "AVIF": {"quality": 90},
}


def encode_image(image: np.ndarray | Raster, extension: str = ".png", *, software: str = "") -> bytes:
    """Encodes an 8-bit gray or RGB array, or as much of a raster as the format of `extension` can hold.

    `software` is recorded in the file verbatim and uncompressed.
    """
    raster = image if isinstance(image, Raster) else Raster(np.atleast_3d(image))
    format_name = next(name for name, extensions in EXTENSIONS.items() if extension.lower() in extensions)
    if format_name == "PNG":
        return png.encode_png(raster, _get_display_bands(raster), software)
    band_count = raster.color_bands.shape[-1] + (raster.alpha is not None)
    fits_pillow = raster.bands.dtype == np.uint8 and raster.bands.shape[-1] == band_count
    # Only Pillow writes EXIF directories into a TIFF.
    if format_name == "TIFF" and (tiff.needs_gdal(raster) or not (fits_pillow and raster.exif)):
        return tiff.encode_tiff(raster, software)
    file = io.BytesIO()
    bands = _get_display_bands(raster) if fits_pillow else raster.rgb
    Image.fromarray(bands).save(file, format_name, **_get_save_options(raster, format_name, software))
    data = file.getvalue()
    return nclx.set_avif_cicp(data, raster.cicp) if format_name == "AVIF" and raster.cicp else data


def _get_save_options(raster: Raster, format_name: str, software: str) -> dict[str, Any]:
    exif, xmp = metadata.update_exif(raster.exif), metadata.update_xmp(raster.xmp)
    options = _DEFAULT_OPTIONS[format_name] | {"icc_profile": raster.profile, "dpi": raster.dpi, "exif": exif}
    if format_name == "JPEG":
        options |= {"comment": software, "xmp": xmp} | raster.jpeg_options
    elif format_name == "TIFF":
        (tags := Image.Exif()).load(exif)
        tags.update({ExifTags.Base.XMLPacket: xmp} if xmp else {})
        options |= {"software": software, "exif": tags}
    else:
        options["xmp"] = metadata.add_software_to_xmp(xmp, software)
    if format_name == "HEIF" and raster.cicp:
        primaries, transfer = raster.cicp
        options |= {"color_primaries": primaries, "transfer_characteristics": transfer}
        options |= {"matrix_coefficients": 6, "full_range_flag": 1}  # BT.601, which is libheif's default.
    return {name: value for name, value in options.items() if value not in (None, b"", "")}


def _get_display_bands(raster: Raster) -> np.ndarray:
    """Returns the colors as uint8 or uint16, with an alpha band if `raster` has one or has invalid pixels."""
    source, color_count = raster.bands, raster.color_bands.shape[-1]
    is_integer = source.dtype in (np.uint8, np.uint16)
    if is_integer and raster.nodata is None and raster.stored_mask is None and raster.alpha in (None, color_count):
        bands = source[..., : color_count + (raster.alpha is not None)]
    else:
        indices = [*range(color_count), *([] if raster.alpha is None else [raster.alpha])]
        band_count = max(len(indices), color_count + (raster.valid is not None))
        dtype = source.dtype if is_integer else np.dtype(np.uint16)
        bands = np.full((*source.shape[:2], band_count), np.iinfo(dtype).max, dtype)
        for rows in split_rows(source.shape):
            values = source[rows][..., indices]
            if not is_integer:
                with np.errstate(over="ignore"):  # A float nodata value is often the most negative float.
                    values = np.rint(np.nan_to_num(values * np.float32(65535 / raster.white)).clip(0, 65535))
            bands[rows, :, : len(indices)] = values
        if raster.valid is not None:
            bands[..., -1] *= raster.valid
    return bands[..., 0] if bands.shape[-1] == 1 else bands


def expand_gray_to_rgb(raster: Raster) -> Raster:
    if raster.color_bands.shape[-1] == 3:
        return raster
    bands = raster.bands[..., [0, 0, *range(raster.bands.shape[-1])]]
    return dataclasses.replace(raster, bands=bands, alpha=raster.alpha and raster.alpha + 2)
