"""Decoding image files: the one reader for training, detection, removal and scoring."""

import contextlib
import functools
import io
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from silt_jax.errors import ErrorCollector, ImageTooLargeError, SiltError
from silt_jax.host.progress import log_warning
from silt_jax.images import geo, nclx, png, profiles, tiff
from silt_jax.images.pixels import RgbImage, Shape, split_rows
from silt_jax.images.raster import Raster, apply_orientation
from silt_jax.images.validity import ValidityMask

PathLike = str | os.PathLike[str]

MAX_PIXELS = 500_000_000
MAX_BYTES = 8 * 2**30  # Once decoded, with every band.
# Camera raw files are TIFFs in which only a preview can be read.
_RAW_EXTENSIONS = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")

pillow_heif.register_heif_opener()
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "BMP", "GIF", "PPM", "JPEG2000")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class _PillowLimits:
    """Raises Pillow's global limits while any thread reads. They reject 200-megapixel images and large metadata."""

    def __init__(self) -> None:
        self._lock, self._reader_count = threading.Lock(), 0
        self._inactive_limits: list[Any] = [None, 2**28, 2**29]

    def _update_reader_count(self, change: int) -> None:
        with self._lock:
            self._reader_count += change
            if self._reader_count == max(change, 0):
                active = [Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY]
                Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY = (
                    self._inactive_limits
                )
                self._inactive_limits = active

    def __enter__(self) -> None:
        self._update_reader_count(1)

    def __exit__(self, *_: object) -> None:
        self._update_reader_count(-1)


_raised_limits = _PillowLimits()


@contextlib.contextmanager
def _open_image(
    path: PathLike, data: bytes | None = None
) -> Iterator[tuple[Image.Image | tifffile.TiffFile, IO[bytes]]]:
    """Reads the header, and converts any error in the block to a `SiltError` that names `path`."""
    try:
        if Path(path).suffix.lower() in _RAW_EXTENSIONS:
            raise Image.UnidentifiedImageError
        with _raised_limits, Path(path).open("rb") if data is None else io.BytesIO(data) as file:
            is_tiff = file.read(4) in _TIFF_SIGNATURES
            file.seek(0)
            with tifffile.TiffFile(file) if is_tiff else Image.open(file, formats=_FORMATS) as image:
                height, width = _get_stored_shape(image)
                if height * width > MAX_PIXELS:
                    raise ImageTooLargeError(
                        f"{path}: has more than {MAX_PIXELS // 10**6} megapixels. Split it or scale it down."
                    )
                if isinstance(image, tifffile.TiffFile) and image.pages.first.nbytes > MAX_BYTES:
                    raise ImageTooLargeError(
                        f"{path}: has more than {MAX_BYTES >> 30} GiB of pixels. Export fewer bands."
                    )
                yield image, file
    except SiltError:
        raise
    except Image.UnidentifiedImageError:
        raise SiltError(f"{path}: is not an image of a supported kind. Export it as JPEG, PNG or TIFF.") from None
    except MemoryError:
        raise SiltError(f"{path}: there is not enough memory to read it. Split it or scale it down.") from None
    except Exception as error:  # Decoders raise errors of every kind on damaged files.
        cause = error.__cause__ or error  # rasterio's own message only refers to GDAL's.
        raise SiltError(f"{path}: cannot be read ({cause}). Restore the file, export it again or remove it.") from None


def _get_stored_shape(image: Image.Image | tifffile.TiffFile) -> Shape:
    if isinstance(image, Image.Image):
        return image.height, image.width
    return image.pages.first.imagelength, image.pages.first.imagewidth


def _get_orientation(image: Image.Image) -> int:
    with contextlib.suppress(Exception):  # Viewers ignore malformed EXIF.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    return 1


def _may_have_georeference(image: Image.Image, path: Path) -> bool:
    return image.format == "JPEG2000" or (image.format in geo.DRIVERS and bool(geo.find_sidecars(path)))


class Header(NamedTuple):
    shape: Shape  # As stored.
    orientation: int
    format: str
    georeferenced: bool  # Whether it is a GeoTIFF, or a TIFF with sidecars.
    may_have_invalid_pixels: bool = False
    sidecar_georeference: geo.Georeference | None = None  # Of other formats. Their outputs keep it in sidecars.

    @property
    def upright_shape(self) -> Shape:
        return self.shape[::-1] if 5 <= self.orientation <= 8 else self.shape


def read_header(path: PathLike) -> Header:
    with _open_image(path) as (image, file):
        shape = _get_stored_shape(image)
        if not isinstance(image, Image.Image):
            page, georeferenced = image.pages.first, tiff.is_georeferenced(image, Path(path))
            is_float = page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP
            masked = georeferenced or is_float or any(page.extrasamples) or tiff.has_mask_page(image)
            return Header(shape, tiff.get_orientation(image), "TIFF", georeferenced, masked)
        header = Header(shape, _get_orientation(image), image.format or "", False, image.has_transparency_data)
        if not _may_have_georeference(image, Path(path)):
            return header
        with geo.open_dataset(file, Path(path), header.format) as dataset:
            georeference = geo.read_georeference(dataset, Path(path))
            masked = header.may_have_invalid_pixels or geo.has_mask_band(dataset) or dataset.nodata is not None
        return header._replace(
            may_have_invalid_pixels=masked, sidecar_georeference=georeference if georeference.has_coordinates else None
        )


def read_headers(image_paths: dict[str, Path], errors: ErrorCollector) -> dict[str, Header]:
    """Returns the header of each image that can be opened, and adds the others to `errors`."""
    headers = {}
    for identity, path in image_paths.items():
        with errors.catch_errors():
            headers[identity] = read_header(path)
    return headers


def convert_pillow_image(image: Image.Image, *, bands: np.ndarray | None = None) -> Raster:
    image.load()
    profile, has_alpha = image.info.get("icc_profile"), image.has_transparency_data
    if bands is None and image.mode.startswith(("I", "F")):  # Pillow's `convert` would clip these.
        bands = np.asarray(image, np.float32 if image.mode == "F" else np.uint16)[..., None]
    elif bands is None:
        mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * has_alpha
        converted = profiles.convert_to_rgb(image, profile) if image.mode == "CMYK" else image
        bands = np.empty((image.height, image.width, len(mode)), np.uint8)
        for rows in split_rows(bands.shape):  # Converting the whole image would make two more copies.
            bands[rows] = np.atleast_3d(
                np.asarray(converted.crop((0, rows.start, image.width, rows.stop)).convert(mode))
            )
    orientation, dpi = _get_orientation(image), image.info.get("dpi")
    return Raster(
        apply_orientation(bands, orientation),
        alpha=bands.shape[-1] - 1 if bands.shape[-1] in (2, 4) else None,
        format=image.format or "PNG",
        orientation=orientation,
        profile=profile,
        exif=image.info.get("exif"),
        xmp=image.info.get("xmp"),
        dpi=dpi if dpi and min(dpi) > 1 else None,
    )


@functools.lru_cache(maxsize=100_000)
def _warn_about_pages(path: str, count: int) -> None:
    log_warning(f"{path}: has {count} pages or frames, and only the first is used.")


def _get_jpeg_options(image: JpegImagePlugin.JpegImageFile, file_size: int) -> dict[str, Any]:
    """Returns the options with which Pillow compresses an image as `image` was compressed."""
    return {
        "quality": None,  # It would scale the tables.
        "qtables": [table for _, table in sorted(image.quantization.items())],
        "subsampling": max(0, JpegImagePlugin.get_sampling(image)),  # 4:4:4 for a layout that Pillow cannot write.
        # Optimized Huffman tables matter at low bit rates, and Pillow fails to write them above 2 bytes a pixel.
        "optimize": file_size < image.width * image.height / 2,
    }


def _decode_with_pillow(image: Image.Image, file: IO[bytes], path: Path) -> Raster:
    bands = None
    if isinstance(image, PngImagePlugin.PngImageFile) and str(image.tile[0].args).endswith(";16B"):
        file.seek(0)
        bands = np.atleast_3d(imagecodecs.png_decode(file.read()))  # Pillow would keep 8 bits.
    raster = convert_pillow_image(image, bands=bands)
    raster.cicp = nclx.read_cicp(file, raster.format, image.info)
    if isinstance(image, PngImagePlugin.PngImageFile):
        png.read_metadata(raster, file, image.info)
    elif isinstance(image, JpegImagePlugin.JpegImageFile):
        raster.jpeg_options = _get_jpeg_options(image, file.seek(0, os.SEEK_END))
    if _may_have_georeference(image, path):
        with geo.open_dataset(file, path, raster.format) as dataset:
            if (mask := geo.read_mask(dataset, include_nodata=True)) is not None:
                raster.stored_mask = apply_orientation(mask, raster.orientation)
    return raster


def decode_raster(path: PathLike, data: bytes | None = None) -> tuple[Raster, list[int]]:
    """Returns the stored values of the file `path`, or of its contents `data`, and its palette if it has one."""
    with _open_image(path, data) as (image, file):
        if isinstance(image, Image.Image):
            page_count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO's others are previews.
            raster, palette = _decode_with_pillow(image, file, Path(path)), image.getpalette() or []
        else:
            raster, page_count, palette = tiff.read_tiff(image, file, Path(path)), tiff.count_pages(image), []
    if page_count > 1:
        _warn_about_pages(str(path), page_count)
    return raster, palette


def convert_to_color_raster(raster: Raster, name: object) -> Raster:
    """Sets the white level of `raster`, and applies a gray profile. `name` identifies it in errors."""
    try:
        raster.white = raster.infer_white_level()
    except ValueError as error:
        raise SiltError(f"{name}: {error}. Export it with 8 or 16 bits.") from None
    color_space, colors = profiles.get_color_space(raster.profile), raster.color_bands
    if color_space == b"GRAY" and colors.shape[-1] == 1 and raster.profile:
        valid = True if raster.valid is None else raster.valid[..., None]
        np.copyto(colors, profiles.convert_gray_to_srgb(colors, raster.white, raster.profile), where=valid)
        raster.png_chunks = tuple(chunk for chunk in raster.png_chunks if chunk[0] not in png.COLOR_CHUNKS)
    raster.profile = raster.profile if color_space == b"RGB" and colors.shape[-1] == 3 else None
    return raster


def read_raster(path: PathLike) -> Raster:
    return convert_to_color_raster(decode_raster(path)[0], path)


def read_validity_mask(path: PathLike) -> ValidityMask:
    """Decodes the image only if its header allows invalid pixels."""
    return decode_raster(path)[0].valid if read_header(path).may_have_invalid_pixels else None


def read_photo(path: PathLike) -> RgbImage:
    """Returns the stored colors as upright 8-bit RGB, without alpha."""
    return read_raster(path).rgb
