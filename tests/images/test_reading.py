import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import save_image
from PIL import Image, ImageOps, PngImagePlugin

from silt_jax import SiltError, images, scenes

SCENE = scenes.generate(0)
IMAGE, MASK = SCENE.photo, SCENE.mask
GRAY = images.convert_to_gray(IMAGE)


def create_rotated_image():
    image = Image.fromarray(np.rot90(IMAGE))
    image.getexif()[0x0112] = 6
    return image


IMAGE_FILES = {
    "rotated.JPG": (create_rotated_image(), {"exif": create_rotated_image().getexif(), "quality": 98}),
    "rotated.tiff": (create_rotated_image(), {"exif": create_rotated_image().getexif()}),
    "rgba.png": (np.dstack([IMAGE, MASK]), {}),
    "cmyk.jpg": (Image.fromarray(IMAGE).convert("CMYK"), {"quality": 98}),
    "a b é.webp": (IMAGE, {"lossless": True}),
    "phone.heic": (IMAGE, {"quality": 95}),
    "gray.png": (GRAY, {}),
    "gray16.png": (GRAY.astype(np.uint16) * 257, {}),
    "gray16.tif": (GRAY.astype(np.uint16) * 257, {}),
}


@pytest.mark.parametrize("name", IMAGE_FILES)
def test_each_format_decodes_to_upright_rgb(name, tmp_path):
    pixels, options = IMAGE_FILES[name]
    actual = images.read_photo(save_image(tmp_path / name, pixels, **options))
    expected = np.dstack([GRAY] * 3) if "gray" in name else IMAGE
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() <= (2 if "quality" in options else 0)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("extension", ["png", "tif"])
def test_exif_orientation_matches_pillow(orientation, extension, tmp_path):
    image = Image.fromarray(IMAGE)
    image.getexif()[0x0112] = orientation
    path = save_image(tmp_path / f"a.{extension}", IMAGE, exif=image.getexif())
    raster = images.read_raster(path)
    np.testing.assert_array_equal(raster.rgb, ImageOps.exif_transpose(image))
    for written in (".png", ".tif", ".webp"):
        (path := tmp_path / f"b{written}").write_bytes(images.encode_image(raster, written))
        np.testing.assert_array_equal(images.read_photo(path), raster.rgb)


@pytest.mark.parametrize("seed", range(40))
def test_tiff_in_a_random_encoding_decodes_to_rgb_and_round_trips_every_band(seed, tmp_path):
    rng = np.random.default_rng(seed)
    dtype, white = [("u1", 255), ("u2", 65535), ("u2", 2047), ("u2", 4095), ("i2", 1023), ("f4", 1), ("f4", 255)][
        seed % 7
    ]
    bands = np.dstack([IMAGE, *[GRAY] * rng.integers(3)]) * (white / 255)
    bands = (bands if dtype == "f4" else np.rint(bands)).astype(dtype)
    layout = rng.choice(["separate", "contig"])
    tifffile.imwrite(
        tmp_path / "a.tif",
        bands.transpose(2, 0, 1) if layout == "separate" else bands,
        planarconfig=layout,
        photometric=rng.choice(["rgb", "minisblack"]),
        compression=rng.choice(["none", "lzw", "zstd", "zlib", "packbits"]),
        tile=(32, 48) if rng.random() < 0.5 else None,
        byteorder=rng.choice(["<", ">"]),
        bigtiff=rng.random() < 0.3,
    )
    raster = images.read_raster(tmp_path / "a.tif")
    np.testing.assert_array_equal(raster.rgb, IMAGE)
    np.testing.assert_array_equal(tifffile.imread(io.BytesIO(images.encode_image(raster, ".tif"))), bands)


@pytest.mark.parametrize(
    ("pixels", "options", "expected"),
    [
        (~GRAY, {"photometric": "miniswhite"}, GRAY),
        (MASK > 0, {"photometric": "minisblack"}, MASK),
        (
            ~GRAY,
            {"photometric": "palette", "colormap": np.tile(np.arange(255, -1, -1, dtype="u2") * 257, (3, 1))},
            GRAY,
        ),
        (IMAGE, {"compression": "jpeg", "compressionargs": {"level": 98}, "subsampling": (1, 1)}, IMAGE),
        (np.dstack([~IMAGE, 0 * GRAY]), {"photometric": "separated"}, IMAGE),
    ],
)
def test_tiff_photometric_interpretations_decode_to_rgb(pixels, options, expected, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    assert np.abs(images.read_photo(tmp_path / "a.tif") - np.atleast_3d(expected).astype(int)).mean() < 1.5


def test_dark_16_bit_image_is_not_brightened(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(IMAGE // 3 * np.uint16(257)))
    np.testing.assert_array_equal(images.read_photo(tmp_path / "a.png"), IMAGE // 3)


def test_gray_profile_is_applied(tmp_path):
    profile = imagecodecs.cms_profile("gray", gamma=1.0)
    actual = images.read_photo(save_image(tmp_path / "a.png", np.full((4, 4), 55, np.uint8), icc_profile=profile))
    assert abs(int(actual[0, 0, 0]) - 128) <= 1  # sRGB's 128 is 21.6% in linear light.


def test_malformed_or_large_metadata_is_accepted(tmp_path):
    main = struct.pack("<H HHII HHII I", 2, 274, 3, 1, 6, 34853, 4, 1, 38, 0)
    signed_altitude = struct.pack("<H HHII I ii", 1, 6, 10, 1, 56, 0, -12, 1)
    history = PngImagePlugin.PngInfo()
    history.add_text("history", "x" * 5_000_000, zip=True)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + main + signed_altitude
    raster = images.read_raster(save_image(tmp_path / "a.png", np.rot90(IMAGE), exif=exif, pnginfo=history))
    np.testing.assert_array_equal(raster.rgb, IMAGE)
    assert signed_altitude in images.encode_image(raster) and PngImagePlugin.MAX_TEXT_CHUNK < 5_000_000
    np.testing.assert_array_equal(images.read_photo(save_image(tmp_path / "b.png", IMAGE, exif=b"Exif\0\0junk")), IMAGE)


def test_extra_pages_cause_a_warning_and_overviews_do_not(tmp_path, capsys):
    for name, kind in {"pages": 0, "overviews": 1}.items():
        with tifffile.TiffWriter(tmp_path / f"{name}.tif") as file:
            file.write(IMAGE)
            file.write(IMAGE[::2, ::2], subfiletype=kind)
        np.testing.assert_array_equal(images.read_photo(tmp_path / f"{name}.tif"), IMAGE)
    assert capsys.readouterr().err == f"{tmp_path}/pages.tif: has 2 pages or frames, and only the first is used.\n"


@pytest.mark.parametrize("extension", [".png", ".jpg", ".tif", ".webp"])
def test_corrupt_file_raises_only_silt_error(extension, tmp_path):
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(60):
        data = bytearray(images.encode_image(IMAGE[:16, :16], extension))
        data[rng.integers(min(300, len(data)))] = rng.integers(256)
        (tmp_path / "a").write_bytes(data[: None if rng.random() < 0.7 else len(data) // 2])
        try:
            assert images.read_photo(tmp_path / "a").shape[2] == 3
        except SiltError:
            rejected_count += 1
    assert rejected_count > 10


def test_truncated_image_is_rejected(tmp_path):
    path = save_image(tmp_path / "cut.jpg", IMAGE)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(SiltError, match=r"cut\.jpg: cannot be read"):
        images.read_photo(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [25_000, 100_000])
def test_oversized_image_is_rejected_before_decoding(side, tmp_path):
    data = images.encode_image(MASK)
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    (tmp_path / "huge.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(SiltError, match="more than 500 megapixels"):
        images.read_photo(tmp_path / "huge.png")


def test_a_cmyk_profile_is_applied(tmp_path):
    # A synthetic printer profile, in which each ink subtracts 20 from the lightness.
    table = bytes(
        value for inks in np.ndindex(2, 2, 2, 2) for value in (round(2.55 * (100 - 20 * sum(inks))), 128, 128)
    )
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(np.eye(3, dtype=int) << 16).ravel())
    lookup = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + 4 * ramp + table + 3 * ramp
    header = struct.pack(
        ">I4xI12s12x4s28x3i48x", 144 + len(lookup), 0x02100000, b"prtrCMYKLab ", b"acsp", 63190, 65536, 54061
    )
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(lookup)) + lookup
    for name in ("a.jpg", "a.tif"):
        path = save_image(tmp_path / name, Image.new("CMYK", (8, 8), (255, 0, 0, 0)), icc_profile=profile)
        np.testing.assert_allclose(images.read_photo(path), 198, atol=3)  # The gray of lightness 80.
