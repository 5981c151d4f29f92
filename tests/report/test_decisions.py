"""End-to-end tests of training, review decisions and export."""

import json

import numpy as np
import pytest
from etils import epath
from helpers import create_tiny_config, load_image, read_summary, save_image
from pycocotools.coco import COCO

import silt_jax
from silt_jax import images
from silt_jax.data.dataset import Dataset
from silt_jax.data.decisions import Decision
from silt_jax.data.label_store import LabelStore
from silt_jax.report.review import Review
from silt_jax.runtime.trainer import Trainer


def test_coco_round_trip_applies_review_decisions(scenes, silt, tmp_path, monkeypatch):
    train_directory, run = scenes / "train", tmp_path / "run"
    silt(
        "export",
        train_directory / "masks",
        "--photos",
        train_directory / "images",
        "--format",
        "coco",
        "--out",
        tmp_path / "given",
    )
    fields = {"data.masks": tmp_path / "given/annotations.json"}
    silt_jax.train(create_tiny_config(scenes, rounds=1, **fields), run)
    changed = [
        f"scene_{index:03d}"
        for index in range(12)
        if (
            load_image(run / f"labels/round_1/scene_{index:03d}.png")
            != load_image(train_directory / f"masks/scene_{index:03d}.png")
        ).any()
    ]
    accepted, rejected, corrected, *_ = changed
    decisions = {"format_version": 1, "run": read_summary(run)["review_id"], "rounds": {accepted: 1, rejected: 0}}
    (tmp_path / "decisions.json").write_text(json.dumps(decisions | {"run": "other"}))
    assert "another run" in silt("review", run, tmp_path / "decisions.json", status=1)
    (tmp_path / "decisions.json").write_text(json.dumps(decisions))
    silt("review", run, tmp_path / "decisions.json")

    expected = {
        accepted: load_image(run / f"labels/round_1/{accepted}.png"),
        rejected: load_image(train_directory / f"masks/{rejected}.png"),
        corrected: images.encode_mask(np.tri(120, 160, dtype=bool)),
    }
    run_steps = Trainer.run_steps

    def correct_while_training(*arguments):
        Review(epath.Path(run)).save_correction(corrected, expected[corrected])
        run_steps(*arguments)

    monkeypatch.setattr(Trainer, "run_steps", correct_while_training)
    store = LabelStore(run)
    silt_jax.train(create_tiny_config(scenes, rounds=2, **fields), run)
    assert f'"{corrected}": "corrected"' in (run / "report.html").read_text()
    with store.open_examples(1, Dataset(create_tiny_config(scenes, **fields)), size=32, tile_size=0) as load_example:
        for name in (rejected, corrected):
            np.testing.assert_array_equal(
                load_example(int(name[-3:]))["mask"], images.resize_image(expected[name], (32, 32))
            )
            np.testing.assert_array_equal(load_image(run / f"labels/round_2/{name}.png"), expected[name])
    silt("export", run, "--out", tmp_path / "back")
    input_coco, exported = (COCO(tmp_path / directory / "annotations.json") for directory in ("given", "back"))
    for image_id, image in exported.imgs.items():
        name, annotations = image["file_name"].removesuffix(".png"), exported.imgToAnns[image_id]
        actual = images.encode_mask(np.any([exported.annToMask(annotation) for annotation in annotations], axis=0))
        np.testing.assert_array_equal(actual, expected.get(name, load_image(run / f"labels/final/{name}.png")))
        assert name != rejected or annotations == input_coco.imgToAnns[image_id]


def test_decision_keeps_a_final_mask_that_was_edited_in_another_program(run_copy):
    review, mask = Review(epath.Path(run_copy)), np.eye(120, 160, dtype=np.uint8) * 255
    for correction in (mask, ~mask):  # An earlier correction is not such an edit.
        assert not review.save_correction("scene_000", correction).edited_paths
    np.testing.assert_array_equal(load_image(path := run_copy / "labels/final/scene_000.png"), ~mask)
    save_image(path, mask[::-1])
    assert review.apply_decisions({"scene_000": Decision(0)}).edited_paths == [epath.Path(path)]
    np.testing.assert_array_equal(load_image(path), mask[::-1])


def test_report_marks_unfinished_run(scenes, tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("silt_jax.runtime.run_directory.RunDirectory.write_summary", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        silt_jax.train(create_tiny_config(scenes), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "unfinished:</strong> 1 of 2 rounds" in page and "was chosen" not in page


def test_export_omits_holdout_masks(scenes, silt, tmp_path):
    silt_jax.train(create_tiny_config(scenes, rounds=1, **{"data.holdout": 3}), run := tmp_path / "run")
    silt("export", run, "--out", tmp_path / "back")
    final, exported = (
        {path.name: load_image(path) for path in directory.iterdir()}
        for directory in (run / "labels/final", tmp_path / "back")
    )
    assert len(exported) == 9
    np.testing.assert_equal(exported, final)
