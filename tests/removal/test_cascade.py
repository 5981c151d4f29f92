import cv2
import jax
import numpy as np
import pytest
from helpers import load_dataset

from silt_jax import images, scenes
from silt_jax.ops.arrays import apply_closing
from silt_jax.removal.cascade import loss, network, pyramid
from silt_jax.removal.cascade.examples import PairGenerator, cut_levels
from silt_jax.removal.gain.log_gain import apply_gain
from silt_jax.removal.windows import create_full_window, plan_windows
from silt_jax.synthetic.shadows import Pair

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("shape", "expected"), [((100, 120), 0), ((480, 640), 0), ((641, 9), 1), ((3000, 4001), 3)])
def test_window_is_first_refined_at_up_to_two_and_a_half_times_its_estimate(shape, expected):
    assert pyramid.count_halvings(shape, 256) == expected


def run_pyramid(shape, estimates, refine_fn=lambda estimate: estimate, region=None):
    """Returns the full-size estimate, and the number of refined tiles at each level."""
    tile_counts, image, result = [], np.zeros((*shape, 3), np.uint8), np.zeros((*shape, 4), np.float32)

    def map_tiles(tiles):
        results = [(tile, refine_fn(arrays["estimate"])) for tile, arrays in tiles]
        tile_counts.append(len(results))
        return results

    for core, values in pyramid.refine_to_full_size(image, image[..., 0], estimates, map_tiles, region):
        result[core] += values
    return result, tile_counts


def test_pyramid_refines_each_level_once_and_only_upsamples_a_faint_gain():
    shape, estimate = (900, 1300), np.zeros((256, 256, 4), np.float32)
    estimate[20:60, 30:90], estimate[200:240, 170:230] = 1, 0.02
    result, tile_counts = run_pyramid(shape, [(create_full_window(shape), estimate)], lambda x: x * 2)
    np.testing.assert_allclose(result[80:200, 160:450], 8, atol=1e-3)  # Three levels.
    np.testing.assert_allclose(result[720:830, 1000:1150], 0.02, atol=1e-5)
    assert tile_counts[-1] <= 6 and not result[400:600].any()  # Of 24 tiles.


@pytest.mark.parametrize("box", [np.s_[0:50, 0:70], np.s_[31:200, 250:333], np.s_[199:200, 5:6]])
def test_sampled_region_equals_that_region_of_the_resized_layer(box):
    values = cv2.GaussianBlur(RNG.random((64, 90, 4), np.float32), (0, 0), 1)
    layer, region = pyramid.Layer(values, np.s_[20:420, 40:706]), np.s_[10:210, 20:353]
    shifted_box = tuple(slice(a.start + b.start, a.stop + b.start) for a, b in zip(box, region, strict=True))
    expected = images.resize_image(values, (200, 333))[box]
    np.testing.assert_allclose(layer.sample_region(shifted_box, np.array([2, 2])), expected, atol=5e-3)


def test_overlapping_windows_of_several_sizes_sum_to_one_gain():
    mask = cv2.circle(np.zeros((700, 1500), np.uint8), (300, 480), 150, 255, -1)
    mask[100:120, 50:1450] = 255
    windows = plan_windows(mask)
    result, _ = run_pyramid(mask.shape, [(window, np.ones((256, 256, 4), np.float32)) for window in windows])
    assert len(windows) > 3 and len({mask[window.box].shape for window in windows}) == 2
    np.testing.assert_allclose(result[mask > 0], 1, atol=3e-3)


@pytest.mark.parametrize("region", [np.s_[0:1, 0:1], np.s_[400:460, 430:700], np.s_[890:900, 1100:1300]])
def test_region_gets_its_values_in_the_whole_result_from_fewer_tiles(region):
    shape = 900, 1300
    estimates = [(create_full_window(shape), RNG.random((256, 256, 4), np.float32) + 1)]
    (expected, all_counts), (actual, counts) = (
        run_pyramid(shape, estimates, lambda x: x + x[::-1, ::-1], each) for each in (None, region)
    )
    np.testing.assert_array_equal(actual[region], expected[region])
    assert counts[-1] <= all_counts[-1] / 4


@pytest.mark.parametrize("size", [150, 200, 256])
def test_transforms_map_each_training_level_to_the_next(size):
    scene = scenes.generate(1, (size, size))
    ramps = np.uint8(np.indices((size, size))[[0, 1, 1]].transpose(1, 2, 0))  # Each pixel holds its own position.
    example = cut_levels(np.random.default_rng(size), Pair(ramps, ramps, scene.mask), scene.mask, 128)
    levels = example["image"].astype(np.float32)
    for level, transform in enumerate(example["transform"]):
        error = jax.jit(loss._upsample_crop)(levels[level], transform) - levels[level + 1]
        assert np.abs(error[2:-2, 2:-2]).max() < 1.5 and abs(error[2:-2, 2:-2].mean()) < 0.6
    assert 0 < example["mask"][2].mean() < 255


def test_visible_error_is_the_rms_for_an_offset_and_higher_for_a_line_or_a_flattened_texture():
    target = np.broadcast_to(np.float32([0.45, 0.55] * 16)[:, None], (4, 32, 32, 3))
    result = target.copy()
    result[1] += 0.05
    result[2, 16:18] += 0.05 * 4  # The same RMS.
    result[3] = 0.5
    exact, offset, line, flat = jax.jit(loss.compute_visible_error)(result, target)
    assert (exact, offset) == pytest.approx((1e-3, 0.05), abs=1e-4) and line > 1.5 * offset and flat > 1.5 * offset


def test_closing_matches_opencv():
    array = RNG.random((20, 30), np.float32)
    expected = cv2.morphologyEx(array, cv2.MORPH_CLOSE, np.ones((5, 5)))
    np.testing.assert_array_equal(jax.jit(apply_closing, static_argnums=1)(array, 2), expected)


def test_standardized_block_stays_active_however_negative_its_bias_becomes():
    block, x = network.ResidualBlock(standardize=True), RNG.standard_normal((1, 4, 4, 8), np.float32)
    variables = jax.jit(block.init)(jax.random.key(0), x, None)
    expected = jax.jit(block.apply)(variables, x, None)
    variables["params"]["conv1"]["bias"] -= 30
    np.testing.assert_allclose(jax.jit(block.apply)(variables, x, None), expected, atol=1e-4)
    assert np.abs(expected - x).mean() > 0.05


def test_gain_is_bounded_so_that_an_outlier_has_a_finite_loss():
    local_network, image = network.LocalNetwork(np.float32), RNG.random((1, 16, 16, 3), np.float32)
    inputs = image, image[..., 0], np.ones((1, 16, 16, 4), np.float32)
    shapes = jax.eval_shape(local_network.init, jax.random.key(0), *inputs)
    variables = jax.tree.map(lambda leaf: RNG.standard_normal(leaf.shape, np.float32), shapes)
    gain = jax.jit(local_network.apply)(variables, *inputs)[..., :3]
    assert np.abs(gain).max() == 4 and np.isfinite(loss.compute_visible_error(apply_gain(image, gain), image)).all()


def test_high_contrast_replaces_that_fraction_of_the_examples_by_deeper_shadows(scenes):
    fields = {f"data.{kind}": scenes / "train" / kind for kind in ("images", "targets")}
    dataset = load_dataset("removal.py:folder", **fields)

    def draw_examples(high_contrast):
        generator = PairGenerator(dataset, 32, is_mixture=False, high_contrast=high_contrast)
        return [generator.draw_example(np.random.default_rng(seed)) for seed in range(60)]

    def compute_darkest_ratio(examples):
        return np.median([np.percentile(each["image"][0] / (each["target"][0] + 1.0), 3) for each in examples])

    default, mixed, replaced = map(draw_examples, (0, 0.25, 1))
    changed_count = sum(not np.array_equal(a["image"], b["image"]) for a, b in zip(default, mixed, strict=True))
    assert 8 <= changed_count <= 22
    assert compute_darkest_ratio(replaced) < 0.75 * compute_darkest_ratio(default)
