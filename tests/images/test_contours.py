import cv2
import numpy as np
import pytest

from silt_jax import scenes
from silt_jax.images.contours import erode_margin, filter_changes_by_edges, measure_edge_fit


@pytest.mark.parametrize("seed", range(5))
def test_true_masks_have_more_edge_contrast_than_noisy_or_dilated_ones(seed):
    scene = scenes.generate(seed)
    gray = cv2.cvtColor(scene.photo, cv2.COLOR_RGB2GRAY)
    dilated = cv2.dilate(scene.mask, np.ones((5, 5)))
    true, *wrong = (measure_edge_fit(gray, mask > 0).contrast for mask in (scene.mask, scene.noisy_mask, dilated))
    assert true > max(wrong)


@pytest.mark.parametrize("scale", [2, 6])
@pytest.mark.parametrize("seed", range(4))
def test_only_a_mask_with_a_margin_is_eroded(seed, scale):
    scene = scenes.generate(seed)
    loose = cv2.dilate(scene.mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11)))
    arrays = cv2.cvtColor(scene.photo, cv2.COLOR_RGB2GRAY), scene.mask > 0, scene.noisy_mask > 0, loose > 0
    gray, true, incomplete, loose = (array.repeat(scale, 0).repeat(scale, 1) for array in arrays)
    for mask in (true, incomplete, true & False, true | True):
        assert erode_margin(gray, mask) is mask
    assert (erode_margin(gray, loose) != true).sum() < 0.4 * (loose != true).sum()


@pytest.mark.parametrize("scale", [1, 5])
def test_component_changes_only_if_edge_strength_increases(scale):
    def draw_boxes(*corners):
        mask = np.zeros((200, 200), bool)
        for top, bottom, left, right in corners:
            mask[top:bottom, left:right] = True
        return mask.repeat(scale, 0).repeat(scale, 1)

    upper, lower, thin, spurious, overshoot = (
        (20, 60, 20, 80),
        (60, 100, 20, 80),
        (20, 180, 120, 124),
        (150, 180, 20, 60),
        (20, 60, 80, 100),
    )
    truth = draw_boxes(upper, lower, thin)
    gray = np.where(truth, 80, 160).astype(np.uint8)
    np.testing.assert_array_equal(
        filter_changes_by_edges(gray, draw_boxes(upper, thin, spurious, overshoot), truth), truth
    )
    np.testing.assert_array_equal(filter_changes_by_edges(gray, truth, draw_boxes(upper, spurious, overshoot)), truth)


@pytest.mark.parametrize(
    ("width", "level", "is_removed"), [(8, 150, True), (8, 60, False), (100, 60, True)], ids=["faint", "edged", "large"]
)
def test_a_trusted_proposal_removes_components_unless_they_are_small_with_strong_edges(width, level, is_removed):
    gray = np.full((256, 256), 180, np.uint8)
    gray[:, :64], gray[:, 128 : 128 + width] = 60, level
    start, proposal = gray < 180, np.tile(np.arange(256) < 64, (256, 1))
    np.testing.assert_array_equal(filter_changes_by_edges(gray, start, proposal), start)
    actual = filter_changes_by_edges(gray, start, proposal, is_trusted=True)
    np.testing.assert_array_equal(actual, proposal if is_removed else start)
