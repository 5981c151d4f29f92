"""Pyramid Vision Transformer v2 (Wang et al. 2022)."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from silt_jax.models import folding
from silt_jax.models.attention import compute_attention
from silt_jax.models.encoders.base import Encoder
from silt_jax.models.folding import Affine, Weights
from silt_jax.models.layers import (
    Conv,
    Features,
    LayerNorm,
    Training,
    apply_convolution,
    apply_gelu,
    standardize_features,
)
from silt_jax.models.products import apply_linear

_HEAD_COUNTS = (1, 2, 5, 8)
_REDUCTION_RATIOS = (8, 4, 2, 1)  # Spatial reduction ratio of each stage's keys and values.
_REDUCTION_NORM_EPSILON = 1e-5


class FoldedWeights(NamedTuple):
    """A block's weights, with its LayerNorms and most of its biases folded into the adjacent matrix products."""

    query: Array
    reduce: Array | None
    key_value: Array
    project: Affine
    expand: Array
    depthwise: Affine
    contract: Affine


class BlockWeights(nn.Module):
    """Declares a block's unfolded parameters under timm's names."""

    @nn.compact
    def __call__(self, width: int, hidden_width: int, reduction: int) -> dict[str, Affine]:
        shapes = {"norm1": (width,), "attn.q": (width, width), "attn.kv": (width, 2 * width)}
        if reduction > 1:
            shapes |= {"attn.sr": (reduction, reduction, width, width), "attn.norm": (width,)}
        shapes |= {"attn.proj": (width, width), "norm2": (width,), "mlp.fc1": (width, hidden_width)}
        shapes |= {"mlp.dwconv": (3, 3, 1, hidden_width), "mlp.fc2": (hidden_width, width)}
        return {name: Weights(shape, name=name)() for name, shape in shapes.items()}


def _fold_block_weights(layers: dict[str, Affine], *, column_count: int) -> FoldedWeights:
    def tile_bias(layer: Affine) -> Affine:
        """Tiles the bias over a row. Its gradient takes two GPU reductions, and all blocks then share the second."""
        return layer._replace(bias=jnp.tile(layer.bias, (column_count, 1)))

    return FoldedWeights(
        folding.fold_layer_norm(layers["norm1"], layers["attn.q"]),
        folding.fold_layer_norm(layers["norm1"], layers["attn.sr"]) if "attn.sr" in layers else None,
        folding.fold_layer_norm(layers.get("attn.norm", layers["norm1"]), layers["attn.kv"]),
        tile_bias(layers["attn.proj"]),
        folding.fold_layer_norm(layers["norm2"], layers["mlp.fc1"]),
        tile_bias(layers["mlp.dwconv"]),
        tile_bias(layers["mlp.fc2"]),
    )


def _apply_block(x: Features, weights: FoldedWeights, *, head_count: int) -> Features:
    head_shape = (len(x), -1, head_count, x.shape[-1] // head_count)
    y = standardize_features(x, mean=folding.INPUT_MEAN)
    query = apply_linear(y, weights.query)
    if weights.reduce is not None:
        y = standardize_features(
            apply_convolution(y, weights.reduce, len(weights.reduce)), _REDUCTION_NORM_EPSILON, mean=folding.INPUT_MEAN
        )
    key, value = jnp.split(apply_linear(y, weights.key_value), 2, axis=-1)
    y = compute_attention(query.reshape(head_shape), key.reshape(head_shape), value.reshape(head_shape))
    x += apply_linear(y.reshape(x.shape), weights.project.weight) + weights.project.bias

    y = apply_linear(standardize_features(x, mean=folding.INPUT_MEAN), weights.expand)
    y = apply_gelu(apply_convolution(y, weights.depthwise.weight) + weights.depthwise.bias)
    return x + apply_linear(y, weights.contract.weight) + weights.contract.bias


class Pvt(Encoder):
    depths: tuple[int, ...] = (2, 2, 2, 2)
    widths: tuple[int, ...] = (64, 128, 320, 512)
    expansions: tuple[int, ...] = (8, 8, 4, 4)

    classifier = ("head.",)
    learning_rate = 1e-4

    @nn.compact
    def __call__(self, x: Features, training: Training | None = None) -> list[Features]:
        features = []
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True)):
            name, size, stride = (f"stages.{stage}.downsample", 3, 2) if stage else ("patch_embed", 7, 4)
            x = LayerNorm(1e-5, name=f"{name}.norm")(Conv(width, size, stride, name=f"{name}.proj")(x))
            sizes = width, width * self.expansions[stage], _REDUCTION_RATIOS[stage]
            blocks = [BlockWeights(name=f"stages.{stage}.blocks.{index}")(*sizes) for index in range(depth)]
            block_fn = functools.partial(_apply_block, head_count=_HEAD_COUNTS[stage])
            # Jitted, so that the block is traced once per stage.
            jitted_block = jax.jit(jax.checkpoint(block_fn) if training and training.remat else block_fn)
            fold_fn = functools.partial(_fold_block_weights, column_count=x.shape[2])
            for weights in folding.fold_blocks(fold_fn, blocks, x.dtype):
                x = jitted_block(x, weights)
            x = LayerNorm(name=f"stages.{stage}.norm")(x)
            features.append(x)
        return features


VARIANTS = {
    "pvt_v2_b0": Pvt("pvt_v2_b0.in1k", widths=(32, 64, 160, 256)),
    "pvt_v2_b1": Pvt("pvt_v2_b1.in1k"),
    "pvt_v2_b2": Pvt("pvt_v2_b2.in1k", depths=(3, 4, 6, 3)),
    "pvt_v2_b3": Pvt("pvt_v2_b3.in1k", depths=(3, 4, 18, 3)),
    "pvt_v2_b4": Pvt("pvt_v2_b4.in1k", depths=(3, 8, 27, 3)),
    "pvt_v2_b5": Pvt("pvt_v2_b5.in1k", depths=(3, 6, 40, 3), expansions=(4, 4, 4, 4)),
}
