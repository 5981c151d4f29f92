import numpy as np
import pytest

from silt_jax import images
from silt_jax.images import guided_filter, tiles


@pytest.mark.parametrize("seed", range(20))
def test_stitched_tiles_equal_the_input(seed):
    random = np.random.default_rng(seed)
    array, size = random.random(random.integers(1, 300, 2)), int(random.choice([0, 32, 50, 128]))
    layout = tiles.plan_tiles(array.shape, size)
    np.testing.assert_array_equal(
        tiles.stitch_tiles((array[tile.box] for tile in layout), layout, array.shape, float), array
    )
    assert sum(array[tile.core].size for tile in layout) == array.size
    assert {array[tile.box].shape for tile in layout} == {tuple(min(side, size or side) for side in array.shape)}


def test_guided_upsampling_follows_image_edges():
    y, x = np.indices((600, 800))
    truth = x + 25 * np.sin(y / 9) < 400
    gray = np.where(truth, 70, 180).astype(np.uint8)
    low_res = images.resize_image(truth.astype(np.float32), (32, 32))
    assert ((images.resize_image(low_res, gray.shape) > 0.5) != truth).sum() > 1000
    assert ((guided_filter.upsample_guided(low_res, gray) > 0.5) != truth).sum() < 10


def test_tile_core_excludes_the_inner_border():
    for tile in tiles.plan_tiles((400, 100), 100)[1:-1]:
        assert 12 <= tile.core_in_box[0].start < tile.core_in_box[0].stop <= 88
