import cv2
import numpy as np

from silt_jax import fuse, merge_views, split_views

RNG = np.random.default_rng(0)


def test_fuse_takes_the_maximum_only_above_r_filt():
    np.testing.assert_allclose(fuse(np.array([[0.05, 0.2, 0.8]]), np.array([[0.9, 0.9, 0.3]])), [[0.05, 0.9, 0.8]])


def test_split_and_merge_views_match_opencv_resizing():
    image = RNG.random((7, 10, 3), np.float32)
    upsampled = cv2.resize(image, None, fx=2, fy=2)
    expected = [upsampled[:7, :10], upsampled[:7, 10:], upsampled[7:, :10], upsampled[7:, 10:]]
    np.testing.assert_allclose(split_views(image), expected, atol=1e-6)
    downsampled = cv2.resize(upsampled[..., 0], (10, 7), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(merge_views(split_views(image)[..., 0]), downsampled, atol=1e-6)
