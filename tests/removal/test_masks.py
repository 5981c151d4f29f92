import numpy as np

import silt_jax
from silt_jax.removal import masks


def test_soft_mask_maps_the_threshold_to_mid_gray_and_low_probabilities_to_zero():
    def compute_mask_values(*probabilities):
        return masks.convert_to_soft_mask(silt_jax.images.to_bytes(np.array([probabilities])), 0.8)[0].tolist()

    # Odds of 1/4, 1, 4 and 16 are divided by 4.
    np.testing.assert_allclose(compute_mask_values(0.2, 0.5, 0.8, 16 / 17), [0, 51, 128, 204], atol=1)
    assert compute_mask_values(0.2, 0.5, 0.7, 0.75) == [0] * 4
