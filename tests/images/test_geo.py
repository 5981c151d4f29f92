import os
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import tifffile
from helpers import load_image, save_image
from PIL import Image
from raster_files import COORDINATES, IMAGE, TRANSFORM, WORLD_FILE, read_with_gdal, write_with_gdal
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

from silt_jax import SiltError, images
from silt_jax.images import geo
from silt_jax.images.reading import read_header

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
GCPS = [GroundControlPoint(row, column, 7.0 + column, 9.0 - row) for row, column in ((0, 0), (2, 60), (40, 5))]
RPCS = RPC(1, 2, 3, 4, [1] * 20, [2] * 20, 5, 6, 7, 8, [3] * 20, [4] * 20, 9, 10, 0.5, 0.25)


def describe_dataset(path):
    with rasterio.open(path) as dataset:
        points = [(point.row, point.col, point.x, point.y) for point in dataset.gcps[0]]
        rpcs = dataset.rpcs and dataset.rpcs.to_dict()
        return dataset.crs, dataset.transform, points, dataset.gcps[1], rpcs, dataset.dtypes, dataset.nodata


def transcode_file(path):
    (output := path.with_name("output.tif")).write_bytes(images.encode_image(images.read_raster(path), ".tif"))
    return output


@pytest.mark.parametrize(
    "options",
    [
        COORDINATES | {"endianness": "BIG", "nodata": 0},
        COORDINATES | {"compress": "JPEG", "interleave": "BAND", "photometric": "RGB"},
        {"compress": "JPEG", "interleave": "BAND", "photometric": "RGB"},
        {
            "crs": "+proj=laea +lat_0=12 +lon_0=34",
            "transform": rasterio.Affine(1, 0.5, 3, 0.25, -1, 4),
            "bigtiff": "YES",
        },
        {"crs": "EPSG:4326", "gcps": GCPS},
        {"rpcs": RPCS},
        {"transform": TRANSFORM, "profile": "BASELINE", "tfw": "YES"},
    ],
)
def test_geotiff_keeps_its_pixels_and_georeference(options, tmp_path):
    output = transcode_file(path := write_with_gdal(tmp_path / "a.tif", IMAGE, **options))
    assert describe_dataset(output) == describe_dataset(path)
    np.testing.assert_array_equal(tifffile.imread(output), read_with_gdal(path)[0])


def test_geotiff_keeps_band_metadata_but_not_statistics(tmp_path):
    with rasterio.open(path := write_with_gdal(tmp_path / "a.tif", IMAGE, **COORDINATES), "r+") as dataset:
        dataset.descriptions, dataset.scales, dataset.units = ("r", "g", "b"), (1, 2, 3), ("W", "W", "W")
        dataset.update_tags(AREA_OR_POINT="Point", flight="7")
        dataset.update_tags(2, wavelength="560", STATISTICS_MEAN="1")
    with rasterio.open(transcode_file(path)) as output:
        assert (output.descriptions, output.scales, output.units) == (("r", "g", "b"), (1, 2, 3), ("W", "W", "W"))
        assert (output.tags()["flight"], output.tags()["AREA_OR_POINT"]) == ("7", "Point")
        assert (output.tags(2), output.transform) == ({"wavelength": "560"}, TRANSFORM)


def test_rotated_tiff_with_any_name_keeps_its_stored_grid_and_sidecars(tmp_path):
    path = tmp_path / os.fsdecode(b"[\xc3\xa9]" + b"\xff" * (sys.platform == "linux") + b".TIF")
    save_image(path, IMAGE, tiffinfo={274: 6})
    path.with_suffix(".TFW").write_text(WORLD_FILE)
    path.with_suffix(".prj").write_text(rasterio.CRS.from_epsg(32633).to_wkt())
    output = transcode_file(path)
    assert describe_dataset(output)[:2] == ("EPSG:32633", TRANSFORM)
    np.testing.assert_array_equal(read_with_gdal(output)[0], IMAGE)
    np.testing.assert_array_equal(images.read_photo(output), np.rot90(IMAGE, -1))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("coordinates", [COORDINATES, {"crs": "EPSG:4326", "gcps": GCPS}])
def test_sidecars_keep_each_pixel_at_its_map_position(orientation, coordinates, tmp_path):
    marker, exif = np.zeros((48, 64, 1), np.uint8), Image.Exif()
    marker[10, 20], exif[274] = 255, orientation
    path = save_image(
        write_with_gdal(tmp_path / "a.png", marker, driver="PNG", **coordinates), marker[..., 0], exif=exif
    )
    header = read_header(path)
    (tmp_path / "b.png").write_bytes(images.encode_image(images.read_raster(path)))
    for name, data in geo.encode_sidecars(header.sidecar_georeference, "b.png", header.shape, orientation).items():
        (tmp_path / name).write_bytes(data)
    with rasterio.open(tmp_path / "b.png") as output:
        position = rasterio.transform.xy(output.gcps[0] or output.transform, *np.argwhere(load_image(output.name))[0])
        assert (output.crs or output.gcps[1]) == coordinates["crs"]
    assert position == pytest.approx((27.5, -1.5) if "gcps" in coordinates else (400010.25, 4999994.75), abs=1e-6)


def test_complex_raster_is_refused(tmp_path):
    with pytest.raises(SiltError, match=r"radar\.tif: .*complex numbers"):
        images.read_raster(write_with_gdal(tmp_path / "radar.tif", IMAGE.astype(np.complex64), **COORDINATES))


def test_plain_images_do_not_import_rasterio(tmp_path):
    paths = [save_image(tmp_path / f"a.{extension}", IMAGE) for extension in ("jpg", "png", "tif")]
    code = """import sys
from silt_jax.images import encode_image, reading
for path in sys.argv[1:]:
    reading.read_header(path), encode_image(reading.read_raster(path), path[-4:])
print("rasterio" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code, *paths], text=True).strip() == "False"
