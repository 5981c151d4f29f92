import numpy as np
import pytest
import tifffile
from raster_files import IMAGE, MASKED_FILES, VALID, add_alpha, read_with_gdal, write_with_gdal

from silt_jax import images
from silt_jax.images.reading import read_validity_mask
from silt_jax.images.validity import fill_invalid

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize("name", MASKED_FILES)
def test_every_kind_of_invalid_pixel_is_read_hidden_and_written(name, tmp_path):
    MASKED_FILES[name](tmp_path / name)
    raster = images.read_raster(tmp_path / name)
    np.testing.assert_array_equal(read_validity_mask(tmp_path / name), VALID)
    np.testing.assert_array_equal(raster.filled_rgb, raster.rgb[:, np.minimum(np.arange(64), 47)])
    assert 145 < raster.rgb[0, 0, 0] < 205  # Invalid values do not set the white level.
    for extension in (".png", ".tif"):
        (path := tmp_path / f"output{extension}").write_bytes(images.encode_image(raster, extension))
        np.testing.assert_array_equal(read_with_gdal(path)[1], VALID)


def test_opaque_image_has_no_validity_mask():
    assert images.Raster(np.dstack([IMAGE, np.ones_like(IMAGE[..., 0])]), alpha=3).valid is None


def test_nodata_needs_every_band_unless_it_cannot_be_a_color(tmp_path):
    for nodata, expected in {0: [False, True, True], -1: [False, False, True]}.items():
        bands = np.array([[[nodata] * 4, [nodata] * 3 + [9], [9] * 4]], np.int16)
        assert read_validity_mask(write_with_gdal(tmp_path / "a.tif", bands, nodata=nodata)).tolist() == [expected]


def test_alpha_of_a_cmyk_tiff_is_kept(tmp_path):
    cmyk = add_alpha(np.dstack([~IMAGE, 0 * IMAGE[..., 0]]))
    tifffile.imwrite(tmp_path / "a.tif", cmyk, photometric="separated", extrasamples=["unassalpha"])
    np.testing.assert_array_equal(images.read_raster(tmp_path / "a.tif").bands, add_alpha(IMAGE))


def test_large_image_is_filled_from_nearby_valid_pixels():
    coordinates = np.dstack(np.mgrid[:1101, :1001]).astype(np.int16)
    valid = np.zeros((1101, 1001), bool)
    valid[:, 301] = True  # An odd column, which plain subsampling would miss.
    filled = fill_invalid(coordinates, valid)
    assert (filled[..., 1] == 301).all() and np.abs(filled[..., 0] - coordinates[..., 0]).max() <= 1
    np.testing.assert_array_equal(filled[valid], coordinates[valid])
    assert not fill_invalid(coordinates, np.zeros_like(valid)).any()
