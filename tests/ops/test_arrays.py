import cv2
import jax
import numpy as np
import pytest

from silt_jax.ops.arrays import resample_bilinear, resize_channels


@pytest.mark.parametrize("shape", [(7, 9), (20, 4), (3, 31)])
def test_resample_bilinear_matches_opencv(shape):
    channels = np.random.default_rng(0).random((2, 7, 9), np.float32)
    np.testing.assert_allclose(
        resample_bilinear(channels, shape), [cv2.resize(channel, shape[::-1]) for channel in channels], atol=1e-5
    )


@pytest.mark.parametrize("shape", [(5, 7), (48, 50), (20, 3), (1, 30)])
def test_resize_channels_matches_jax(shape):
    array = np.random.default_rng(0).random((2, 3, 20, 30), np.float32)
    expected = jax.image.resize(array, (2, 3, *shape), "linear")
    np.testing.assert_allclose(resize_channels(array, shape), expected, atol=1e-5)
