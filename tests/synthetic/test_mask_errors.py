import numpy as np

from silt_jax import images, scenes
from silt_jax.synthetic import mask_errors, pair_edits, shadows, transforms

SCENE = scenes.generate(1000, (300, 300))
SHADOW = images.is_shadow(SCENE.mask)


def test_loose_mask_covers_the_shadow_with_a_margin():
    for seed in range(8):
        painted = mask_errors.paint_loose_mask(np.random.default_rng(seed), SCENE.mask) > 0
        assert painted[SHADOW].mean() > 0.99 and painted.sum() > 1.05 * SHADOW.sum()


def test_simulated_masks_are_near_the_truth_and_often_soft():
    masks = np.stack(
        [mask_errors.simulate_mask(np.random.default_rng(seed), SCENE.mask, SCENE.shadow_free) for seed in range(30)]
    )
    assert np.median((images.is_shadow(masks) != SHADOW).mean(axis=(1, 2))) < 0.04
    assert 0.25 < np.mean([len(np.unique(mask)) > 100 for mask in masks]) < 0.8


def test_false_positives_lie_on_dark_regions():
    image = np.uint8(4 * np.indices((64, 64, 3))[1])
    masks = np.stack([mask_errors.simulate_false_positive(np.random.default_rng(seed), image) for seed in range(20)])
    assert masks[:, :, :4].mean() > 50 and not masks[:, :, 40:].any()


def test_deepening_keeps_lit_pixels_and_exposure_matching_undoes_a_drift():
    pair = shadows.Pair(SCENE.photo, SCENE.shadow_free, SCENE.mask)
    deepened = np.mean([pair_edits.deepen_shadow(np.random.default_rng(seed), pair).image for seed in range(8)], axis=0)
    assert np.median(np.abs(deepened - SCENE.photo)[~SHADOW]) == 0
    assert deepened[SHADOW].mean() < 0.92 * SCENE.photo[SHADOW].mean()
    drifted = np.uint8(SCENE.shadow_free * [0.8, 0.9, 1])
    assert (
        np.abs(transforms.match_exposure(SCENE.photo, drifted, SCENE.mask) - SCENE.shadow_free.astype(int)).mean() < 1.5
    )


def create_step_pair(*levels):
    """Returns a gray surface with a vertical band at each of `levels`, of which 200 is lit."""
    image = np.repeat(np.uint8(levels), 256 // len(levels))[None, :, None].repeat(256, axis=0).repeat(3, axis=2)
    return shadows.Pair(image, np.full_like(image, 200), np.where(image[..., 0] < 150, 255, 0).astype(np.uint8))


def test_graded_mask_rises_with_the_attenuation():
    pair = create_step_pair(200, 160, 120, 80)
    masks = [mask_errors.simulate_graded_mask(np.random.default_rng(seed), pair) for seed in range(10)]
    lit, faint, medium, deep = np.mean(masks, axis=(0, 1))[32::64]
    assert lit < 30 < faint < medium - 50 and deep > 240


def test_underexposure_darkens_only_the_shadow_and_adds_noise_to_it():
    pair = create_step_pair(200, 80)
    edited = np.float32([pair_edits.underexpose_shadow(np.random.default_rng(seed), pair).image for seed in range(6)])
    assert np.abs(edited[:, :, :96] - 200).max() <= 2
    assert edited[:, :, 160:].mean() < 60 and edited[:, :, 160:].std(axis=(1, 2)).mean() > 0.5


def test_uneven_light_only_darkens_and_marks_its_darker_part():
    pair = pair_edits.add_uneven_light(np.random.default_rng(0), create_step_pair(200))
    assert pair.image.max() == 200 and (pair.shadow_free == 200).all()
    assert pair.image[pair.mask > 0, 1].max() <= pair.image[pair.mask == 0, 1].min() < 200


def test_depth_variation_darkens_the_shadow_unevenly_and_nothing_else():
    pair = create_step_pair(200, 80)
    edited = np.stack([pair_edits.vary_shadow_depth(np.random.default_rng(seed), pair).image for seed in range(6)])
    assert (edited[:, :, :120] == 200).all() and (edited <= pair.image).all()
    assert np.ptp(edited[:, :, 140:, 1], axis=(1, 2)).mean() > 15


def test_reduced_resolution_blurs_both_images_alike_and_compresses_only_the_input():
    pair = shadows.Pair(SCENE.photo, SCENE.photo, SCENE.mask)
    image, target, mask = pair_edits.reduce_resolution(np.random.default_rng(0), pair)
    original_detail, target_detail = (np.diff(each.astype(int), axis=1).std() for each in (SCENE.photo, target))
    assert mask is SCENE.mask and target_detail < 0.9 * original_detail
    assert 0.3 < np.abs(image - target.astype(int)).mean() < 5
