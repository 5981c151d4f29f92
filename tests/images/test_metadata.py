import io
import struct
import zlib
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from helpers import save_image
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin
from raster_files import IMAGE

from silt_jax import images, scenes

XMP = b"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description xmlns:xmp="xmp" xmlns:tiff="tiff"
 xmlns:GCamera="camera" xmp:Label="\xc3\xa9t\xc3\xa9" GCamera:MotionPhoto="1" tiff:Orientation="%d">
<xmp:Thumbnails><rdf:Alt><rdf:li>PREVIEW</rdf:li></rdf:Alt></xmp:Thumbnails><xmp:Rating>4</xmp:Rating>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


def transcode_file(path, extension):
    return images.encode_image(images.read_raster(path), extension, software="a stamp")


def build_png_options(*chunks):
    info = PngImagePlugin.PngInfo()
    for chunk in chunks:
        info.add(*chunk)
    return {"pnginfo": info}


@pytest.mark.parametrize("extension", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"])
@pytest.mark.parametrize("keeps_format", [True, False])
def test_xmp_is_kept_without_its_orientation_or_previews(extension, keeps_format, tmp_path):
    xmp = XMP % (1 if extension == ".tif" else 6)
    options = {
        ".png": build_png_options((b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp)),
        ".tif": {"tiffinfo": {700: xmp, 271: "A make"} if keeps_format else {700: xmp}},
    }.get(extension, {"xmp": xmp})
    path = save_image(tmp_path / f"a{extension}", IMAGE, **options)
    data = transcode_file(path, extension if keeps_format else ".png" if extension != ".tif" else ".tif")
    with Image.open(io.BytesIO(data)) as output, Image.open(path) as source:
        description = ElementTree.fromstring(output.info["xmp"])[0][0]
        assert ImageOps.exif_transpose(output).size == ImageOps.exif_transpose(source).size
    assert description.get("{xmp}Label") == "été" and [child.text for child in description] == ["4"]
    assert b"a stamp" in data and b"MotionPhoto" not in data


def test_png_color_and_text_chunks_are_kept_wherever_they_are(tmp_path):
    chunks = [
        (b"gAMA", struct.pack(">I", 100_000)),
        (b"cHRM", struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)),
        (b"cICP", bytes([9, 16, 0, 1])),
        (b"tEXt", b"Software\0An editor"),
        (b"zTXt", b"Comment\0\0" + zlib.compress(b"compressed")),
    ]
    path = save_image(tmp_path / "a.png", IMAGE[..., 0], **build_png_options(*chunks))
    after_pixels = b"iTXt" + "Title\0\0\0ja\0題\0影".encode()
    chunk = struct.pack(">I", len(after_pixels) - 4) + after_pixels + struct.pack(">I", zlib.crc32(after_pixels))
    path.write_bytes(path.read_bytes()[:-12] + chunk + path.read_bytes()[-12:])
    data = transcode_file(path, ".png")
    assert all(data.count(b"".join(chunk)) == 1 for chunk in chunks)
    assert Image.open(io.BytesIO(data)).text == {"Software": "An editor", "Comment": "compressed", "Title": "影"}


@pytest.mark.parametrize("extension", [".heic", ".avif"])
def test_nclx_becomes_cicp_or_stays_nclx(extension, tmp_path):
    path = tmp_path / f"a{extension}"  # In ITU-T H.273, 12 is Display P3 and 18 is hybrid log-gamma.
    if extension == ".avif":
        path.write_bytes(imagecodecs.avif_encode(IMAGE, 90, primaries=12, transfer=18, speed=10))
    else:
        options = {"matrix_coefficients": 1, "full_range_flag": 0, "quality": 90}
        pillow_heif.from_pillow(Image.fromarray(IMAGE)).save(
            path, color_primaries=12, transfer_characteristics=18, **options
        )
    assert b"cICP\x0c\x12\0\1" in transcode_file(path, ".png")
    data = transcode_file(path, extension)
    assert b"nclx\0\x0c\0\x12" in data
    assert np.abs(np.asarray(Image.open(io.BytesIO(data)), int) - IMAGE).mean() < 3
    assert b"cICP" not in transcode_file(save_image(path, IMAGE), ".png")


@pytest.mark.parametrize(("byte_order", "tags"), [("<", (513, 514)), (">", (273, 279))])
@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "imagemagick.png"])
def test_exif_thumbnail_and_maker_note_preview_are_erased(byte_order, tags, name, tmp_path):
    Image.fromarray(IMAGE).save(preview := io.BytesIO(), "JPEG")
    exif = b"".join(
        [
            b"II*\0" if byte_order == "<" else b"MM\0*",
            struct.pack(byte_order + "I H HHIHH HHII I", 8, 2, 274, 3, 1, 6, 0, 315, 2, 7, 77, 38),
            struct.pack(byte_order + "H HHII HHII I", 2, tags[0], 4, 1, 68, tags[1], 4, 1, 9, 0),
            b"THUMBNAIL" + b"Author\0" + preview.getvalue() + b"LAST",
        ]
    )
    text = f"Raw profile type exif\0\nexif\n{len(exif)}\n{exif.hex()}".encode()
    options = build_png_options((b"tEXt", text)) if name.endswith("png") else {"exif": b"Exif\0\0" + exif}
    path = save_image(tmp_path / name, IMAGE, **options)
    data = transcode_file(path, path.suffix)
    assert b"THUMBNAIL" not in data and b"Raw profile" not in data
    assert b"Author\0" + bytes(len(preview.getvalue())) + b"LAST" in data
    with Image.open(io.BytesIO(data)) as output:
        assert (output.size, dict(output.getexif())) == ((48, 64), {274: 1, 315: "Author"})


@pytest.mark.parametrize(
    "options",
    [{"quality": 30, "optimize": True}, {"quality": 75, "subsampling": 1}, {"quality": 100, "subsampling": 0}],
)
def test_jpeg_keeps_its_tables_subsampling_and_size(options, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    path = save_image(tmp_path / "a.jpg", noise if options["quality"] == 100 else scenes.generate(0).photo, **options)
    data = transcode_file(path, ".jpg")
    with Image.open(io.BytesIO(data)) as output, Image.open(path) as source:
        assert output.quantization == source.quantization
        assert JpegImagePlugin.get_sampling(output) == JpegImagePlugin.get_sampling(source)
    assert len(data) < 1.05 * path.stat().st_size
