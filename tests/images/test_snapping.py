import cv2
import numpy as np
import pytest

from silt_jax.images.snapping import Stroke, select_stroke, snap_stroke

SHAPE = (600, 800)
SHADOW = cv2.ellipse(np.zeros(SHAPE, np.uint8), (300, 300), (200, 90), 0, 0, 360, 1, -1) > 0


def create_gray(shadow):
    """Noisy pavement with a dark joint, which crosses the shadow and reaches a second one."""
    gray = np.random.default_rng(0).normal(170, 8, SHAPE)
    gray[299:301] = gray[250:350, 650:750] = 70
    return np.where(shadow, 0.4 * gray, gray).astype(np.uint8)


def expand_selection(selection):
    pixels = np.zeros(SHAPE, bool)
    pixels[selection.region] = selection.upsample_pixels()
    return pixels


@pytest.mark.parametrize("stroke", [Stroke(((300, 150), (420, 420)), 30), Stroke(((300, 280),), 4)])
def test_stroke_that_overshoots_or_lies_inside_selects_the_whole_shadow(stroke):
    actual = expand_selection(snap_stroke(create_gray(SHADOW), stroke))
    assert (actual & SHADOW).sum() > 0.95 * (actual | SHADOW).sum()


def test_stroke_on_lit_pixels_does_not_snap():
    assert snap_stroke(create_gray(SHADOW), Stroke(((600, 500), (700, 550)), 10)) is None


def test_unbounded_dark_region_is_selected_only_near_the_stroke():
    actual = expand_selection(
        snap_stroke(create_gray(np.indices(SHAPE)[0] > 100), Stroke(((200, 100), (300, 100)), 20))
    )
    assert actual[104:135, 200:300].all() and not actual[:98].any() and not actual[145:].any()


def test_smallest_brush_selects_one_pixel():
    assert np.argwhere(expand_selection(select_stroke(Stroke(((7.9, 3.1),), 0.1), SHAPE))).tolist() == [[3, 7]]
