import numpy as np
import pytest

from silt_jax import scenes
from silt_jax.synthetic import shadows, silhouettes, transforms

SCENE = scenes.generate(0)


@pytest.mark.parametrize("seed", range(5))
def test_cast_shadow_darkens_only_its_mask_and_crops_stay_aligned(seed):
    rng = np.random.default_rng(seed)
    pair = shadows.cast_shadow(rng, SCENE.shadow_free, SCENE.mask)
    ratio = pair.image.mean(axis=-1) / np.maximum(pair.shadow_free.mean(axis=-1), 1)
    assert np.median(ratio[pair.mask > 0]) < 0.85 and np.median(ratio[pair.mask == 0]) == pytest.approx(1, abs=0.02)
    image, red = transforms.crop_and_flip(rng, SCENE.photo, SCENE.photo[..., 0])
    assert np.array_equal(image[..., 0], red) and 60 <= len(red) <= 120


def test_inserted_occluder_is_dark_and_only_its_shadow_is_labeled():
    red = np.full((100, 100, 3), 200, np.uint8)
    red[20:80, 30:70] = (70, 0, 0)
    background = np.full((120, 160, 3), 180, np.uint8)
    (image, target, mask), object_mask = shadows.insert_occluder(
        np.random.default_rng(1), background, shadows.extract_dark_object(red)
    )
    assert object_mask.sum() > 300 and not mask[object_mask].any() and image[mask > 0].mean() < 0.85 * np.median(image)
    assert (
        np.median(image[object_mask][:, 1]) < 20
        and np.abs(image[object_mask] - target[object_mask].astype(int)).mean() < 4
    )
    assert np.median(target[mask > 0]) == np.median(target)
    assert shadows.extract_dark_object(background) is None and shadows.extract_dark_object(0 * background) is None


@pytest.mark.parametrize("seed", range(3))
def test_occluder_in_front_of_a_shadow_stays_lit(seed):
    rng, background = np.random.default_rng(seed), np.full((96, 96, 3), 150, np.uint8)
    occluder = np.full((96, 96, 3), (200, 20, 20), np.uint8), SCENE.mask
    image, target, mask = shadows.cast_shadow_behind(rng, background, silhouettes.draw_silhouette(rng, 96), occluder)
    red = target[..., 0] > 4 * target[..., 1].astype(int)
    assert red.any() and not mask[red].any() and np.median(np.abs(image[red] - target[red].astype(int))) < 6
    assert np.median(image[mask > 0]) < 0.85 * np.median(target[mask > 0])


def test_underexposure_darkens_dark_tones_most():
    grays = np.uint8([[[60] * 3, [220] * 3]])
    dark, light = (transforms.underexpose_image(np.random.default_rng(0), grays) / grays)[0, :, 0]
    assert 0.1 < dark < light < 1


def test_recoloring_changes_only_the_shadow_and_on_average_deepens_and_blues_it():
    image, mask = np.full((32, 32, 3), 100, np.uint8), np.zeros((32, 32), np.uint8)
    mask[:, 16:] = 255
    results = np.stack([shadows.recolor_shadow(np.random.default_rng(seed), image, mask) for seed in range(20)])
    red, green, blue = results[:, :, 24].mean(axis=(0, 1))
    assert (results[:, :, :12] == 100).all() and red < green < min(blue, 90)


def render_edge_profile(style):
    """Returns the ratio of the image to its target across a vertical contour, whose penumbra is 16 pixels wide."""
    occlusion = np.tile(np.clip((np.arange(64, dtype=np.float32) - 23.5) / 16, 0, 1), (64, 1))
    pair = shadows._render_pair(np.random.default_rng(3), np.full((64, 64, 3), 180, np.uint8), occlusion, style)
    return pair.image.mean(axis=(0, 2)) / pair.shadow_free.mean(axis=(0, 2))


def test_style_narrows_the_penumbra_and_sharpening_undershoots_beside_it():
    style = shadows.Style(depths=(3, 3))
    soft, hard = render_edge_profile(style), render_edge_profile(style._replace(edge_slope=4))
    widths = [np.count_nonzero((profile > 0.35) & (profile < 0.99)) for profile in (soft, hard)]
    assert widths == pytest.approx([16, 4], abs=2)
    # Half of the light is 0.73 in sRGB values. Blending those values instead gives about a half.
    assert soft[31:33].mean() == pytest.approx(0.73, abs=0.06)
    assert render_edge_profile(style._replace(edge_gamma=2.2))[31:33].mean() == pytest.approx(0.53, abs=0.06)
    sharpened = render_edge_profile(style._replace(edge_slope=16, min_sharpening=2))
    assert sharpened[31] > 1.1 and sharpened[32] < sharpened[40] - 0.1
