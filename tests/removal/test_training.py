import re
import shlex
import shutil
import signal

import cv2
import jax
import numpy as np
import pytest
from helpers import (
    ROOT,
    SMALL_DIFFUSION_FIELDS,
    assert_same_weights,
    load_image,
    read_results,
    read_summary,
    save_image,
    send_signal_when_file_exists,
    start_main,
    wait_for_exit,
)

import silt_jax
from silt_jax import scenes
from silt_jax.host import storage
from silt_jax.removal.gain.bridge import GuidedBridge
from silt_jax.removal.gain.refinement import Refinement
from silt_jax.removal.methods import METHODS
from silt_jax.scoring import fidelity

SCENE = scenes.generate(1000)
OUTSIDE_SUPPORT = cv2.dilate(SCENE.mask, np.ones((25, 25))) == 0


def add_color_cast(target, mask):
    return (target * (1 - (mask[..., None] > 0) * [0, 0.2, 0.4])).astype(np.uint8)


@pytest.fixture(scope="module")
def fields(scenes, tmp_path_factory):
    """Config fields by config name. The remover's targets have a color cast in the shadow, which it must learn."""
    targets = tmp_path_factory.mktemp("targets")
    for path in scenes.glob("train/targets/*"):
        save_image(
            targets / path.name, add_color_cast(load_image(path), load_image(scenes / "train/true_masks" / path.name))
        )
    pairs = {"data.images": scenes / "train/images", "data.masks": scenes / "train/true_masks", "data.targets": targets}
    return {
        "ddpm": SMALL_DIFFUSION_FIELDS | {"data.scenes": 12, "model.dropout": 0.1},
        "removal": SMALL_DIFFUSION_FIELDS | pairs | {"dataset": "folder", "data.holdout": 2},
    }


def train_model(name, fields, directory):
    silt_jax.train(silt_jax.load_config(f"configs/{name}.py:demo", fields[name]), directory)
    return directory


@pytest.fixture(scope="module")
def prior(fields, tmp_path_factory):
    return train_model("ddpm", fields, tmp_path_factory.mktemp("prior"))


@pytest.fixture(scope="module")
def conditional(fields, tmp_path_factory):
    return train_model("removal", fields, tmp_path_factory.mktemp("conditional"))


@pytest.mark.parametrize(
    ("name", "reference_fixture", "device_count"), [("ddpm", "prior", 2), ("removal", "conditional", 4)]
)
def test_run_killed_on_several_devices_resumes_on_one_to_the_same_weights(
    name, reference_fixture, device_count, fields, request, tmp_path
):
    process = start_main(f"configs/{name}.py:demo", tmp_path, fields[name], JAX_NUM_CPU_DEVICES=str(device_count))
    send_signal_when_file_exists(process, tmp_path / "checkpoints/20", signal.SIGKILL)
    assert f"{device_count} × CPU" in wait_for_exit(process, -signal.SIGKILL)
    tolerance = 2e-4 if name == "removal" else 2e-5  # Muon amplifies rounding errors.
    assert_same_weights(request.getfixturevalue(reference_fixture), train_model(name, fields, tmp_path), tolerance)


def test_every_sampler_runs_from_a_trained_prior(prior, silt, tmp_path):
    assert load_image(prior / "samples/round_1.png").shape == (32, 8 * 32, 3)
    image_path, mask = save_image(tmp_path / "a.png", SCENE.photo), save_image(tmp_path / "mask.png", SCENE.mask)
    outputs = set()
    for sampler in METHODS.keys() - {"relight", "conditional"}:
        silt(
            "remove",
            "--model",
            prior,
            "--sampler",
            sampler,
            "--steps",
            3,
            "--masks",
            mask,
            "--out",
            tmp_path / sampler,
            image_path,
        )
        result = load_image(tmp_path / sampler / "a.png")
        assert np.array_equal(result[OUTSIDE_SUPPORT], SCENE.photo[OUTSIDE_SUPPORT]) == (sampler != "ilvr")
        assert not np.array_equal(result, SCENE.photo)
        outputs.add(result.tobytes())
    assert len(outputs) >= 5  # `authors_decay` may be too small to change any byte.

    remover = silt_jax.load_remover(prior, sampler="repaint", steps=3)
    batch_results = remover([SCENE.shadow_free, image_path], [SCENE.noisy_mask, SCENE.mask > 0])
    np.testing.assert_array_equal(batch_results[1], load_image(tmp_path / "repaint/a.png"))


def test_documented_sample_command_gives_each_seed_its_own_image(prior, conditional, silt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(prior / "model", "models/church")
    command = [
        *shlex.split(re.search(r"(?m)^silt (sample .*)", (ROOT / "docs/removal.md").read_text())[1]),
        "--steps=3",
    ]
    silt(*command)
    samples = [load_image(f"samples/ddim_0000{seed}.png") for seed in range(4)]
    assert samples[0].shape == (32, 32, 3) and len({sample.tobytes() for sample in samples}) == 4
    assert "Wrote 1 of 5" in silt(*command, "--count=5")
    silt(*command, "--seed=2", "--count=1", "--out=other")
    np.testing.assert_array_equal(load_image("other/ddim_00002.png"), samples[2])
    assert "--overwrite" in silt(*command, "--eta=1", status=1)
    assert "no option eta" in silt(*command, "--sampler=ddpm", "--eta=1", status=1)
    assert "is a remover" in silt(*command, "--model", conditional, status=1)

    silt(*command, "--sampler=ddpm", "--steps=50", "--count=1")
    np.testing.assert_array_equal(
        load_image("samples/ddpm_00000.png"), load_image(prior / "samples/round_2.png")[:, :32]
    )


def test_conditional_model_learns_and_resumes_exactly(conditional, fields, run, silt, tmp_path):
    resumed = shutil.copytree(conditional, tmp_path / "resumed")
    for name in ("checkpoints/40", "model"):
        shutil.rmtree(resumed / name)
    storage.write_json(
        resumed / "summary.json", read_summary(resumed) | {"rounds": read_summary(resumed)["rounds"][:1]}
    )
    assert read_results(train_model("removal", fields, resumed)) == read_results(conditional)

    remover, target = silt_jax.load_remover(conditional, detector=run), add_color_cast(SCENE.shadow_free, SCENE.mask)
    trained_psnr, relight_psnr = (
        fidelity.compute_psnr(method(SCENE.photo, SCENE.mask), target)
        for method in (remover, silt_jax.load_remover(sampler="relight"))
    )
    assert trained_psnr > relight_psnr + 2 and read_summary(conditional)["test"]["images"] == 2

    changed = (remover(SCENE.photo, SCENE.mask) != SCENE.photo).any(axis=-1)
    outside_support = cv2.dilate(SCENE.mask, np.ones((55, 55))) == 0  # The support, plus four of this model's pixels.
    assert changed[SCENE.mask > 0].all() and outside_support.any() and not changed[outside_support].any()
    np.testing.assert_array_equal(remover(SCENE.photo, 0 * SCENE.mask), SCENE.photo)
    image = save_image(tmp_path / "a.png", SCENE.photo)
    silt("remove", "--model", conditional, "--detector", run, "--comparison", "--out", tmp_path / "out", image)
    np.testing.assert_array_equal(load_image(tmp_path / "out/a.png"), remover(image))
    assert load_image(tmp_path / "out/a_comparison.jpg").shape == (120, 320, 3)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_bridge_interpolates_linearly_toward_the_predicted_gain(steps):
    image, mask, recorded = SCENE.photo[None] / np.float32(255), np.ones((1, 120, 160), np.float32), []

    def record_inputs(inputs, t):
        jax.debug.callback(lambda *values: recorded.append(values), t[0], inputs[0, 0, 0, -1], ordered=True)
        return jax.numpy.zeros((*inputs.shape[:3], 7)).at[..., :3].set(0.5)

    gain = jax.jit(lambda: GuidedBridge(record_inputs, image, mask).solve_gain(steps))()
    np.testing.assert_allclose(gain, 0.5, atol=1e-6)
    np.testing.assert_allclose(recorded, [(999 - 1000 * n / steps, 0.5 * n / steps) for n in range(steps)], atol=1e-6)


@pytest.mark.parametrize("steps", [1, 3])
def test_refinement_accumulates_updates_and_gives_timestep_zero_only_to_the_first(steps):
    image, mask, recorded = SCENE.photo[None] / np.float32(255), np.ones((1, 120, 160), np.float32), []

    def record_inputs(inputs, t):
        jax.debug.callback(lambda *values: recorded.append(values), t[0], inputs[0, 0, 0, 3], ordered=True)
        return jax.numpy.zeros((1, 30, 40, Refinement.count_output_channels(2))).at[..., 0].set(0.4)

    gain = jax.jit(lambda: Refinement(record_inputs, image, mask).solve_gain(steps))()
    np.testing.assert_allclose(gain, 0.1 * steps, atol=1e-5)
    np.testing.assert_allclose(recorded, [(100 * (n > 0), 0.1 * n) for n in range(steps)], atol=1e-5)
