import numpy as np
import pytest
import rasterio
from helpers import load_image, save_image
from raster_files import (
    COORDINATES,
    IMAGE,
    LIT,
    MASKED_FILES,
    SHADOW,
    TRANSFORM,
    VALID,
    WORLD_FILE,
    add_alpha,
    read_with_gdal,
    set_invalid,
    write_with_gdal,
)

import silt_jax
from silt_jax import images
from silt_jax.labels.sets import read_mask

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning", "error::RuntimeWarning")


@pytest.fixture(scope="module")
def remover():
    return silt_jax.load_remover(sampler="relight")


@pytest.fixture
def masked_directory(tmp_path):
    (directory := tmp_path / "in").mkdir()
    for name, write_file in MASKED_FILES.items():
        write_file(directory / name)
    return directory


def test_detect_marks_every_valid_pixel_and_no_invalid_one_at_a_low_threshold(masked_directory, run, silt, tmp_path):
    silt("detect", "--model", run, "--threshold=1e-30", "--probabilities", "--out", tmp_path / "out", masked_directory)
    paths = [path for path in (tmp_path / "out").iterdir() if path.suffix in (".png", ".tif")]
    assert len(paths) == 2 * len(MASKED_FILES)
    for path in paths:
        bands, valid = read_with_gdal(path)
        np.testing.assert_array_equal(valid, VALID, path.name)
        assert bands[VALID, 0].any() and not bands[~VALID].any()


def test_remove_leaves_invalid_pixels_invalid_and_unchanged(masked_directory, silt, tmp_path):
    mask = save_image(tmp_path / "mask.png", SHADOW)
    silt("remove", "--sampler=relight", "--format=same", "--masks", mask, "--out", tmp_path / "out", masked_directory)
    for name in MASKED_FILES:
        (output,) = (tmp_path / "out").glob(name.split(".")[0] + ".*[gfp]")
        source, result = (images.read_raster(path) for path in (masked_directory / name, output))
        np.testing.assert_array_equal(read_with_gdal(output)[1], VALID, name)
        np.testing.assert_array_equal(result.color_bands[~VALID], source.color_bands[~VALID], name)
        assert result.rgb[24, 40, 0] > 2 * int(source.rgb[24, 40, 0])


def test_invalid_values_do_not_influence_python_results(remover, run, tmp_path):
    paths = [save_image(tmp_path / f"{value}.png", add_alpha(set_invalid(value))) for value in (0, 255)]
    dark, bright = silt_jax.load_detector(run).probabilities(paths)
    np.testing.assert_array_equal(dark, bright)
    assert dark[VALID].any() and not dark[~VALID].any()
    dark, bright = remover(paths, [SHADOW, SHADOW & VALID])
    np.testing.assert_array_equal(dark[VALID], bright[VALID])
    assert np.abs(dark - LIT)[20:28, 40:48].max() < 8  # The shadow has no edge where the valid pixels end.


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_saturated_sample_stops_one_step_short_of_nodata(dtype, white, silt, tmp_path):
    brightness = np.where(SHADOW, 0.4, 0.95)
    brightness[24, 40] = 0.6
    path = write_with_gdal(tmp_path / "a.tif", (np.dstack([brightness] * 3) * white).astype(dtype), nodata=white)
    silt(
        "remove",
        "--sampler=relight",
        "--masks",
        save_image(tmp_path / "m.png", SHADOW),
        "--out",
        tmp_path / "out",
        path,
    )
    expected = np.nextafter(np.float32(1), np.float32(0)) if white == 1 else white - 1
    assert read_with_gdal(tmp_path / "out/a.tif")[0][24, 40].tolist() == [expected] * 3


@pytest.mark.parametrize("shadow", [SHADOW & VALID, np.zeros_like(SHADOW)])
def test_written_mask_with_invalid_pixels_is_read_back(shadow, tmp_path):
    mask = images.Raster(add_alpha(IMAGE), alpha=3).wrap_mask(images.encode_mask(shadow))
    (tmp_path / "a.png").write_bytes(images.encode_image(mask))
    np.testing.assert_array_equal(read_mask(tmp_path / "a.png") > 0, shadow)


def test_world_files_and_geojp2_reach_the_outputs(silt, tmp_path):
    for name, sidecar_name in {"a.jpg": "a.jgw", "b.png": "b.wld", "c.tif": "c.tifw"}.items():
        save_image(tmp_path / "in" / name, IMAGE)
        (tmp_path / "in" / sidecar_name).write_text(WORLD_FILE)
    write_with_gdal(tmp_path / "in/d.jp2", IMAGE[..., :1], driver="JP2OpenJPEG", **COORDINATES)
    mask = save_image(tmp_path / "mask.png", SHADOW)
    arguments = (
        "remove",
        "--sampler=relight",
        "--format=same",
        "--masks",
        mask,
        "--out",
        tmp_path / "out",
        tmp_path / "in",
    )
    silt(*arguments)
    for name in ("a.jpg", "b.png", "c.tif", "d.png"):
        with rasterio.open(tmp_path / "out" / name) as output:
            assert (output.transform, output.crs) == (TRANSFORM, "EPSG:32633" if name == "d.png" else None)
    assert load_image(tmp_path / "out/a.jpg").shape == IMAGE.shape and "4 were already up to date" in silt(*arguments)
    (tmp_path / "in/c.tifw").write_text(WORLD_FILE.replace("400000", "400009"))
    (tmp_path / "out/a.jgw").unlink()
    assert "Wrote 2 of 4" in silt(*arguments)
    (tmp_path / "out/a.jgw").write_text("edited")
    assert "a.jgw" in silt(*arguments, status=1)
