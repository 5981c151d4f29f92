import numpy as np
from helpers import load_image

from silt_jax.labels import items


def test_a_pair_without_a_shadow_derives_an_empty_mask(scenes):
    target = load_image(scenes / "train/targets/scene_000.png")
    assert not items.derive_mask((target * 0.98).astype(np.uint8), target).any()
