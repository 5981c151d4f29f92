import jax
import numpy as np
import pytest

from silt_jax import repair_labels, scenes


def create_half_shadowed_image():
    truth = np.zeros((64, 64), bool)
    truth[:, :30] = True
    return np.where(truth[..., None], 0.25, np.full((64, 64, 3), 0.7)), truth


@pytest.mark.parametrize(("mask_width", "network_width"), [(30, 30), (0, 30), (15, 30), (30, 0), (33, 30), (30, 33)])
def test_repair_finds_the_edge_whether_the_mask_or_the_network_errs(mask_width, network_width):
    image, truth = create_half_shadowed_image()
    columns = np.broadcast_to(np.arange(64), truth.shape)
    # The support of the column at the edge is between the thresholds, so it keeps its original label.
    expected = truth | ((columns == 30) & (columns < mask_width))
    np.testing.assert_array_equal(repair_labels(image, columns < mask_width, 0.9 * (columns < network_width)), expected)


def test_repair_removes_the_bias_of_the_loss():
    inputs = np.zeros((8, 8, 3)), np.zeros((8, 8)), np.full((8, 8), 0.7)
    assert repair_labels(*inputs).all() and not repair_labels(*inputs, shadow_weight=0.7).any()


def test_repair_leaves_a_flat_unmarked_image_empty():
    assert not repair_labels(np.zeros((2, 9, 5, 3)), np.zeros((2, 9, 5)), np.full((2, 9, 5), 0.4)).any()


def test_repair_keeps_pixels_on_which_mask_and_network_agree():
    image, mask = np.full((2, 64, 64, 3), 0.5), np.zeros((2, 64, 64), bool)
    mask[0, 5:60, 30:32] = True  # The bilateral average alone would erase this line, and fill its gap in the other.
    mask[1] = ~mask[0]
    np.testing.assert_array_equal(repair_labels(image, mask, 0.1 + 0.8 * mask), mask)


def test_downsampled_bilateral_average_gives_nearly_the_same_mask(monkeypatch):
    scene = scenes.generate(1000)
    arguments = scene.photo / np.float32(255), scene.noisy_mask > 0, np.where(scene.mask, 0.6, 0.3)
    expected = repair_labels(*arguments)
    monkeypatch.setattr("silt_jax.detection.recipes.anchored._MAX_GRID_SIDE", 96)
    actual = jax.jit(lambda *arrays: repair_labels.__wrapped__(*arrays))(*arguments)
    assert 0 < (actual != expected).mean() < 0.007 < (expected != arguments[1]).mean()


def test_only_a_trusted_network_removes_a_dark_region_that_is_marked_as_a_whole():
    image, truth = create_half_shadowed_image()
    image[:, 44:] = 0.45
    original = truth | (np.arange(64) >= 44)
    np.testing.assert_array_equal(repair_labels(image, original, 0.9 * truth), original)
    np.testing.assert_array_equal(repair_labels(image, original, 0.9 * truth, trust_network=True), truth)


def test_a_trusted_network_does_not_erase_a_mask_that_it_misses_entirely():
    image, truth = create_half_shadowed_image()
    np.testing.assert_array_equal(repair_labels(image, truth, 0.0 * truth, trust_network=True), truth)
