import numpy as np
import pytest

from silt_jax import accept, threshold_map, tune_labels

RANDOM = np.random.default_rng(0)


def test_threshold_falls_with_luma_in_each_image_separately():
    colors = np.array([[[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 1]]], np.float32)
    expected = [[0.6, 0.6 - 0.0299, 0.6 - 0.0587, 0.5]]
    np.testing.assert_allclose(threshold_map(np.stack([colors, colors / 4 + 0.5])), [expected] * 2, atol=1e-6)


def test_a_flat_image_gets_the_highest_threshold():
    np.testing.assert_allclose(threshold_map(np.full((5, 7, 3), 0.3), r_max=0.8), 0.8)


@pytest.mark.parametrize(("held", "wins"), [(20, True), (19, True), (18, False)])
def test_a_proposal_must_hold_95_percent_of_the_previous_mask(held, wins):
    previous, proposal = np.arange(40)[None] < 20, np.arange(40)[None] >= 20 - held
    kept, won = accept(previous, proposal)
    assert won == wins
    np.testing.assert_array_equal(kept, proposal if wins else previous)


def test_an_empty_mask_is_kept():
    kept, won = accept(np.zeros((3, 3)), np.ones((3, 3)))
    assert not won and not kept.any()


def test_tuning_decides_each_image_of_any_batch_alone():
    image, local = RANDOM.random((2, 3, 8, 8, 3)), RANDOM.random((2, 3, 8, 8))
    previous = RANDOM.random((2, 3, 8, 8)) > 0.7
    whole = np.where(previous, np.array([0.9, 0.0])[:, None, None, None], 0.3)
    masks, won = tune_labels(image, previous, whole, local)
    np.testing.assert_array_equal(won, [[True] * 3, [False] * 3])
    np.testing.assert_array_equal(masks[1], previous[1])
    np.testing.assert_array_equal(masks[0], previous[0] | (local[0] > threshold_map(image[0])))


@pytest.mark.parametrize("image", [np.zeros((3, 8, 8)), np.zeros((8, 8, 3), np.uint8), np.zeros((8, 9, 3))])
def test_channels_first_bytes_and_other_shapes_are_refused(image):
    with pytest.raises(ValueError, match="must be"):
        tune_labels(image, *np.zeros((3, 8, 8)))
