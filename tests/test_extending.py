"""Runs the examples of docs/extending.md, and tests custom encoders."""

import re
import shlex
import sys

import cv2
import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy
from helpers import ROOT, load_dataset, load_image, save_image

import silt_jax
from silt_jax import SiltError
from silt_jax.models import custom, initialization
from silt_jax.models.layers import Conv
from silt_jax.models.unet import UNet
from silt_jax.removal.cascade.examples import CustomPairGenerator

DETECTION_PAGE, REMOVAL_PAGE = (ROOT / "docs/extending.md").read_text().split("\n## Removal\n")
COLOR_CAST = np.array([1, 0.8, 0.6])


def run_examples(page, module_name, scenes, directory, monkeypatch):
    module, *program = re.findall(r"(?s)```python\n(.*?)```", page)
    (directory / f"{module_name}.py").write_text(module)
    (directory / "photos").symlink_to(scenes / "train/images")
    monkeypatch.chdir(directory)
    monkeypatch.syspath_prepend(directory)
    exec("".join(program), namespace := {"__name__": "page", "jax": jax, "jnp": jax.numpy, "silt_jax": silt_jax})
    return namespace


def test_removal_examples_learn_a_color_cast_in_the_shadow(scenes, silt, tmp_path, monkeypatch):
    (tmp_path / "masks").symlink_to(scenes / "train/true_masks")
    for path in scenes.glob("train/targets/*"):
        factors = np.where(load_image(tmp_path / "masks" / path.name)[..., None] > 0, COLOR_CAST, 1)
        save_image(tmp_path / "shadow_free" / path.name, np.uint8(load_image(path) * factors))
    namespace = run_examples(REMOVAL_PAGE, "my_network", scenes, tmp_path, monkeypatch)

    stored = safetensors.numpy.load_file("runs/dilated/model/model.safetensors")
    assert stored["custom_network.BatchNorm_0.mean"].any() and not any("global_network" in name for name in stored)
    silt(*shlex.split(re.search(r"silt (remove .*)", REMOVAL_PAGE)[1]))
    inputs, target = ("photos/scene_000.png", "masks/scene_000.png"), load_image("shadow_free/scene_000.png")
    np.testing.assert_array_equal(result := load_image("cleaned/scene_000.png"), namespace["remover"](*inputs))
    assert cv2.PSNR(result, target) > cv2.PSNR(silt_jax.load_remover(sampler="relight")(*inputs), target) + 2
    with pytest.raises(SiltError, match=r"no network .Dilated.*--network FILE\.py:NAME"):
        silt_jax.load_remover("runs/dilated")
    with pytest.raises(SiltError, match="augmentation was 'vary_exposure' and is now 'not set'"):
        silt_jax.train(
            namespace["removal_config"],
            "runs/dilated",
            network=namespace["Dilated"],
            loss=namespace["compute_shadow_l1"],
        )


def test_removal_augmentation_replaces_the_default_one(scenes):
    dataset = load_dataset(
        "removal.py:folder", **{f"data.{kind}": scenes / "train" / kind for kind in ("images", "targets")}
    )
    generator = CustomPairGenerator(
        dataset, 32, lambda key, image, target, mask: (0 * image + 0.2, 0 * target + 0.6, mask)
    )
    example = generator.draw_example(np.random.default_rng(0))
    assert (example["image"] == 51).all() and (example["target"] == 153).all() and example["mask"].any()
    with pytest.raises(SiltError, match=r"must return the image, the target and the mask"):
        CustomPairGenerator(dataset, 32, lambda key, image, target, mask: (image, mask)).draw_example(
            np.random.default_rng(0)
        )


def test_loss_gets_the_arguments_that_it_names_and_must_keep_the_batch_axis():
    prediction, target, image = np.ones((2, 4, 4)), np.zeros((2, 4, 4)), np.arange(2.0)[:, None, None]
    assert custom.call_loss(
        lambda a, b, image: (a - b) * image, prediction, target, image=image, mask=None
    ).tolist() == [0, 1]
    assert custom.call_loss(lambda image, b: image - b, prediction, target, image=image).tolist() == [1, 1]
    with pytest.raises(SiltError, match=r"returns the shape \(\)\. .*\(2,\), or for each pixel, \(2, 4, 4\)"):
        custom.call_loss(lambda a, b: (a - b).mean(), prediction, target)


@pytest.mark.parametrize(
    ("config_name", "component"), [("removal.py", "encoder"), ("demo.py", "network"), ("ddpm.py", "loss")]
)
def test_component_of_another_task_is_refused(config_name, component, tmp_path):
    config = silt_jax.load_config(f"configs/{config_name}" + ":demo" * (config_name != "demo.py"))
    with pytest.raises(SiltError, match=f"takes no {component}"):
        silt_jax.train(config, tmp_path, **{component: Strided})


def test_detection_examples_run(scenes, silt, tmp_path, monkeypatch):
    (tmp_path / "masks").symlink_to(scenes / "train/masks")
    namespace = run_examples(page := DETECTION_PAGE, "my_parts", scenes, tmp_path, monkeypatch)

    stored = safetensors.numpy.load_file("runs/plain/model/model.safetensors")
    initial_params = initialization.create_random_variables(UNet(namespace["Plain"]()), 0)["params"]["encoder"]
    np.testing.assert_array_equal(
        stored["encoder.Conv_0.kernel"].transpose(2, 3, 1, 0), initial_params["Conv_0"]["kernel"]
    )
    assert np.abs(stored["encoder.BatchNorm_0.scale"] - 1).max() > 1e-3 and stored["encoder.BatchNorm_0.mean"].any()
    before, after = (load_image(f"{directory}/scene_000.png") > 0 for directory in ("masks", "runs/plain/labels/final"))
    assert (after >= before).all()
    with pytest.raises(SiltError, match="loss was 'compute_focal_loss' and is now 'not set'"):
        silt_jax.train(namespace["config"], "runs/plain", encoder=namespace["Plain"], recipe=namespace["AddOnly"]())

    del sys.modules["my_parts"]
    command = shlex.split(re.search(r"silt (detect .*)", page)[1])
    silt(*command)
    np.testing.assert_array_equal(
        load_image("predicted/scene_000.png") > 0, namespace["detector"]("photos/scene_000.png")
    )
    assert silt_jax.scoring.score_masks("predicted", scenes / "train/true_masks")["ber"] < 35

    with pytest.raises(SiltError, match="no encoder 'Plain'"):
        silt_jax.load_detector("runs/plain")
    assert "my_parts" not in sys.modules
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[silt_jax.encoders]\nPlain = my_parts:Plain\n")
    np.testing.assert_array_equal(
        silt_jax.load_detector("runs/plain")("photos/scene_000.png"), load_image("predicted/scene_000.png") > 0
    )


class Strided(nn.Module):
    strides: tuple[int, ...]

    @nn.compact
    def __call__(self, x):
        gain = self.param("gain", nn.initializers.constant(3.0), ())
        return [gain * nn.LayerNorm()(Conv(8, stride, stride)(x)) for stride in self.strides]


@pytest.mark.parametrize("strides", [(1, 2), (8, 16), (16,), (32,)])
def test_custom_encoder_keeps_initializers_and_gives_full_resolution_logits(strides):
    network = UNet(Strided(strides))
    variables = initialization.create_random_variables(network, 0)
    encoder = variables["params"]["encoder"]
    assert encoder["gain"] == 3 and (encoder["LayerNorm_0"]["scale"] == 1).all() and encoder["Conv_0"]["weight"].any()
    assert jax.eval_shape(network.apply, variables, np.zeros((2, 64, 96, 3), np.float32)).shape == (2, 64, 96)


@pytest.mark.parametrize("strides", [(12,), (4, 16), (8, 4), ()])
def test_incompatible_feature_map_strides_are_rejected(strides):
    with pytest.raises(SiltError, match="half the size of the one before"):
        initialization.get_variable_shapes(UNet(Strided(strides), size=64))
