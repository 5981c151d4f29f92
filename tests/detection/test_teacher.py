"""Label tuning from a starting model that judges the masks."""

import shutil

import numpy as np
import optax
import pytest
import safetensors.numpy
from etils import epath
from helpers import create_tiny_config, load_image, save_image

import silt_jax
from silt_jax import images
from silt_jax.detection.predictor import Predictor
from silt_jax.detection.spec import Spec
from silt_jax.detection.teacher import Teacher, assess_teacher, compute_posterior
from silt_jax.labels.items import Item
from silt_jax.labels.masks import MaskFile

COLUMNS = np.tile(np.arange(64), (64, 1))


def test_posterior_multiplies_the_odds_by_the_tempered_likelihood_ratio():
    # A marked pixel has the ratio 0.8 / 0.025 = 32, and 32 ** 0.4 = 4.
    posterior = compute_posterior(np.array([0.2, 0.5]), np.array([1.0, 0.0]), 0.025, 0.2)
    lit_odds = (0.2 / 0.975) ** 0.4
    np.testing.assert_allclose(posterior, [0.5, lit_odds / (1 + lit_odds)])


@pytest.mark.parametrize(
    ("matched_count", "contrast", "total", "false_positive_count", "trust", "expected"),
    [
        (3, 1.1, 90, 2, "", (True, False)),
        (3, 0.9, 110, 2, "", (True, False)),
        (3, 1.1, 110, 1, "", (False, False)),  # Masks that it confirms are not noisy.
        (3, 0.9, 90, 2, "", (False, False)),
        (3, 0.9, 90, 12, "", (True, False)),
        (2, 1.1, 110, 1, "", (False, True)),
        (0, 0.9, 90, 1, "model", (True, False)),
        (9, 1.1, 110, 1, "labels", (False, False)),
    ],
)
def test_teacher_is_preferred_if_it_matches_masks_that_look_noisy(
    matched_count, contrast, total, false_positive_count, trust, expected
):
    edges = {"edge_contrast": contrast, "edge_total": total, "original_edge_contrast": 1, "original_edge_total": 100}
    counts = {
        "counts": [50, 1, 100 - false_positive_count, false_positive_count],
        "mask_counts": [2, 1, 2, 1],
    }  # A BER of 33.
    rows = [{"matched_fraction": index < matched_count, **counts, **edges} for index in range(10)]
    assessment = assess_teacher(rows, trust)
    assert (assessment["is_preferred"], assessment["is_out_of_domain"]) == expected


def test_teacher_estimates_error_rates_and_softens_only_masks_that_it_partly_confirms(tmp_path):
    image = np.dstack([np.uint8(np.where(COLUMNS < 32, 60, 180))] * 3)
    masks = {"shifted": (COLUMNS >= 8) & (COLUMNS < 36), "unconfirmed": COLUMNS >= 48}
    image_path = save_image(tmp_path / "image.png", image)
    items = [
        Item(name, image_path, MaskFile(save_image(tmp_path / f"{name}.png", mask))) for name, mask in masks.items()
    ]
    predictor = Predictor(Spec("resnet_tiny", 64, shadow_weight=0.5))
    predictor.forward = lambda _, batch: np.where(np.asarray(batch)[..., 0] < 0.5, 0.95, 0.05)
    teacher = Teacher(epath.Path(tmp_path / "teacher"), predictor)
    assessment = assess_teacher(list(teacher.compare_with_masks(items))[:1], "")
    rates = assessment["false_negative_rate"], assessment["false_positive_rate"]
    assert rates == pytest.approx((8 / 32, 4 / 32), abs=1e-3)

    shifted, unconfirmed = (
        teacher.compute_targets(assessment, i, images.encode_mask(masks[i.id][None])) for i in items
    )
    # The odds are 19 or 1 / 19, times 6 ** 0.4 where the mask marks and (2 / 7) ** 0.4 elsewhere.
    np.testing.assert_allclose(shifted[0, 0, [0, 16, 34, 60]] / 255, [0.920, 0.975, 0.097, 0.031], atol=0.006)
    np.testing.assert_array_equal(unconfirmed[0] > 0, masks["unconfirmed"])

    predictor.forward = lambda _, batch: np.broadcast_to(COLUMNS < 20, batch.shape[:-1]).astype(np.float32)
    (row,) = teacher.compare_network(items[:1])
    assert row == {"consensus": (12 * 64, 12 * 64, 28 * 64, 0), "original_masks": (12 * 64, 16 * 64, 28 * 64, 8 * 64)}


def test_run_removes_false_shadow_and_keeps_the_starting_model_if_training_declines(run, scenes, tmp_path, monkeypatch):
    for path in (scenes / "train/true_masks").iterdir():
        save_image(
            tmp_path / "masks" / path.name, (load_image(path) > 0) | (np.arange(160) < 40 * (int(path.stem[-1]) % 2))
        )
    monkeypatch.setattr("silt_jax.detection.round_selection._MAX_CONSENSUS_BER", 0)
    fields = {"start_from": run, "data.masks": tmp_path / "masks", "tuning.trust": "model", "rounds": 1}
    summary = silt_jax.train(create_tiny_config(scenes, **fields), tmp_path / "run")
    assert summary["labels"]["ber_non_shadow"] < 0.3 * summary["original_labels"]["ber_non_shadow"]
    assert (summary["chosen_round"], summary["labels_round"]) == (0, 1)
    assert summary["test"] == summary["start"]["test"] != summary["rounds"][0]["test"]
    start, result = (safetensors.numpy.load_file(path / "model/model.safetensors") for path in (run, tmp_path / "run"))
    np.testing.assert_equal(result, start)
    assert "it is the starting model" in (tmp_path / "run/report.html").read_text()

    shutil.rmtree(tmp_path / "run/teacher")
    assert (
        silt_jax.train(create_tiny_config(scenes, **fields | {"rounds": 2}), tmp_path / "run")["start"]
        == summary["start"]
    )


def test_out_of_domain_model_trains_faster_and_leaves_masks_untuned_until_it_learns_them(
    run, scenes, tmp_path, monkeypatch
):
    for path in (scenes / "train/true_masks").iterdir():
        save_image(tmp_path / "masks" / path.name, np.roll(load_image(path), 80, axis=1))
    rates, adamax = [], optax.adamax
    monkeypatch.setattr(optax, "adamax", lambda schedule: rates.append(schedule(0)) or adamax(schedule))
    fields = {"start_from": run, "data.masks": tmp_path / "masks", "data.polarity": "white", "learning_rate": None}
    summary = silt_jax.train(create_tiny_config(scenes, rounds=1, epochs=1, **fields), tmp_path / "run")
    assert summary["start"]["is_out_of_domain"] and rates[-1] == pytest.approx(5 * rates[0])
    assert summary["rounds"][0]["tuning"]["changed"] == 0 == summary["labels_round"]
