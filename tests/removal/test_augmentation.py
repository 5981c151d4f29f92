import jax
import numpy as np

from silt_jax import images, scenes
from silt_jax.removal import augmentation

SCENE = scenes.generate(1000)
IMAGE, TARGET, MASK = (images.resize_image(x, (64, 64)) for x in (SCENE.photo, SCENE.shadow_free, SCENE.mask))


def test_target_exposure_is_matched_to_the_image():
    matched = augmentation.match_exposure(IMAGE / 255, TARGET / 255 * [0.8, 0.9, 1], MASK / 255)
    np.testing.assert_allclose(matched, TARGET / 255, atol=0.03)


def test_augmented_pair_differs_only_in_the_shadow():
    augment_batch = jax.jit(jax.vmap(augmentation.augment_pair, (0, None, None, None)))
    image, target, _ = augment_batch(jax.random.split(jax.random.key(0), 64), IMAGE, TARGET, MASK)
    assert np.median(np.abs(image - target), axis=(1, 2, 3)).max() < 0.02 < np.std(target.mean(axis=(1, 2, 3)))
