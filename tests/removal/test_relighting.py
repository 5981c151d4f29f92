import cv2
import jax
import numpy as np
import pytest
from helpers import load_image, save_image
from PIL import Image, ImageCms

from silt_jax import removal, scenes
from silt_jax.removal.gain.log_gain import apply_gain
from silt_jax.removal.gain.relighting import estimate_gain
from silt_jax.scoring import fidelity

SCENE = scenes.generate(1000)
OUTSIDE_SUPPORT = cv2.dilate(SCENE.mask, np.ones((25, 25))) == 0


def test_relight_inverts_a_uniform_shadow():
    mask = np.zeros((128, 128), np.float32)
    mask[30:90, 40:100] = 1
    shadow_free = np.full((128, 128, 3), [0.8, 0.7, 0.6])
    image = shadow_free * (1 - cv2.GaussianBlur(mask, (0, 0), 0.75)[..., None] * [0.6, 0.5, 0.3])
    np.testing.assert_allclose(removal.relight(image, mask), shadow_free, atol=0.02)
    for constant_mask in (0 * mask, 1 + 0 * mask):
        np.testing.assert_allclose(removal.relight(image, constant_mask), image, atol=1e-6)


def test_relight_estimates_a_separate_gain_for_each_surface():
    mask = np.zeros((128, 128), np.float32)
    mask[30:100, 20:108] = 1
    is_right_half = np.arange(128)[:, None] >= 64
    shadow_free = np.broadcast_to(np.where(is_right_half, [0.9, 0.5, 0.3], 0.4), (128, 128, 3))
    image = shadow_free * (1 - cv2.GaussianBlur(mask, (0, 0), 0.75)[..., None] * np.where(is_right_half, 0.4, 0.6))
    # A single gain would leave errors of 0.05 and more.
    np.testing.assert_allclose(removal.relight(image, mask)[64, [40, 88]], shadow_free[64, [40, 88]], atol=0.02)


@pytest.mark.parametrize("margin", [-2, 2])
def test_relight_corrects_the_boundary_artifact_of_an_offset_mask_and_keeps_a_crossing_line(margin):
    shadow, mask = (np.tile(np.arange(256) < edge, (256, 1)).astype(np.float32) for edge in (128, 128 + margin))
    shadow_free = np.full((256, 256, 3), 0.6, np.float32)
    shadow_free[200:202] = 0.3
    image = shadow_free * (1 - 0.5 * cv2.GaussianBlur(shadow, (0, 0), 1.5)[..., None])
    uncorrected = jax.jit(lambda *pair: apply_gain(image, estimate_gain(*pair)))(image, mask)
    uncorrected_error, corrected_error = (
        np.abs(result - shadow_free) for result in (uncorrected, removal.relight(image, mask))
    )
    assert uncorrected_error[:150].max() > 0.1 and corrected_error[:150].max() < uncorrected_error[:150].max() / 3
    assert corrected_error[200:202].max() < 0.05


def test_large_image_keeps_its_texture_profile_and_lit_pixels(silt, tmp_path):
    image, mask = (cv2.resize(array, (1600, 1200)) for array in (SCENE.photo, SCENE.mask))
    texture = np.random.default_rng(0).uniform(0.9, 1.1, (1200, 1600, 1))
    image = (image * texture).clip(0, 255).astype(np.uint8)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    save_image(tmp_path / "in/a.png", image, icc_profile=profile)
    save_image(tmp_path / "in/a_mask.png", mask)
    silt("remove", "--masks", tmp_path / "in", "--out", tmp_path / "out", tmp_path / "in")
    result, outside_support = load_image(tmp_path / "out/a.png"), OUTSIDE_SUPPORT.repeat(10, 0).repeat(10, 1)
    assert Image.open(tmp_path / "out/a.png").info["icc_profile"] == profile
    np.testing.assert_array_equal(result[outside_support], image[outside_support])
    target = (cv2.resize(SCENE.shadow_free, (1600, 1200)) * texture).clip(0, 255).astype(np.uint8)
    assert fidelity.compute_psnr(result, target) > 30 and fidelity.compute_ssim(result, target) > 0.98
