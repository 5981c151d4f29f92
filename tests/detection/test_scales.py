import dataclasses

import numpy as np
import pytest

import silt_jax
from silt_jax import images, scenes
from silt_jax.detection import scales
from silt_jax.detection.scales import Views

NETWORK_SIZE = 64


def create_mosaic(row_count, column_count, side=48):
    """Each cell is one scene: a random color, with a darker left half."""
    colors = np.random.default_rng(0).integers(60, 256, (row_count, column_count, 3))
    mosaic = colors.repeat(side, axis=0).repeat(side, axis=1)
    return np.uint8(mosaic * np.where(np.arange(column_count * side) % side < side // 2, 0.7, 1)[:, None])


def test_coherence_is_the_fraction_of_variance_between_sixteenths():
    coarse, fine = (np.where(np.arange(128) // period % 2, 1, -1)[:, None] for period in (32, 2))
    image = np.uint8(np.broadcast_to(128 + 30 * coarse + 40 * fine, (128, 128, 3)))
    assert scales.measure_coherence(image, 0) == pytest.approx(30**2 / (30**2 + 40**2), abs=1e-3)


@pytest.mark.parametrize(
    "image",
    [
        scenes.generate(0, (600, 800)).photo,
        np.full((600, 800, 3), 90, np.uint8),
        np.random.default_rng(0).integers(256, size=(1500, 2000, 3), dtype=np.uint8).clip(110, 146),
        create_mosaic(20, 20, side=8),  # The network already sees nearly every pixel.
    ],
    ids=["scene", "plain", "texture", "small mosaic"],
)
def test_single_scene_gets_one_view(image):
    layout, overview = scales.choose_views_by_content(image, NETWORK_SIZE).plan_tiles(image.shape)
    assert (len(layout), overview) == (1, [])


def test_mosaic_gets_the_largest_tiles_that_look_like_scenes():
    assert scales.choose_views_by_content(create_mosaic(16, 16), NETWORK_SIZE) == Views(256)
    assert scales.choose_views_by_content(create_mosaic(48, 48, side=16), NETWORK_SIZE) == Views(128)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_panorama_is_cut_along_its_long_axis(axes):
    panorama = np.hstack([scenes.generate(seed).photo for seed in range(6)]).transpose(axes)
    assert scales.choose_views_by_content(panorama, NETWORK_SIZE) == Views(180)
    assert scales.choose_views_by_content(panorama[:2, :2].repeat(200, axes[1]), NETWORK_SIZE) == Views(NETWORK_SIZE)


def test_map_and_very_large_scene_get_tiles_and_an_overview(monkeypatch):
    image = scenes.generate(0, (600, 800)).photo
    assert scales.choose_views_by_content(image, NETWORK_SIZE, is_map=True) == Views(256, has_overview=True)
    monkeypatch.setattr(scales, "_PIXELS_PER_COHERENCE", 600 * 800)
    assert scales.choose_views_by_content(image, NETWORK_SIZE) == Views(256, has_overview=True)


def test_only_a_multi_scale_model_tiles_by_content_and_tile_size_overrides_it(run):
    def count_views(auto_scale, **options):
        predictor = silt_jax.load_detector(run).predictor
        protocol = dataclasses.replace(predictor.spec.protocol, auto_scale=auto_scale)
        predictor.spec = dataclasses.replace(predictor.spec, protocol=protocol)
        job = silt_jax.Detector(predictor, **options).create_job(images.Raster(np.zeros((40, 240, 3), np.uint8)))
        return len(job.inputs)

    assert [count_views(False), count_views(True), count_views(True, tile_size=0)] == [1, 5, 1]
