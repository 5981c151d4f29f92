import functools

import jax
import numpy as np
import pytest
import safetensors.numpy
from helpers import PARITY, compute_relative_error, convert_from_torch, convert_to_torch, generate_reference_weights

from silt_jax.detection import spec as detection
from silt_jax.removal import spec as removal

RNG = np.random.default_rng(0)
PAPER_ENCODERS = ["pvt_v2_b3", "pvt_v2_b5", "efficientnet_b3", "efficientnet_b7", "convnext_base", "resnext101_32x4d"]
TRAINING_FLAGS = ["--image-size", 256, "--schedule", "linear", "--timesteps", 1000]
TRAINING_FLAGS += ["--head-channels", 64, "--attention-order", "legacy"]


def import_reference_model(name, silt, directory):
    """Imports the seeded reference weights `name`, and returns the spec, the variables and the reference outputs."""
    safetensors.numpy.save_file(generate_reference_weights(name), directory / "published.safetensors")
    silt(
        "import",
        directory / "published.safetensors",
        "--out",
        directory / "model",
        *(TRAINING_FLAGS if name == "adm-small" else ()),
    )
    (directory / "published.safetensors").unlink()
    spec, variables = (removal if "adm" in name else detection).load_model(directory / "model")
    (directory / "model/model.safetensors").unlink()
    return spec, variables, np.load(PARITY / f"{name}.npz")


@pytest.mark.parametrize("name", PAPER_ENCODERS)
def test_imported_silt_detector_matches_reference_outputs(name, silt, tmp_path):
    spec, variables, reference = import_reference_model(f"silt-{name}", silt, tmp_path)
    assert (spec.encoder, spec.protocol.fusion, spec.protocol.threshold) == (name, True, 0.7)
    capture = {"capture_intermediates": lambda module, _: module.name == "encoder"}
    logits, state = jax.jit(functools.partial(spec.create_network().apply, **capture))(
        variables, reference["image"] / 255
    )
    assert compute_relative_error(logits, reference["logits"]) < 2e-5
    assert compute_relative_error(state["intermediates"]["encoder"]["__call__"][0][-1], reference["deepest"]) < 2e-5


@pytest.mark.parametrize("name", ["adm-small", "adm-shadow"])
def test_imported_guided_diffusion_matches_reference_outputs(name, silt, tmp_path):
    spec, variables, reference = import_reference_model(name, silt, tmp_path)
    output = jax.jit(spec.create_network().apply)(variables, reference["image"] / 127.5 - 1, reference["timestep"])
    assert compute_relative_error(output, reference["output"]) < 2e-5


def test_imported_ddpm_matches_diffusers(silt, tmp_path):
    diffusers = pytest.importorskip("diffusers")
    reference_model = diffusers.UNet2DModel(
        sample_size=16,
        block_out_channels=(32, 64, 64),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
        downsample_padding=0,
        flip_sin_to_cos=False,
        freq_shift=1,
        norm_eps=1e-6,
    )
    diffusers.DDPMPipeline(reference_model, diffusers.DDPMScheduler()).save_pretrained(tmp_path / "ddpm")
    silt("import", tmp_path / "ddpm", "--out", tmp_path / "model")
    spec, variables = removal.load_model(tmp_path / "model")
    x = RNG.standard_normal((2, 16, 16, 3), np.float32)
    output = jax.jit(spec.create_network().apply)(variables, x, np.array([371, 371]))
    assert compute_relative_error(output, convert_from_torch(reference_model(convert_to_torch(x), 371).sample)) < 2e-5


def test_import_rejects_a_file_that_is_not_a_checkpoint(silt, tmp_path):
    (tmp_path / "page.pth").write_text("<html>")
    assert "cannot be read as a PyTorch checkpoint" in silt(
        "import", tmp_path / "page.pth", "--out", tmp_path / "m", status=1
    )


def test_unpublished_architecture_requires_flags_and_supports_both_attention_orders(silt, tmp_path):
    def import_state(name, state, *flags):
        safetensors.numpy.save_file(state, tmp_path / f"{name}.safetensors")
        silt("import", tmp_path / f"{name}.safetensors", "--out", tmp_path / name, *TRAINING_FLAGS[:6], *flags)
        spec, variables = removal.load_model(tmp_path / name)
        return spec, jax.tree.leaves(variables)

    legacy_state = generate_reference_weights("adm-small")
    # With 4 heads, the legacy row layout is (head, qkv, channel) and the new one is (qkv, head, channel).
    reordered_state = {
        name: value.reshape(4, 3, -1).swapaxes(0, 1).reshape(value.shape).copy() if "qkv" in name else value
        for name, value in legacy_state.items()
    }
    spec, expected = import_state("legacy", legacy_state, "--heads", 4, "--attention-order", "legacy")
    assert (spec.create_network().heads, spec.create_network().head_channels) == (4, 0)
    assert all(
        map(np.array_equal, import_state("new", reordered_state, "--heads", 4, "--attention-order", "new")[1], expected)
    )
    message = silt("import", tmp_path / "new.safetensors", "--out", tmp_path / "m", status=1)
    assert "--head-channels or --heads, --attention-order" in message
