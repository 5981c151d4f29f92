import functools

import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from silt_jax import distraction, random_noise
from silt_jax.ops import augment

KEY = jax.random.key(0)


def test_distraction_darkens_and_relabels_one_polygon_per_image():
    image, mask = distraction(KEY, np.ones((32, 50, 100, 3)), np.ones((32, 50, 100), bool))
    np.testing.assert_allclose(image[..., 1], np.where(mask, 1, 0.3))
    assert mask.dtype == bool
    polygon_mask = ~np.asarray(mask)
    assert polygon_mask.any(axis=2).sum(axis=1).max() <= 24 and polygon_mask.any(axis=1).sum(axis=1).max() <= 48
    assert len({int(area) for area in polygon_mask.sum(axis=(1, 2))}) > 25
    # A random triangle covers 11/144 of its box, and the hull of seven points 0.35.
    assert 11 / 144 < polygon_mask.mean() / 0.48**2 < 0.35


def test_distraction_without_relabel_preserves_the_mask():
    image, mask = distraction(KEY, np.ones((64, 64, 3)), np.ones((64, 64)), darkening=0.2, relabel=False)
    assert image.min() == pytest.approx(0.2) and mask.all()


def test_random_noise_zeroes_nine_percent_of_image_and_mask():
    image, mask = random_noise(KEY, np.ones((200, 200, 3)), np.ones((200, 200)))
    np.testing.assert_array_equal(image[..., 2], mask)
    assert 1 - mask.mean() == pytest.approx(0.09, abs=0.005)


def sample_augmentations(image, mask, sample_count, **options):
    augment_fn = functools.partial(augment.augment_example, image=image, mask=mask, **options)
    return jax.device_get(jax.jit(jax.vmap(augment_fn))(jax.random.split(KEY, sample_count)))


@pytest.mark.parametrize("name", augment.GEOMETRIC)
def test_warp_transforms_image_and_mask_identically(name):
    mask = np.zeros((32, 32), np.float32)
    mask[8:14, 10:24] = 1
    augmented_images, masks = sample_augmentations(np.dstack([mask] * 3), mask, 8, names=(name,))
    np.testing.assert_allclose(augmented_images[..., 0], masks, atol=1e-5)
    assert np.abs(masks - mask).sum(axis=(1, 2)).mean() > 5
    area = masks.sum(axis=(1, 2)) / mask.sum()
    assert (area > 0.6).all() and (area < 1).all() if name == "perspective" else np.allclose(area, 1, atol=0.03)


def test_sharpness_matches_pillow():
    pixels = np.random.default_rng(0).integers(100, 156, (16, 16, 3), np.uint8)
    augmented_images, _ = sample_augmentations(
        pixels / np.float32(255), np.zeros((16, 16), np.float32), 1, names=("sharpness",)
    )
    expected = np.asarray(ImageEnhance.Sharpness(Image.fromarray(pixels)).enhance(3))
    np.testing.assert_allclose(255 * augmented_images[0, 1:-1, 1:-1], expected[1:-1, 1:-1], atol=2.5)


def test_each_example_gets_one_of_twelve_augmentations():
    image = np.random.default_rng(0).uniform(0.2, 0.8, (32, 32, 3)).astype(np.float32)
    augmented_images, masks = sample_augmentations(image, np.ones((32, 32), np.float32), 600)
    assert np.isfinite(augmented_images).all() and augmented_images.min() >= 0 and augmented_images.max() <= 1
    assert (np.abs(augmented_images - image).max(axis=(1, 2, 3)) > 1e-3).mean() > 0.98
    # Only the four photometric augmentations leave an all-shadow mask unchanged.
    assert (masks.min(axis=(1, 2)) > 0.999).mean() == pytest.approx(4 / 12, abs=0.06)
