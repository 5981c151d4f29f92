"""Training a model further, unlabelled images, and the built-in detector."""

import shutil

import cv2
import numpy as np
import pytest
import safetensors.numpy
from helpers import REAL_DATA, create_tiny_config, load_image, needs_real_data, read_summary, save_image

import silt_jax
from silt_jax import SiltError
from silt_jax.config import resolve_defaults
from silt_jax.detection import embeddings
from silt_jax.detection.plan import DetectionPlan
from silt_jax.host import storage
from silt_jax.models import initialization, weights
from silt_jax.models.encoders import ENCODERS
from silt_jax.models.unet import UNet
from silt_jax.removal.spec import save_model
from silt_jax.removal.train import RemovalPlan
from silt_jax.runtime.trainer import Trainer
from silt_jax.scenes import generate


def test_default_config_starts_from_builtin_detector_unless_an_encoder_is_set():
    def get_defaults(**fields):
        config = resolve_defaults(silt_jax.load_config("configs/folder.py", fields))
        return config.start_from, config.encoder, config.image_size, config.augment.common

    assert get_defaults() == ("builtin", "dinov2_small", 384, False)
    assert get_defaults(encoder="resnet18") == ("", "resnet18", 512, True)
    assert get_defaults(pretrained=False) == get_defaults(start_from="") == ("", "efficientnet_b3", 512, True)


def test_a_run_that_began_with_the_old_defaults_keeps_them(tmp_path, monkeypatch):
    storage.write_json(tmp_path / "run.json", {"format_version": 2, "config": {"encoder": "efficientnet_b3"}})
    monkeypatch.setattr("silt_jax.runtime.rounds.run_plan", lambda plan, _: plan.config)
    config = silt_jax.train(silt_jax.load_config("configs/folder.py"), tmp_path)
    assert (config.encoder, config.image_size, config.rounds, config.epochs) == ("efficientnet_b3", 512, 7, 5)


@pytest.mark.parametrize(("version", "expected"), [(3, (0.83, False)), (4, (0.5, True))])
def test_run_resumes_with_the_builtin_detector_that_it_started_from(version, expected, builtin, tmp_path, monkeypatch):
    storage.write_json(tmp_path / "run.json", {"format_version": version, "config": {"start_from": "builtin"}})
    monkeypatch.setattr("silt_jax.runtime.rounds.run_plan", lambda plan, _: plan)
    plan = silt_jax.train(silt_jax.load_config("configs/folder.py"), tmp_path)
    assert (
        plan.config.shadow_weight,
        "adapters" in plan.create_objective(1).variables["params"]["encoder"],
    ) == expected


def test_a_detector_or_a_remover_starts_from_a_models_network_and_weights(run, tmp_path):
    plan = DetectionPlan(silt_jax.load_config("configs/folder.py", {"start_from": run}))
    assert (plan.config.encoder, plan.config.image_size) == ("resnet_tiny", 32)
    stored = safetensors.numpy.load_file(run / "model/model.safetensors")
    np.testing.assert_equal(weights.convert_to_tensors(plan.create_objective(1).variables), stored)

    small = RemovalPlan(silt_jax.load_config("configs/removal.py:demo", {"seed": 1}))
    save_model(tmp_path, small.spec, variables := small.create_objective().variables)
    actual = (
        RemovalPlan(silt_jax.load_config("configs/removal.py", {"start_from": tmp_path})).create_objective().variables
    )
    np.testing.assert_equal(weights.convert_to_tensors(actual), weights.convert_to_tensors(variables))
    with pytest.raises(SiltError, match=r"Use configs/removal\.py"):
        RemovalPlan(silt_jax.load_config("configs/ddpm.py", {"start_from": tmp_path}))


def test_fine_tuning_rate_falls_for_short_rounds(run):
    plan = DetectionPlan(silt_jax.load_config("configs/folder.py", {"start_from": run, "recipe": "paper"}))

    def get_rate(steps):
        optimizer = plan.create_objective(steps).optimizer
        return -optimizer.update(1.0, optimizer.init(0.0))[0]

    assert [get_rate(4), get_rate(100), get_rate(5000)] == pytest.approx([1e-5, 5e-5, 5e-5], rel=1e-3)


@pytest.mark.parametrize("from_a_model", [True, False])
def test_unlabelled_images_are_labelled_by_the_model_and_trained_on(from_a_model, run, scenes, tmp_path, monkeypatch):
    image_directory, examples = shutil.copytree(scenes / "test/images", tmp_path / "photos"), []
    shutil.copy(scenes / "train/images/scene_000.png", image_directory / "labelled_already.png")
    fields = {
        "data.unlabelled": image_directory,
        "data.test_images": "",
        "data.test_masks": "",
        "start_from": run if from_a_model else "",
    }
    fit = Trainer.run_steps
    monkeypatch.setattr(
        "silt_jax.runtime.trainer.Trainer.run_steps",
        lambda self, sampler, example, *rest: (examples.append(example(12, 0)), fit(self, sampler, example, *rest)),
    )
    summary = silt_jax.train(create_tiny_config(scenes, epochs=14, **fields), tmp_path / "run")
    assert (summary["train_images"], summary["model_labelled_images"]) == (15, 3)
    labels, image = (
        tmp_path / "run/labels",
        silt_jax.images.resize_image(load_image(image_directory / "scene_012.png"), (32, 32)),
    )
    assert [np.array_equal(example["image"], image) for example in examples] == [from_a_model, True]
    assert all(example["mask"].any() for example in examples)
    assert silt_jax.scoring.score_masks(labels / "final/model-labelled", scenes / "test/true_masks")["ber"] < 30
    if from_a_model:
        before, after = (
            safetensors.numpy.load_file(each / "model/model.safetensors") for each in (run, tmp_path / "run")
        )
        assert all(np.array_equal(before[name], after[name]) == ("running" in name) for name in before)
        first = load_image(labels / "round_0/model-labelled/scene_012.png") > 0
        np.testing.assert_array_equal(first, silt_jax.load_detector(run)(image_directory / "scene_012.png"))


def test_a_frozen_encoder_runs_once_for_each_image_and_is_left_out_of_a_compact_model(tiny_dinov2, scenes, tmp_path):
    fields = {"encoder": "tiny", "pretrained": True, "augment.common": False, "augment.counterfeit": False}
    fields |= {"compact": True, "rounds": 1, "authors_protocol": False, "precision": "float32"}
    summary = silt_jax.train(create_tiny_config(scenes, **fields), tmp_path / "run")
    assert len(list((tmp_path / "cache/embeddings").iterdir())) == 15 and summary["test"]["silt_ber"] is None
    stored = safetensors.numpy.load_file(tmp_path / "run/model/model.safetensors")
    assert not stored.keys() & {f"encoder.{name}" for name in tiny_dinov2}
    detector = silt_jax.load_detector(tmp_path / "run")  # It computes the embeddings afresh.
    for path in (scenes / "test/images").iterdir():
        save_image(tmp_path / "found" / path.name, detector(path))
    actual = silt_jax.scoring.score_masks(tmp_path / "found", scenes / "test/true_masks")["ber"]
    assert actual == pytest.approx(read_summary(tmp_path / "run")["test"]["ber"], abs=0.3) and actual < 30
    with pytest.raises(SiltError, match="compact needs a frozen"):
        silt_jax.train(create_tiny_config(scenes, rates="encoder.blocks.0=0.1", **fields), tmp_path / "adapted")


def test_embedding_cache_is_bounded_and_keyed_by_the_weights(tiny_dinov2, tmp_path, monkeypatch):
    monkeypatch.setattr(embeddings, "MAX_BYTES", 3 * 1000)  # One takes 640 bytes, and 128 more on disk.
    network, image_directory = (
        UNet(ENCODERS["tiny"]),
        np.random.default_rng(0).integers(256, size=(6, 32, 32, 3), dtype=np.uint8),
    )
    results = []
    for seed in (0, 1):
        embed = embeddings.Embeddings(network, initialization.create_random_variables(network, seed), "float32")
        results.append([embed(image) for image in image_directory])
        np.testing.assert_array_equal([embed(image) for image in image_directory], results[-1])
        assert 3 <= len(cached_paths := list((tmp_path / "cache/embeddings").iterdir())) <= 4
    assert not np.array_equal(*results) and all(
        any(np.array_equal(np.load(path), each) for each in results[1]) for path in cached_paths
    )


def test_tiles_find_small_shadows_and_the_whole_view_large_ones(run, monkeypatch):
    image = np.full((1200, 1600, 3), 200, np.uint8)
    image[:, :800] = image[600:616, 1200:1216] = 60

    def detect_at_points(**options):
        detector = silt_jax.load_detector(run, **options)
        # A network that calls shadow what is much darker than the rest of its view.
        detector.predictor.forward = lambda _, image: (
            0.8 * (image[..., 0] < image.max(axis=(-3, -2, -1))[..., None, None] / 2)
        )
        return detector(image)[608, [400, 1208, 1500]].tolist()

    assert detect_at_points() == [True, False, False] and detect_at_points(threshold=0.9) == [False] * 3
    assert detect_at_points(tile_size=128) == [True, True, False]
    monkeypatch.setattr("silt_jax.detection.scales._MAX_UNTILED_PIXELS", 10**6)
    monkeypatch.setattr("silt_jax.detection.scales._FIXED_TILE_SCALE", 4)
    assert detect_at_points() == [True, True, False] and detect_at_points(tile_size=0) == [True, False, False]


def test_builtin_remover_raises_psnr_with_and_without_a_mask(builtin):
    scene = generate(1000)
    results = silt_jax.load_remover()([scene.photo] * 2, [scene.mask, None])
    assert all(cv2.PSNR(result, scene.shadow_free) > cv2.PSNR(scene.photo, scene.shadow_free) + 5 for result in results)


@needs_real_data
def test_the_built_in_detector_finds_real_shadows(builtin, tmp_path):
    for path in sorted((REAL_DATA / "sbu-dev/ShadowImages").iterdir())[::40]:
        save_image(tmp_path / f"found/{path.stem}.png", builtin(path))
        save_image(tmp_path / f"truth/{path.stem}.png", load_image(REAL_DATA / f"sbu-dev/ShadowMasks/{path.stem}.png"))
    assert silt_jax.scoring.score_masks(tmp_path / "found", tmp_path / "truth")["ber"] < 8
