import numpy as np

from silt_jax.removal.gain import bilateral


def test_squared_distances_sum_over_channels():
    samples, queries = np.float32([[0, 3], [0, 4]]), np.float32([[0, 3, 1], [0, 0, 1]])
    np.testing.assert_array_equal(bilateral.compute_squared_distances(samples, queries), [[0, 9, 2], [25, 16, 13]])


def test_average_weights_by_confidence_and_kernel_and_shrinks_toward_the_origin():
    values, confidence, kernel = np.float32([[2, 6]]), np.float32([[1, 0.5]]), np.float32([[1, 0], [2, 2]])
    np.testing.assert_allclose(bilateral.compute_bilateral_average(values, confidence, kernel), [[4, 6]])
    # The weights are (1, 1) and (0, 1): (1 + 5) / (2 + 1) and 5 / (1 + 1).
    actual = bilateral.compute_bilateral_average(values, confidence, kernel, origin=1, prior_weight=1)
    np.testing.assert_allclose(actual, [[2, 2.5]])
