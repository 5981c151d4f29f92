"""The nclx color box of HEIF and AVIF (ISO/IEC 14496-12, ColourInformationBox), which Pillow's AVIF plugin omits."""

import struct
from typing import IO, Any

_BOX_START = b"\0\0\0\x13colrnclx"  # Its size, 19 bytes, its type and its color type.
_SEARCH_SIZE = 2**20  # Bytes. An AVIF's metadata precedes its pixels.
_UNSPECIFIED = 2
_SRGB = 1, 13  # Color primaries and transfer characteristics, from ITU-T H.273.


def read_cicp(file: IO[bytes], format_name: str, info: dict[Any, Any]) -> tuple[int, int] | None:
    """Returns the color primaries and transfer characteristics, unless they are sRGB's or a profile overrides them."""
    values: tuple[int, ...] = _SRGB
    if profile := info.get("nclx_profile"):
        values = profile["color_primaries"], profile["transfer_characteristics"]
    elif format_name == "AVIF":
        file.seek(0)
        if box := file.read(_SEARCH_SIZE).partition(_BOX_START)[2]:
            values = struct.unpack_from(">HH", box)
    primaries, transfer = (
        int(value) if 0 < value < 256 and value != _UNSPECIFIED else default
        for value, default in zip(values, _SRGB, strict=True)
    )
    return None if (primaries, transfer) == _SRGB or info.get("icc_profile") else (primaries, transfer)


def set_avif_cicp(avif: bytes, cicp: tuple[int, int]) -> bytes:
    """Rewrites the box that libavif always writes. It takes precedence over the AV1 sequence header."""
    start = avif.index(_BOX_START) + len(_BOX_START)
    return avif[:start] + struct.pack(">HH", *cicp) + avif[start + 4 :]
