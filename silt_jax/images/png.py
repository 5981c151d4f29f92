"""PNG's ancillary chunks (PNG specification, third edition, section 11.3), which Pillow reads only in part."""

import contextlib
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

import imagecodecs
import numpy as np

from silt_jax.images import metadata
from silt_jax.images.raster import Raster

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_XMP_KEYWORD = "XML:com.adobe.xmp"
# Text that `Raster.exif` and `Raster.xmp` replace, or that may hold the input's orientation or thumbnail.
_SKIPPED_TEXT = (
    _XMP_KEYWORD.encode(),
    *(b"Raw profile type " + name for name in (b"exif", b"APP1", b"xmp", b"8bim")),
    b"exif\0",
    b"exif:Orientation\0",
    b"exif:thumbnail:",
    b"Software\0silt_jax ",
)
# In a mask, it distinguishes opaque black, which is lit, from black paint on a transparent layer, which is shadow.
_VALIDITY_CHUNK = b"tEXt", b"Alpha\0validity mask"
_HEADER_SIZE = 33  # Bytes. The header ends with the first chunk.
_METERS_PER_INCH = 0.0254


def read_chunks(file: IO[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Yields the type and data of each color chunk and text chunk."""
    file.seek(len(SIGNATURE))
    while len(header := file.read(8)) == 8 and header[4:] != b"IEND":
        length, chunk_type = struct.unpack(">I4s", header)
        end = file.tell() + length + 4
        if chunk_type in COLOR_CHUNKS + _TEXT_CHUNKS and not (data := file.read(length)).startswith(_SKIPPED_TEXT):
            yield chunk_type, data
        file.seek(end)


def _decode_raw_profile(info: dict[Any, Any], name: str) -> bytes | None:
    """ImageMagick and GIMP store a profile as text: three lines of header, then hexadecimal digits."""
    with contextlib.suppress(KeyError, ValueError):
        return bytes.fromhex("".join(info[f"Raw profile type {name}"].split("\n")[3:]))
    return None


def read_metadata(raster: Raster, file: IO[bytes], info: dict[Any, Any]) -> None:
    """Adds the metadata of the PNG `file` to `raster`. `info` is Pillow's."""
    chunks = list(read_chunks(file))
    raster.png_chunks = tuple(chunk for chunk in chunks if chunk != _VALIDITY_CHUNK)
    raster.exif = raster.exif or _decode_raw_profile(info, "exif") or _decode_raw_profile(info, "APP1")
    raster.xmp = raster.xmp or info.get(_XMP_KEYWORD, "").encode("latin-1") or _decode_raw_profile(info, "xmp")
    if _VALIDITY_CHUNK in chunks and raster.alpha == 1:
        raster.bands, raster.stored_mask, raster.alpha = raster.color_bands, raster.bands[..., 1] > 0, None


def encode_png(raster: Raster, bands: np.ndarray, software: str) -> bytes:
    """Encodes the 8-bit or 16-bit `bands` with the metadata of `raster`."""
    fast_options = {"level": 1, "strategy": imagecodecs.PNG.STRATEGY.RLE, "filter": imagecodecs.PNG.FILTER.SUB}
    encoded = memoryview(imagecodecs.png_encode(np.ascontiguousarray(bands), **fast_options))
    pixels_per_meter = [min(round(dpi / _METERS_PER_INCH), 2**31 - 1) for dpi in raster.dpi or ()]
    xmp = metadata.update_xmp(raster.xmp)
    chunks = [
        (b"iCCP", raster.profile and b"ICC\0\0" + zlib.compress(raster.profile)),
        (b"cICP", raster.cicp and bytes([*raster.cicp, 0, 1])),  # PNG is RGB, with the full range.
        (b"pHYs", raster.dpi and struct.pack(">IIB", *pixels_per_meter, 1)),
        (b"eXIf", metadata.update_exif(raster.exif).removeprefix(metadata.EXIF_PREFIX)),
        (b"tEXt", software and b"Software\0" + software.encode()),
        (b"iTXt", xmp and _XMP_KEYWORD.encode() + bytes(5) + xmp.rstrip(b"\0")),
        *[_VALIDITY_CHUNK] * (raster.alpha is None and bands.shape[2:] == (2,)),
        *raster.png_chunks,
    ]
    encoded_chunks = (
        struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))
        for chunk_type, data in chunks
        if data
    )
    return b"".join([encoded[:_HEADER_SIZE], *encoded_chunks, encoded[_HEADER_SIZE:]])
