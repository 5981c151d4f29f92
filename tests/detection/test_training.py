import csv
import json
import shutil

import jax
import numpy as np
import optax
from helpers import create_tiny_config, load_image, read_results, read_summary, save_image

import silt_jax
from silt_jax.data.dataset import Dataset
from silt_jax.data.label_store import LabelStore
from silt_jax.detection.objective import compute_weighted_cross_entropy, make_loss
from silt_jax.errors import ErrorCollector
from silt_jax.labels.items import Item
from silt_jax.labels.lists import read_list
from silt_jax.models.layers import Training


def test_loss_applies_shadow_weight():
    actual = compute_weighted_cross_entropy(np.zeros(2), np.array([1.0, 0.0]), shadow_weight=0.7)
    np.testing.assert_allclose(actual, np.log(2) * np.array([0.7, 0.3]), rtol=1e-6)


def test_weighted_cross_entropy_and_its_gradient_match_optax():
    logits, mask = np.meshgrid(np.float32([-200, -30, -2, 0, 1e-3, 5, 200]), np.float32([0, 0.3, 1]))

    def compute_expected(logits):
        shadow, lit = (optax.sigmoid_binary_cross_entropy(logits, np.full_like(mask, label)) for label in (1, 0))
        return 0.7 * mask * shadow + 0.3 * (1 - mask) * lit

    loss_fns = (lambda logits: compute_weighted_cross_entropy(logits, mask, shadow_weight=0.7)), compute_expected
    actual, expected = (jax.jvp(loss_fn, (logits,), (np.ones_like(logits),)) for loss_fn in loss_fns)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)


def test_a_run_improves_its_masks_and_reports_what_scoring_finds(run, scenes, silt, tmp_path):
    summary = read_summary(run)
    assert (summary["format_version"], summary["train_images"], len(summary["rounds"])) == (4, 12, 2)
    assert summary["labels"]["ber"] < 0.8 * summary["original_labels"]["ber"]

    def score_ber(*arguments):
        return json.loads(silt("score", "masks", *arguments, "--json"))["ber"]

    assert score_ber(run / "labels/final", scenes / "train/true_masks") == summary["labels"]["ber"]
    silt("detect", "--model", run, "--out", tmp_path, "--probabilities", "--overlay", scenes / "test/images")
    assert score_ber(tmp_path, scenes / "test/true_masks") == summary["test"]["ber"]


def test_evaluation_data_does_not_affect_training(run, scenes, tmp_path):
    silt_jax.train(
        create_tiny_config(scenes, **{f"data.{name}": "" for name in ("true_masks", "test_images", "test_masks")}),
        tmp_path,
    )
    assert read_results(tmp_path) | {"summary.json": ""} == read_results(run) | {"summary.json": ""}
    assert read_summary(tmp_path)["chosen_round"] == read_summary(run)["chosen_round"]


def test_tuned_masks_are_what_the_next_round_and_other_runs_train_on(run, scenes):
    chosen = read_summary(run)["chosen_round"]
    listed = Dataset(create_tiny_config(scenes, **{"data.images": run / "labels/train.txt", "data.masks": ""}))
    data = Dataset(create_tiny_config(scenes, **{"data.non_shadow": scenes / "test/targets"}))
    with LabelStore(run).open_examples(chosen, data, size=32, tile_size=0) as example:
        for index in range(12):
            np.testing.assert_array_equal(example(index)["mask"], listed[index]["mask"])
        assert not np.array_equal(example(0)["mask"], data[0]["mask"])
        assert len(data) == 15 and not example(14)["mask"].any()


def test_paper_recipe_handles_tiles_and_special_characters_in_names(scenes, tmp_path):
    names = ["=SUM(1)", "flight2/<img src=x onerror=alert(1)>", *"abcdefghij"]
    for n, name in enumerate(names):
        mask = load_image(scenes / f"train/masks/scene_{n:03d}.png")
        save_image(tmp_path / f"images/{name}.png", load_image(scenes / f"train/images/scene_{n:03d}.png"))
        save_image(
            tmp_path / f"masks/{name}.png",
            mask if n else np.tile(np.arange(160, dtype=np.uint8) // 2, (120, 1)),
        )
    fields = {"data.images": tmp_path / "images", "data.masks": tmp_path / "masks", "data.true_masks": ""}
    fields |= {"recipe": "paper", "rounds": 1, "data.tile_size": 120, "precision": "float16", "remat": True}
    fields["tuning.r_corr"] = 0.86  # At the default, so small a network may have no proposal accepted.
    fields |= {"data.val_images": scenes / "test/targets", "data.val_masks": scenes / "test/true_masks"}
    summary = silt_jax.train(create_tiny_config(scenes, **fields, **{"data.truth_polarity": "white"}), tmp_path / "run")
    assert "validation" in summary["chosen_because"] and summary["test"]["ber"] < 35

    # A mask without shadow is never tuned by the paper's rule, and keeps even its grades.
    np.testing.assert_array_equal(
        load_image(tmp_path / "run/labels/final/=SUM(1).png"), load_image(tmp_path / "masks/=SUM(1).png")
    )
    for name in names[1:]:
        before, after = (
            load_image(tmp_path / directory / f"{name}.png") > 127 for directory in ("masks", "run/labels/final")
        )
        assert (before & after).sum() > 0.85 * before.sum()
    with (tmp_path / "run/labels/changes.csv").open(newline="") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert float(rows["'=SUM(1)"]["changed"]) == 0 < sum(float(row["added"]) for row in rows.values())
    page = (tmp_path / "run/report.html").read_text()
    assert "u003cimg src=x" in page and "<img src=x" not in page and "http" not in page
    assert silt_jax.load_detector(tmp_path / "run").predictor.spec.tile_size == 120


def test_ignored_pixels_count_in_neither_the_loss_nor_the_score(scenes, tmp_path, silt):
    for path in (scenes / "train/true_masks").iterdir():
        save_image(tmp_path / "void" / path.name, np.where(np.arange(160) < 80, load_image(path) // 255, np.uint8(255)))
        save_image(tmp_path / "half" / path.name, load_image(path) | np.uint8(255) * (np.arange(160) >= 80))
    assert json.loads(silt("score", "masks", tmp_path / "half", tmp_path / "void", "--json"))["ber"] == 0

    class IdentityNetwork:
        def apply(self, logits, *_, **__):
            return logits, {}

    example = Dataset(create_tiny_config(scenes, **{"data.masks": tmp_path / "void"}))[0]
    loss = make_loss(
        IdentityNetwork(), optax.sigmoid_binary_cross_entropy, lambda key, image, mask: (image, mask[:, ::-1])
    )
    training = Training(jax.random.split(jax.random.key(0), 1), np.ones(1))
    batch = {name: value[None] for name, value in example.items()}
    gradient = jax.grad(lambda logits: loss(logits, batch, training)[0].sum())(np.zeros((1, 32, 32)))
    assert gradient[..., 16:].all() and not gradient[..., :16].any()


def test_later_rounds_preserve_user_files_in_the_outputs(run, scenes, tmp_path, monkeypatch):
    directory = shutil.copytree(run, tmp_path / "run")
    user_paths = [
        save_image(directory / name, np.eye(120, 160, dtype=bool))
        for name in ("labels/final/scene_001.png", "labels/final/new.png", "model/notes.png")
    ]
    monkeypatch.setattr("silt_jax.detection.task.select_round", lambda *_: (3, "it is"))
    silt_jax.train(create_tiny_config(scenes, rounds=3), directory)
    assert all(load_image(path).sum() == 120 for path in user_paths)
    assert (directory / "labels/final/scene_002.png").read_bytes() == (
        directory / "labels/round_3/scene_002.png"
    ).read_bytes()


def test_the_list_of_tuned_masks_outlives_the_cache(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("SILT_CACHE_DIR", str(tmp_path / "cache"))
    item = Item("a", save_image(tmp_path / "cache/unpacked/a.png", np.eye(4, dtype=bool)))
    store = LabelStore(tmp_path / "run")
    store.write_mask(1, item, np.zeros((4, 4), np.uint8))
    store.publish_round(1, [item])
    shutil.rmtree(tmp_path / "cache")
    (listed,) = read_list(tmp_path / "run/labels/train.txt", ErrorCollector())
    assert load_image(listed.image).sum() == 4


def test_correct_masks_are_published_unchanged(scenes, tmp_path):
    summary = silt_jax.train(
        create_tiny_config(scenes, rounds=1, **{"data.masks": scenes / "train/true_masks"}), tmp_path
    )
    assert (summary["labels_round"], summary["chosen_round"], summary["labels"]["ber"]) == (0, 1, 0)
    assert silt_jax.scoring.score_masks(tmp_path / "labels/final", scenes / "train/true_masks")["ber"] == 0
