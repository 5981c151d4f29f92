import cv2
import numpy as np
import pytest

from silt_jax.synthetic import silhouettes, surfaces


@pytest.mark.parametrize("seed", range(6))
def test_thin_silhouette_has_almost_no_interior(seed):
    shadow = silhouettes.draw_thin_silhouette(np.random.default_rng(seed), 256) > 127
    interior = cv2.erode(shadow.astype(np.uint8), np.ones((17, 17)))
    assert shadow.mean() > 0.005 and interior.sum() < 0.15 * shadow.sum()


@pytest.mark.parametrize("seed", range(4))
def test_wall_has_no_edge_and_page_has_ink(seed):
    rng = np.random.default_rng(seed)
    wall = surfaces.draw_wall(rng, 128)
    assert np.abs(np.diff(cv2.blur(wall.mean(axis=-1), (5, 5)))).max() < 5 and wall.mean() > 100
    center = surfaces.draw_page(rng, wall, wall)[24:104, 24:104].mean(axis=-1)
    assert 0.02 < (center < 0.7 * np.percentile(center, 95)).mean() < 0.7


def test_paving_shows_each_texture_with_sharp_joints():
    stripes = np.broadcast_to(np.uint8([60, 60, 200, 200] * 32)[:, None], (128, 128, 3))
    textures = [stripes, stripes.swapaxes(0, 1)]
    pavings = np.stack([surfaces.draw_paving(np.random.default_rng(seed), textures) for seed in range(12)])[..., 1]
    horizontal, vertical = (np.abs(pavings - np.roll(pavings, 2, axis).astype(int)) > 10 for axis in (1, 2))
    assert (horizontal & ~vertical).mean() > 0.2 and (vertical & ~horizontal).mean() > 0.2


def test_flat_objects_are_dark_and_hide_the_surface():
    surfaces_by_level = [np.full((64, 64, 3), level, np.uint8) for level in (250, 150)]
    bright, dim = (
        surfaces.paste_flat_objects(np.random.default_rng(0), image, surfaces_by_level[0])
        for image in surfaces_by_level
    )
    is_hidden = (bright == dim).all(axis=-1)
    assert 0.005 < is_hidden.mean() < 0.5 and bright[is_hidden].mean() < 130
