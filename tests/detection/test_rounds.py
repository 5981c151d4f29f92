"""What a round trains on, restarts and publishes."""

import jax
import numpy as np
import pytest
import safetensors.numpy
from etils import epath
from helpers import create_tiny_config, load_image, read_summary, save_image

import silt_jax
from silt_jax import images
from silt_jax.data.label_store import LabelStore
from silt_jax.detection.plan import DetectionPlan
from silt_jax.detection.predictor import Predictor
from silt_jax.detection.relabel import Relabeler
from silt_jax.labels.items import Item
from silt_jax.labels.masks import MaskFile
from silt_jax.models import weights
from silt_jax.runtime.trainer import Trainer


def test_round_restarts_optimizer_on_previous_masks_and_only_chosen_round_is_published(scenes, tmp_path, monkeypatch):
    records, fit = [], Trainer.run_steps

    def record_fit(self, sampler, example, *rest):
        model = tmp_path / "model/model.safetensors"
        moments = [leaf for leaf in jax.tree.leaves(self._state.opt_state) if leaf.any()]
        records.append(
            {"mask": example(3, 0)["mask"], "moments": moments, "model": model.exists() and model.read_bytes()}
        )
        fit(self, sampler, example, *rest)

    monkeypatch.setattr(Trainer, "run_steps", record_fit)
    monkeypatch.setattr("silt_jax.detection.task.select_round", lambda *_: (1, "it is"))
    silt_jax.train(create_tiny_config(scenes), tmp_path)
    given, first, second, final = (
        load_image(directory / "scene_003.png")
        for directory in (
            scenes / "train/masks",
            *(tmp_path / "labels" / name for name in ("round_1", "round_2", "final")),
        )
    )
    assert (given != first).any() and (first != second).any() and (final == first).all()
    for round_, mask in zip(records, (given, first), strict=True):
        np.testing.assert_array_equal(round_["mask"], images.resize_image(mask, (32, 32)))
        assert not round_["moments"]
    assert (tmp_path / "model/model.safetensors").read_bytes() == records[1]["model"]
    assert read_summary(tmp_path)["test"] == read_summary(tmp_path)["rounds"][0]["test"]


def test_training_starts_from_the_pretrained_weights(run, scenes, tmp_path):
    stored = safetensors.numpy.load_file(run / "model/model.safetensors")
    encoder = {name.removeprefix("encoder."): value for name, value in stored.items() if name.startswith("encoder.")}
    safetensors.numpy.save_file(encoder | {"fc.bias": np.zeros(3)}, tmp_path / "imagenet")
    config = create_tiny_config(scenes, pretrained=True, pretrained_file=tmp_path / "imagenet")
    start = weights.convert_to_tensors(DetectionPlan(config).create_objective(1).variables)
    assert all(np.array_equal(start[f"encoder.{name}"], value) for name, value in encoder.items())


def create_left_mask(width, shape=(64, 64)):
    return np.tile(np.arange(shape[1]) < width, (shape[0], 1))


@pytest.fixture
def tune_mask(scenes, tmp_path):
    """A second round of tuning on one image, by a network whose probability is `network` of its input."""

    def run_tuning(shadow, original, previous, network, **fields):
        image = np.dstack([np.where(shadow, 60, 180).astype(np.uint8)] * 3)
        item = Item("a", save_image(tmp_path / "a.png", image), MaskFile(save_image(tmp_path / "mask.png", original)))
        store, plan = LabelStore(epath.Path(tmp_path)), DetectionPlan(create_tiny_config(scenes, **fields))
        store.write_mask(1, item, images.encode_mask(previous))
        predictor = Predictor(plan.spec)
        predictor.forward = lambda _, image: network(np.asarray(image)[..., 0]).astype(np.float32)
        list(Relabeler(predictor, store, plan.recipe).tune_masks(2, [item]))
        return load_image(tmp_path / "labels/round_2/a.png") > 0

    return run_tuning


def test_the_papers_recipe_fuses_the_local_view(tune_mask):
    def predict_confidently_in_crops(gray):
        return np.where(gray < 0.5, 0.9 if (gray < 0.5).mean() > 0.4 else 0.3, 0)

    np.testing.assert_array_equal(
        tune_mask(
            create_left_mask(16), create_left_mask(4), create_left_mask(4), predict_confidently_in_crops, recipe="paper"
        ),
        create_left_mask(16),
    )
    actual = tune_mask(
        create_left_mask(16),
        create_left_mask(4),
        create_left_mask(4),
        predict_confidently_in_crops,
        recipe="paper",
        **{"tuning.r_filt": 1},
    )
    np.testing.assert_array_equal(actual, create_left_mask(4))


@pytest.mark.parametrize(("recipe", "width"), [("paper", 32), ("anchored", 16)])
def test_only_the_papers_recipe_builds_on_the_last_round(recipe, width, tune_mask):
    actual = tune_mask(
        create_left_mask(32), create_left_mask(16), create_left_mask(32), lambda gray: 0 * gray + 0.4, recipe=recipe
    )
    assert abs(actual.sum(axis=1).mean() - width) < 3


def test_the_papers_acceptance_is_judged_on_the_mask_that_is_saved(tune_mask):
    shadow = create_left_mask(200, (640, 640))
    lined = shadow | (np.arange(640) % 20 == 0)  # Lines that vanish at the network's size hold a tenth of it.
    np.testing.assert_array_equal(
        tune_mask(shadow, lined, lined, lambda gray: 0.9 * (gray < 0.5), recipe="paper"), lined
    )


@pytest.mark.parametrize(("weight", "width"), [(0.5, 32), (0.9, 4)])
def test_the_anchored_recipe_discounts_a_network_trained_to_favor_shadow(weight, width, tune_mask):
    actual = tune_mask(
        create_left_mask(32),
        create_left_mask(4),
        create_left_mask(4),
        lambda gray: 0.8 * (gray < 0.5),
        shadow_weight=weight,
    )
    assert abs(actual.sum(axis=1).mean() - width) < 3


def test_anchored_recipe_erodes_a_margin_that_the_network_has_learned(tune_mask):
    shadow, loose = create_left_mask(128, (256, 256)), create_left_mask(146, (256, 256))
    actual = tune_mask(shadow, loose, loose, lambda gray: 0.45 * (np.arange(32) < 18) + 0 * gray)
    assert abs(actual.sum(axis=1).mean() - 128) < 2


def test_disabled_tuning_keeps_the_masks(tune_mask):
    actual = tune_mask(
        create_left_mask(32),
        create_left_mask(16),
        create_left_mask(16),
        lambda gray: 0.9 * (gray < 0.5),
        **{"tuning.enabled": False},
    )
    np.testing.assert_array_equal(actual, create_left_mask(16))


def test_the_anchored_recipe_keeps_a_shadow_that_the_network_misses_if_it_lies_on_edges(tune_mask):
    thin = create_left_mask(130, (256, 256)) & ~create_left_mask(128, (256, 256))
    np.testing.assert_array_equal(tune_mask(thin, thin, thin, lambda gray: 0 * gray), thin)
