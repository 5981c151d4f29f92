"""EXIF and XMP for an edited image: the orientation is updated, and previews of the unedited pixels are erased.

Both are edited in place. Serializing EXIF again would break the offsets in maker notes, and fail on a mistyped tag.
"""

import contextlib
import re
import struct

from PIL import ExifTags

EXIF_PREFIX = b"Exif\0\0"
_SHORT = 3  # A TIFF field type.
# The offset tag and the length tag of a JPEG thumbnail, and of an uncompressed one.
_THUMBNAIL_TAGS = (
    (ExifTags.Base.JpegIFOffset, ExifTags.Base.JpegIFByteCount),
    (ExifTags.Base.StripOffsets, ExifTags.Base.StripByteCounts),
)
_JPEG_START = re.compile(rb"\xff\xd8\xff[\xc0\xc4\xdb\xe0\xe1\xee\xfe]")
# Previews, and references to what follows the input's pixels: extended XMP, a gain map or a video.
_STALE_XMP_PROPERTIES = (
    rb"(?:x[am]p:Thumbnails|GImage:\w+|xmpNote:HasExtendedXMP|G?Container:Directory|hdrgm:\w+"
    rb"|G?Camera:(?:MotionPhoto|MicroVideo)\w*)"
)
_STALE_XMP = re.compile(
    rb"""\s%s\s*=\s*(?:"[^"]*"|'[^']*')|<(%s)(?:\s[^<>]*?)?(?:/>|>.*?</\1\s*>)""" % ((_STALE_XMP_PROPERTIES,) * 2),
    re.DOTALL,
)
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation\s*(?:=\s*["']|>\s*))\d""")


def update_exif(exif: bytes | None) -> bytes:
    """Returns `exif` with orientation 1, and without its thumbnail or the JPEG previews in its maker notes."""
    if not exif:
        return b""
    block = bytearray(exif.removeprefix(EXIF_PREFIX))
    byte_order = "<" if block.startswith(b"II") else ">"

    def unpack_fields(layout: str, offset: int) -> tuple[int, ...]:
        return struct.unpack_from(byte_order + layout, block, offset)

    def read_directory(offset: int) -> tuple[dict[int, int], int]:
        """Returns the offset of each tag's entry, and that of the link to the next directory."""
        link = offset + 2 + 12 * unpack_fields("H", offset)[0]
        entry_offsets = range(offset + 2, min(link, len(block) - 11), 12)
        return {unpack_fields("H", entry)[0]: entry for entry in entry_offsets}, link

    def read_integers(entry: int) -> tuple[int, ...]:
        field_type, count, offset = unpack_fields("HII", entry + 2)
        layout = f"{count}{'H' if field_type == _SHORT else 'I'}"
        return unpack_fields(layout, entry + 8 if struct.calcsize(layout) <= 4 else offset)

    def erase_bytes(start: int, stop: int) -> None:
        block[start:stop] = bytes(max(0, min(stop, len(block)) - start))

    with contextlib.suppress(struct.error):  # A truncated block is updated as far as it goes.
        entries, link = read_directory(unpack_fields("I", 4)[0])
        if ExifTags.Base.Orientation in entries:
            struct.pack_into(byte_order + "HIHH", block, entries[ExifTags.Base.Orientation] + 2, _SHORT, 1, 1, 0)
        (thumbnail_directory,) = unpack_fields("I", link)
        erase_bytes(link, link + 4)
        entries = read_directory(thumbnail_directory)[0] if thumbnail_directory else {}
        for tags in _THUMBNAIL_TAGS:
            if entries.keys() >= set(tags):
                for start, length in zip(*(read_integers(entries[tag]) for tag in tags), strict=False):
                    if start > link:  # Editors that drop the thumbnail may leave its offset as 0.
                        erase_bytes(start, start + length)
    for match in _JPEG_START.finditer(bytes(block)):
        if (scan := block.find(b"\xff\xda", match.end())) > 0 and (end := block.find(b"\xff\xd9", scan)) > 0:
            erase_bytes(match.start(), end + 2)
    return EXIF_PREFIX + block


def update_xmp(xmp: bytes | None, *, orientation: int = 1) -> bytes:
    """Returns `xmp` with `orientation`, and without the properties that describe the input file's other contents."""
    return _XMP_ORIENTATION.sub(rb"\g<1>%d" % orientation, _STALE_XMP.sub(b"", xmp or b""))


def add_software_to_xmp(xmp: bytes, software: str) -> bytes:
    """Records `software` in an XML comment, which leaves every property of `xmp` unchanged."""
    if not software:
        return xmp
    packet = re.sub(rb"<!--Software: [^<>]*-->", b"", xmp.rstrip(b"\0")) or b'<x:xmpmeta xmlns:x="adobe:ns:meta/"/>'
    body, marker, trailer = packet.partition(b"<?xpacket end")
    return body + f"<!--Software: {software}-->".encode() + marker + trailer
