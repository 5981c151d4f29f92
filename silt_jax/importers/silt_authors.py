"""Conversion of the SILT authors' six detector checkpoints."""

import itertools
import re
from typing import Any

from silt_jax.detection.spec import AUTHORS_PROTOCOL, Spec
from silt_jax.importers.renaming import Rules, apply_rules, build_rules
from silt_jax.models import initialization
from silt_jax.models.encoders import ENCODERS
from silt_jax.models.weights import Tensors, Variables, convert_from_tensors

# For each encoder, a tensor name that the later entries' checkpoints lack.
_IDENTIFYING_TENSORS = {
    "pvt_v2_b5": "encoder.block3.39.norm1.weight",
    "pvt_v2_b3": "encoder.block3.17.norm1.weight",
    "efficientnet_b7": "layer4_a.16._bn1.weight",
    "efficientnet_b3": "layer4_a.7._bn1.weight",
    "convnext_base": "encoder.stages.2.26.gamma",
    "resnext101_32x4d": "layer3.22.0.0.0.1.weight",
}
# The authors' EfficientNets use TensorFlow's "SAME" padding for their nominal input size, whatever the actual size.
_ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    "efficientnet_b3": {"epsilon": 1e-3, "padding": ((0, 1), (0, 1), (2, 2), (0, 1), (2, 2))},
    "efficientnet_b7": {"epsilon": 1e-3, "padding": ((0, 1), (0, 1), (1, 2), (1, 1), (1, 2))},
}
_CLASSIFIER_PREFIXES = ("encoder.head.", "encoder.norm.")  # ImageNet classifiers.


def _build_decoder_rules(state: Tensors) -> Rules:
    head = {"0": "up1", "1": "up2", "2": "logit"} if "output.2.weight" in state else {"0": "up1", "1": "logit"}
    return [
        (r"layer(\d)_transposed_conv\.", lambda match: f"decoder.{int(match[1]) - 1}.up."),
        *build_rules(r"cat_\d(\d)\.{}\.", r"decoder.\1.{}.", {"0": "conv1", "1": "bn1", "3": "conv2", "4": "bn2"}),
        *build_rules(r"output\.{}\.", "head.{}.", head),
    ]


def _build_pvt_rules() -> Rules:
    return [
        (r"encoder\.patch_embed1\.", "encoder.patch_embed."),
        (r"encoder\.patch_embed(\d)\.", lambda match: f"encoder.stages.{int(match[1]) - 1}.downsample."),
        (r"encoder\.block(\d)\.", lambda match: f"encoder.stages.{int(match[1]) - 1}.blocks."),
        (r"encoder\.norm(\d)\.", lambda match: f"encoder.stages.{int(match[1]) - 1}.norm."),
        (r"(.*)dwconv\.dwconv", r"\1dwconv"),
    ]


def _build_convnext_rules() -> Rules:
    return [
        (r"encoder\.stages\.(\d)\.", r"encoder.stages.\1.blocks."),
        (r"encoder\.downsample_layers\.0\.", "encoder.stem."),
        (r"encoder\.downsample_layers\.(\d)\.", r"encoder.stages.\1.downsample."),
        *build_rules(r"(.*)\.{}\.", r"\1.{}.", {"dwconv": "conv_dw", "pwconv1": "mlp.fc1", "pwconv2": "mlp.fc2"}),
    ]


def _build_resnext_rules() -> Rules:
    layer_names = {"0.0.0.0": "conv1", "0.0.0.1": "bn1", "0.0.0.3": "conv2", "0.0.0.4": "bn2", "0.0.1": "conv3"}
    layer_names |= {"0.0.2": "bn3", "0.1.0": "downsample.0", "0.1.1": "downsample.1"}
    return [
        *build_rules(r"layer0\.{}\.", "encoder.{}.", {"0": "conv1", "1": "bn1"}),
        (r"layer1\.1\.", "layer1."),
        *build_rules(r"(layer\d\.\d+)\.{}\.(?=\D)", r"encoder.\1.{}.", layer_names),
    ]


def _build_efficientnet_rules(encoder: str) -> Rules:
    """Maps the authors' block indices, which count within five levels, to timm's, which count within seven stages."""
    depths = ENCODERS[encoder].depths
    levels = {"layer0_b": (0,), "layer1": (1,), "layer2": (2,), "layer3": (3, 4), "layer4_a": (5, 6)}
    blocks: dict[str, str] = {}
    for level, stages in levels.items():
        block_indices = itertools.count()
        blocks |= {
            f"{level}.{next(block_indices)}": f"blocks.{stage}.{n}" for stage in stages for n in range(depths[stage])
        }
    stem_and_head = {"layer0_a.0": "conv_stem", "layer0_a.1": "bn1", "layer4_b.0": "conv_head", "layer4_b.1": "bn2"}
    layer_names = {"_expand_conv": "conv_pw", "_bn0": "bn1", "_depthwise_conv": "conv_dw", "_bn1": "bn2", "_bn2": "bn3"}
    layer_names |= {"_se_reduce": "se.conv_reduce", "_se_expand": "se.conv_expand", "_project_conv": "conv_pwl"}
    unexpanded = {"_bn1": "bn1", "_project_conv": "conv_pw", "_bn2": "bn2"}
    return [
        *build_rules(r"{}\.", "encoder.{}.", blocks | stem_and_head),
        *build_rules(r"(encoder\.blocks\.0\.\d+)\.{}\.", r"\1.{}.", unexpanded),
        *build_rules(r"(.*)\.{}\.", r"\1.{}.", layer_names),
    ]


def identify_encoder(state: Tensors) -> str | None:
    return next((encoder for encoder, tensor_name in _IDENTIFYING_TENSORS.items() if tensor_name in state), None)


def convert_checkpoint(state: Tensors, encoder: str, *, source: str) -> tuple[Spec, Variables]:
    """Returns a detector with the authors' padding, unnormalized input and test protocol."""
    rule_builders = {"pvt": _build_pvt_rules, "convnext": _build_convnext_rules, "resnext101": _build_resnext_rules}
    build_encoder_rules = rule_builders.get(encoder.partition("_")[0], lambda: _build_efficientnet_rules(encoder))
    rules = _build_decoder_rules(state) + build_encoder_rules()
    tensors = {
        apply_rules(name, rules): value for name, value in state.items() if not name.startswith(_CLASSIFIER_PREFIXES)
    }
    for name in list(tensors):
        # A bias before BatchNorm is equivalent to subtracting it from the running mean.
        match = re.fullmatch(r"(decoder\.\d)\.conv(\d)\.bias", name)
        if match and (mean_name := f"{match[1]}.bn{match[2]}.running_mean") in tensors:
            tensors[mean_name] = tensors[mean_name] - tensors.pop(name)
    spec = Spec(
        encoder, 512, normalize=False, encoder_options=_ENCODER_OPTIONS.get(encoder, {}), protocol=AUTHORS_PROTOCOL
    )
    return spec, convert_from_tensors(tensors, initialization.get_variable_shapes(spec.create_network()), source=source)
