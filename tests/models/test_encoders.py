import functools

import jax
import numpy as np
import pytest
import safetensors.numpy
from helpers import compute_relative_error, convert_from_torch, convert_to_torch

from silt_jax.models import initialization, weights
from silt_jax.models.encoders import ENCODERS
from silt_jax.models.unet import UNet

RNG = np.random.default_rng(0)


def create_timm_model(name):
    """Returns timm's network with random biases, scales and statistics, so that no layer is an identity."""
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    torch.manual_seed(0)
    model = timm.create_model(ENCODERS[name].timm_name).eval()
    for key, value in model.state_dict().items():
        if value.ndim == 1:
            value.uniform_(*(0.5, 1) if key.endswith(("weight", "var")) else (-0.2, 0.2))
    return model


# One of each family. tests/importers checks the outputs of the paper's deeper ones.
@pytest.mark.parametrize("name", ["resnet18", "pvt_v2_b0", "efficientnet_b3", "convnext_base", "resnext101_32x4d"])
def test_encoders_match_timm_at_an_odd_size(name, tmp_path):
    model, encoder = create_timm_model(name), ENCODERS[name]
    safetensors.numpy.save_file({key: value.numpy() for key, value in model.state_dict().items()}, tmp_path / "w")
    x = RNG.standard_normal((1, 67, 90, 3), np.float32)
    template = jax.eval_shape(encoder.init, jax.random.key(0), x)
    variables = weights.convert_from_tensors(
        initialization.load_pretrained_tensors(encoder, tmp_path / "w"), template, source=name
    )
    (tmp_path / "w").unlink()
    deepest, expected = model.forward_intermediates(convert_to_torch(x))
    if "efficientnet" in name:
        expected[-1] = deepest
    for actual, reference in zip(jax.jit(encoder.apply)(variables, x), expected, strict=True):
        assert compute_relative_error(actual, convert_from_torch(reference)) < 2e-5


@pytest.mark.parametrize(
    "name", [*(f"pvt_v2_b{size}" for size in range(1, 6)), "efficientnet_b7", "dinov2_base", "dinov2_large"]
)
def test_parameter_count_matches_timm(name):
    timm, torch, encoder = pytest.importorskip("timm"), pytest.importorskip("torch"), ENCODERS[name]
    with torch.device("meta"):
        state = timm.create_model(encoder.timm_name).state_dict()
    expected = sum(
        value.numel() for key, value in state.items() if value.ndim and not key.startswith(encoder.classifier)
    )
    shapes = initialization.get_pretrained_subset(initialization.get_variable_shapes(UNet(encoder)), encoder)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == expected


def test_dinov2_matches_timm_with_interpolated_position_embedding():
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    torch.manual_seed(0)
    model = timm.create_model(ENCODERS["dinov2_small"].timm_name, dynamic_img_size=True).eval()
    for value in model.state_dict().values():
        if value.ndim != 2 and value.ndim != 4:
            value.uniform_(-0.5, 1)
    encoder, x = ENCODERS["dinov2_small"], RNG.standard_normal((1, 70, 98, 3), np.float32)
    tensors = {name: value.numpy() for name, value in model.state_dict().items() if not name.startswith("norm.")}
    compute_block_outputs = functools.partial(encoder.apply, method="compute_block_outputs")
    variables = weights.convert_from_tensors(
        tensors,
        jax.eval_shape(functools.partial(encoder.init, method="compute_block_outputs"), jax.random.key(0), x),
        source="",
    )
    expected = model.get_intermediate_layers(convert_to_torch(x), [2, 5, 8, 11], return_prefix_tokens=True)
    for actual, (patches, class_token) in zip(jax.jit(compute_block_outputs)(variables, x), expected, strict=True):
        assert compute_relative_error(actual, torch.cat([class_token, patches], 1).detach()) < 2e-5
