"""TIFF files. tifffile handles the baseline tags, and `geo` all that GIS programs add."""

import contextlib
import io
from pathlib import Path
from typing import IO, Any

import numpy as np
import tifffile
from PIL import ExifTags, Image

from silt_jax.images import geo, metadata, profiles
from silt_jax.images.raster import Raster, apply_orientation, invert_orientation

_GIS_TAGS = {
    "ModelPixelScaleTag",
    "ModelTiepointTag",
    "ModelTransformationTag",
    "GeoKeyDirectoryTag",
    "RPCCoefficientTag",
    "GDAL_METADATA",
    "GDAL_NODATA",
}
# The tags of the main EXIF directory that describe the image, not its encoding.
_TEXT_TAGS = (270, 271, 272, 306, 315, 33432)
_EXIF_DIRECTORIES = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo)
_PHOTOMETRIC = tifffile.PHOTOMETRIC
_CONVERTED_COLORS = (_PHOTOMETRIC.MINISWHITE, _PHOTOMETRIC.PALETTE, _PHOTOMETRIC.SEPARATED)


def is_georeferenced(tiff: tifffile.TiffFile, path: Path) -> bool:
    """Returns whether the file has tags or sidecars that only a GeoTIFF output can keep."""
    return any(tag.name in _GIS_TAGS for tag in tiff.pages.first.tags) or bool(geo.find_sidecars(path))


def has_mask_page(tiff: tifffile.TiffFile) -> bool:
    return any(page.aspage().is_mask for page in tiff.pages)


def count_pages(tiff: tifffile.TiffFile) -> int:
    """Excludes overviews and masks."""
    return sum(not (page.aspage().is_reduced or page.aspage().is_mask) for page in tiff.pages)


def get_orientation(tiff: tifffile.TiffFile) -> int:
    return int(tiff.pages.first.tags.valueof(ExifTags.Base.Orientation, 1))


def read_tiff(tiff: tifffile.TiffFile, file: IO[bytes], path: Path) -> Raster:
    page: Any = tiff.pages.first
    is_jpeg = page.compression == tifffile.COMPRESSION.JPEG
    is_direct_color = page.photometric in (_PHOTOMETRIC.MINISBLACK, _PHOTOMETRIC.RGB) or is_jpeg
    if not (is_direct_color or page.photometric in _CONVERTED_COLORS):
        raise ValueError(f"its colors are {getattr(page.photometric, 'name', page.photometric)}, not gray, RGB or CMYK")
    if page.sampleformat in (tifffile.SAMPLEFORMAT.COMPLEXINT, tifffile.SAMPLEFORMAT.COMPLEXIEEEFP):
        raise ValueError("its samples are complex numbers")

    samples = georeference = nodata = mask = None
    is_planar_jpeg = is_jpeg and page.planarconfig == tifffile.PLANARCONFIG.SEPARATE  # tifffile cannot decode it.
    if (georeferenced := is_georeferenced(tiff, path)) or has_mask_page(tiff) or is_planar_jpeg:
        with geo.open_dataset(file, path, "TIFF") as dataset:
            # GDAL converts CMYK without its profile, and upsamples chroma unlike the decoder of every other JPEG.
            if page.photometric not in (_PHOTOMETRIC.SEPARATED, _PHOTOMETRIC.YCBCR) or is_planar_jpeg:
                samples = geo.read_bands(dataset)
            georeference = geo.read_georeference(dataset, path) if georeferenced else None
            # A nodata value describes stored samples, so it becomes a mask if they are converted.
            nodata = dataset.nodata if is_direct_color and page.bitspersample >= 8 else None
            mask = geo.read_mask(dataset, include_nodata=nodata is None)
    if samples is None:
        samples = page.asarray(squeeze=False)[:, 0]  # Separate bands, rows, columns, interleaved bands.
        samples = np.moveaxis(samples, 0, 2).reshape(*samples.shape[1:3], -1)

    bands = _convert_colors(samples, page)
    if georeference and bands.shape != samples.shape:
        georeference = georeference.drop_band_metadata()
    first_extra = bands.shape[-1] - len(page.extrasamples)
    orientation, dpi = get_orientation(tiff), page.get_resolution(tifffile.RESUNIT.INCH)
    xmp = page.tags.valueof(ExifTags.Base.XMLPacket)
    return Raster(
        apply_orientation(bands, orientation),
        alpha=next((first_extra + index for index, is_alpha in enumerate(page.extrasamples) if is_alpha), None),
        nodata=nodata,
        stored_mask=None if mask is None else apply_orientation(mask, orientation),
        format="TIFF",
        orientation=orientation,
        profile=page.iccprofile,
        exif=_read_exif(file),
        xmp=xmp.encode() if isinstance(xmp, str) else xmp if isinstance(xmp, bytes) else None,
        dpi=dpi if page.resolutionunit != tifffile.RESUNIT.NONE and min(dpi) > 1 else None,
        georeference=georeference,
    )


def _convert_colors(samples: np.ndarray, page: Any) -> np.ndarray:
    """Returns gray or RGB bands of at least 8 bits, followed by the extra samples."""
    max_value, color_count = 2**page.bitspersample - 1, page.samplesperpixel - len(page.extrasamples)
    if page.bitspersample < 8 and page.photometric != _PHOTOMETRIC.PALETTE:
        samples, max_value = samples * np.uint8(255 // max_value), 255
    colors, extras = samples[..., :color_count], samples[..., color_count:]
    shift = max(0, page.bitspersample - 8)
    if page.photometric == _PHOTOMETRIC.MINISWHITE:
        colors = max_value - colors
    elif page.photometric == _PHOTOMETRIC.PALETTE:
        palette = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        colors, extras = palette[colors[..., 0].astype(np.uint16)], (extras >> shift).astype(np.uint8)
    elif page.photometric == _PHOTOMETRIC.SEPARATED:
        cmyk = Image.frombytes("CMYK", colors.shape[1::-1], (colors[..., :4] >> shift).astype(np.uint8).tobytes())
        colors, extras = np.asarray(profiles.convert_to_rgb(cmyk, page.iccprofile)), (extras >> shift).astype(np.uint8)
    else:
        return samples
    return np.dstack([colors, extras])


def _read_exif(file: IO[bytes]) -> bytes | None:
    """Extracts the EXIF tags, which a TIFF mixes with its structural tags."""
    with contextlib.suppress(Exception):  # A malformed tag does not make the pixels unreadable.
        all_tags, exif = Image.Exif(), Image.Exif()
        file.seek(0)
        all_tags.load_from_fp(file)
        exif.update({code: all_tags[code] for code in _TEXT_TAGS if code in all_tags})
        exif.update({code: all_tags.get_ifd(code) for code in _EXIF_DIRECTORIES if code in all_tags})
        return exif.tobytes() if exif else None
    return None


def needs_gdal(raster: Raster) -> bool:
    return raster.georeference is not None or raster.nodata is not None or raster.stored_mask is not None


def encode_tiff(raster: Raster, software: str) -> bytes:
    """Keeps the stored orientation, to which a georeference refers."""
    bands, file = invert_orientation(raster.bands, raster.orientation), io.BytesIO()
    color_count, exif = raster.color_bands.shape[-1], Image.Exif()
    exif.load(raster.exif or b"")
    tags: list[Any] = [
        (code, "s", 0, exif[code].encode(), True) for code in _TEXT_TAGS[1:] if isinstance(exif.get(code), str)
    ]
    if xmp := metadata.update_xmp(raster.xmp, orientation=raster.orientation):
        tags.append((ExifTags.Base.XMLPacket, "B", len(xmp), xmp, True))
    tifffile.imwrite(
        file,
        bands[..., 0] if bands.shape[-1] == 1 else bands,
        photometric="rgb" if color_count == 3 else "minisblack",
        planarconfig="contig" if bands.shape[-1] > 1 else None,
        extrasamples=[
            "unassalpha" if index == raster.alpha else "unspecified" for index in range(color_count, bands.shape[-1])
        ],
        compression="zlib",
        compressionargs={"level": 1},
        predictor=True,
        tile=(256, 256),
        bigtiff=bands.nbytes > 2**32 - 2**27,
        resolution=raster.dpi,
        resolutionunit="inch" if raster.dpi else None,
        iccprofile=raster.profile,
        software=software,
        metadata=None,
        extratags=[*tags, (ExifTags.Base.Orientation, "H", 1, raster.orientation, True)],
    )
    return geo.convert_to_geotiff(file, raster) if needs_gdal(raster) else file.getvalue()
