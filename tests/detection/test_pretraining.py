import numpy as np
import pytest
import safetensors.numpy
from helpers import get_train_ids, save_image

import silt_jax
from silt_jax import scenes
from silt_jax.data.dataset import Dataset
from silt_jax.detection.plan import DetectionPlan
from silt_jax.detection.pretraining.examples import FINAL_EXAMPLE_WEIGHTS, ExampleGenerator
from silt_jax.tfds_builders import mixture


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The built-in detector's config, on a generated data directory with one or two images in each part."""
    root, generated = tmp_path / "data", map(scenes.generate, range(100))
    monkeypatch.setattr(mixture, "SELECTED", {"dark": ["dark"], "overcast": ["overcast"]})
    for directory in (
        "sbu-train/images",
        *(f"unlabelled/{name}" for name in ("streets", "everyday", "surfaces", "phone", "aerial")),
    ):
        scene = next(generated)
        labels = scene.mask // 255
        labels[:8] = 255
        save_image(root / directory / "labeled.png", scene.photo)
        save_image(root / "model-labels" / directory / "labeled.png", labels)
        save_image(root / directory / "held_out.png", next(generated).photo)
    for split, name in (("train", "listed"), ("test", "unlisted")):
        scene = next(generated)
        save_image(root / f"image-shadow-removal/data/SRD/{split}/shadow/{name}.png", scene.photo)
        save_image(root / f"image-shadow-removal/data/SRD/{split}/shadow_free/{name}_free.png", scene.shadow_free)
    (root / "srd").mkdir()
    (root / "srd/full-size-train.txt").write_text("listed\n")
    dark_object = np.pad(np.full((50, 50, 3), 20, np.uint8), ((25, 25), (25, 25), (0, 0)), constant_values=200)
    save_image(root / "unlabelled/everyday/dark.png", dark_object)
    for name in ("unlabelled/everyday/overcast", "webmorphR.stim/inst/neutral_front/a", "ICDAR-2019-SROIE/data/img/a"):
        save_image(root / f"{name}.png", next(generated).shadow_free)
    for images, masks in (("sbu-dev/ShadowImages", "sbu-dev/ShadowMasks"), ("istd-dev/shadow", "istd-dev/masks")):
        scene = next(generated)
        save_image(root / images / "a.png", scene.photo)
        save_image(root / masks / "a.png", scene.mask)
    return silt_jax.load_config("configs/builtin_detector.py", {"data.dir": root, "image_size": 64, "crop_size": 64})


def test_examples_come_only_from_listed_images_and_mark_the_darker_pixels(config):
    dataset = Dataset(config)
    assert len(dataset) == 12 and not any("held_out" in name or "unlisted" in name for name in get_train_ids(dataset))
    generator = ExampleGenerator(dataset)
    examples = [generator.draw_example(np.random.default_rng(seed), 48, FINAL_EXAMPLE_WEIGHTS) for seed in range(120)]
    np.testing.assert_equal(generator.draw_example(np.random.default_rng(7), 48, FINAL_EXAMPLE_WEIGHTS), examples[7])
    ratios = [
        image[mask > 200].mean() / image[mask < 50].mean() for image, mask, _ in examples if 25 < mask.mean() < 230
    ]
    assert len(ratios) > 40 and np.mean(np.less(ratios, 0.9)) > 0.85
    assert 0.1 < np.mean([example.ignored.any() for example in examples]) < 0.8


def test_pretrained_model_has_only_its_own_weights_and_fine_tunes_with_its_threshold(config, tiny_dinov2, tmp_path):
    config.update({"encoder": "tiny", "adapter_rank": 2, "rounds": 1, "steps": 4, "batch_size": 2, "threshold": 0.3})
    assert silt_jax.train(config, tmp_path / "run")["validation"]["images"] == 2
    stored = safetensors.numpy.load_file(tmp_path / "run/model/model.safetensors")
    assert stored["encoder.adapters.lora_B.blocks.0.mlp.fc2"].any()
    assert not stored.keys() & {f"encoder.{name}" for name in tiny_dinov2}
    assert silt_jax.load_detector(tmp_path / "run").predictor.spec.encoder_options["adapter_rank"] == 0

    def get_threshold(**fields):
        plan = DetectionPlan(silt_jax.load_config("configs/folder.py", {"start_from": tmp_path / "run", **fields}))
        return plan.spec.protocol.threshold

    assert (get_threshold(), get_threshold(shadow_weight=0.8)) == (0.3, 0.5)
