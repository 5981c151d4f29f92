import cv2
import numpy as np
import pytest
from PIL import Image

import silt_jax
from silt_jax import removal, scenes
from silt_jax.removal import windows

SCENE = scenes.generate(1000)


@pytest.mark.parametrize(
    ("shape", "sampler", "tolerance"),
    [((3000, 4000), "conditional", 10), ((3000, 4000), "relight", 3), ((600, 9000), "relight", 3)],
)
def test_small_shadow_is_removed_from_a_large_image_without_window_artifacts(shape, sampler, tolerance):
    mask = cv2.circle(np.zeros(shape, np.uint8), (2000, 200), 40, 255, -1)
    mask[400:440, 100:3000] = 255
    image = np.dstack([200 - cv2.GaussianBlur(mask, (0, 0), 1.5) // 2] * 3)
    error = cv2.absdiff(silt_jax.load_remover(sampler=sampler)(image, mask), np.full_like(image, 200))
    assert error[mask > 0].mean() < tolerance and error[420, 120:2980].max() <= tolerance and not error[:100].any()


def test_window_weights_sum_to_one_across_window_sizes():
    mask = cv2.circle(np.zeros((1500, 2000), np.uint8), (500, 700), 400, 255, -1)
    mask[100:1400, 950:970] = mask[700:810, 1300:1900] = 255
    total, planned_windows = np.zeros(mask.shape), windows.plan_windows(mask)
    for window in planned_windows:
        total[window.box] += window.compute_weights(total[window.box].shape)
    assert {max(mask[window.box].shape) for window in planned_windows} == {512, 1024, 2000}
    np.testing.assert_allclose(total[mask > 0], 1, atol=0.01)
    assert {max(mask[window.box].shape) for window in windows.plan_windows(mask, 1000)} == {1024, 2000}


def test_mask_with_a_painted_margin_gives_a_high_psnr():
    remover, dilated_mask = silt_jax.load_remover(), cv2.dilate(SCENE.mask, cv2.getStructuringElement(2, (11, 11)))
    assert cv2.PSNR(remover(SCENE.photo, dilated_mask), SCENE.shadow_free) > 30


def test_equivalent_image_and_mask_types_give_equal_results():
    remover, image, shadow = silt_jax.load_remover(), SCENE.photo / np.float32(255), SCENE.mask > 0
    rotated = Image.fromarray(np.rot90(SCENE.photo))
    rotated.getexif()[0x0112] = 6
    expected = remover(SCENE.photo, shadow)
    for mask in (SCENE.mask, shadow * 1.02, shadow * 1, SCENE.mask.astype(float)):
        np.testing.assert_array_equal(remover(rotated, mask), expected)
        np.testing.assert_allclose(removal.relight(image, mask), removal.relight(image, shadow), atol=1e-5)
        actual = silt_jax.repair_labels(image, mask, 0.6 * shadow)
        np.testing.assert_array_equal(actual, silt_jax.repair_labels(image, shadow, 0.6 * shadow))
    np.testing.assert_array_equal(remover(SCENE.photo, Image.fromarray(SCENE.mask)), expected)
    np.testing.assert_array_equal(silt_jax.accept(SCENE.noisy_mask, shadow)[0], SCENE.mask)
