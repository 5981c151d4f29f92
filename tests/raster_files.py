"""Writes test inputs with GDAL and Pillow, which are independent of the code under test."""

import imagecodecs
import numpy as np
import rasterio
from helpers import save_image
from PIL import Image

ROWS, COLUMNS = np.mgrid[:48, :64]
SHADOW = (abs(ROWS - 24) < 12) & (COLUMNS > 24)  # It extends into the invalid region.
VALID = COLUMNS < 48
LIT = np.dstack([150 + COLUMNS, 140 + ROWS, 200 - COLUMNS])
IMAGE = (LIT * np.where(SHADOW, 0.4, 1)[..., None]).astype(np.uint8)
TRANSFORM = rasterio.Affine(0.5, 0, 4e5, 0, -0.5, 5e6)
WORLD_FILE = "0.5\n0\n0\n-0.5\n400000.25\n4999999.75\n"  # `TRANSFORM`, at the center of the first pixel.
COORDINATES = {"crs": "EPSG:32633", "transform": TRANSFORM}


def write_with_gdal(path, bands, mask=None, driver="GTiff", **options):
    height, width, band_count = bands.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", driver, width, height, band_count, dtype=bands.dtype, **options) as dataset:
        dataset.write(bands.transpose(2, 0, 1))
        if mask is not None:
            dataset.write_mask(mask)
    return path


def read_with_gdal(path):
    """Returns the bands and the validity mask."""
    with rasterio.open(path) as dataset:
        return dataset.read().transpose(1, 2, 0), dataset.dataset_mask() > 0


def set_invalid(value, bands=IMAGE):
    return np.where(VALID[..., None], bands, np.array(value, bands.dtype))


def add_alpha(bands):
    return np.dstack([bands, VALID * np.iinfo(bands.dtype).max]).astype(bands.dtype)


def write_palette_image(path):
    image = Image.fromarray(np.where(VALID, SHADOW, 2).astype(np.uint8))
    image.putpalette([200, 190, 180, 80, 76, 72, 0, 0, 0])
    return save_image(path, image, transparency=2)


def write_16_bit_png(path):
    path.write_bytes(imagecodecs.png_encode(add_alpha(set_invalid(0, IMAGE * np.uint16(257)))))


# Each writes an image whose validity mask is `VALID`.
MASKED_FILES = {
    "alpha.png": lambda path: save_image(path, add_alpha(set_invalid(0))),
    "gray_alpha.png": lambda path: save_image(path, add_alpha(set_invalid(255)[..., :1])),
    "color_key.png": lambda path: save_image(path, set_invalid([1, 2, 3]), transparency=(1, 2, 3)),
    "16_bit.png": write_16_bit_png,
    "palette.png": write_palette_image,
    "palette_frame.gif": write_palette_image,
    "lossless.webp": lambda path: save_image(path, add_alpha(IMAGE), lossless=True),
    "geo_alpha.tif": lambda path: write_with_gdal(path, add_alpha(set_invalid(0)), **COORDINATES),
    "nodata.tif": lambda path: write_with_gdal(path, set_invalid(255), nodata=255, **COORDINATES),
    "signed.tif": lambda path: write_with_gdal(path, set_invalid(-9999, IMAGE * np.int16(8)), nodata=-9999),
    "nan.tif": lambda path: write_with_gdal(path, set_invalid(np.nan, IMAGE / np.float32(255)), nodata=np.nan),
    "lowest_float.tif": lambda path: write_with_gdal(
        path, set_invalid(np.finfo("f4").min, IMAGE / np.float32(255)), nodata=float(np.finfo("f4").min)
    ),
    "geo_mask.tif": lambda path: write_with_gdal(path, set_invalid(65535, IMAGE * np.uint16(8)), VALID, **COORDINATES),
    "plain_mask.tif": lambda path: write_with_gdal(path, set_invalid(0), VALID),
    "jpeg_mask.tif": lambda path: write_with_gdal(path, IMAGE, VALID, compress="JPEG", photometric="YCBCR"),
    "gdal_mask.jpg": lambda path: write_with_gdal(path, IMAGE, VALID, "JPEG", **COORDINATES),
}
