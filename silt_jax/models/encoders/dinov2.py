"""DINOv2 (Oquab et al. 2023): a vision transformer, with a neck that converts its tokens to a feature pyramid."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from silt_jax.models import adapter
from silt_jax.models.attention import compute_attention
from silt_jax.models.encoders.base import Encoder
from silt_jax.models.encoders.neck import STRIDE, Neck, Tokens
from silt_jax.models.layers import (
    Conv,
    Dense,
    Features,
    LayerNorm,
    Training,
    apply_gelu,
    declare_parameter,
    rematerialize_block,
    standardize_features,
)
from silt_jax.models.products import apply_linear

_PATCH_SIZE, _PRETRAINED_GRID_SIZE, _HEAD_CHANNELS = 14, 37, 64  # Of the published checkpoints.
_OUTPUT_BLOCK_COUNT = 4  # The neck reads the tokens of this many evenly spaced blocks.


def _get_dense_shapes(width: int) -> dict[str, tuple[int, int]]:
    """Returns the input and output widths of each dense layer of a block."""
    factors = {"attn.qkv": (1, 3), "attn.proj": (1, 1), "mlp.fc1": (1, 4), "mlp.fc2": (4, 1)}
    return {name: (inputs * width, outputs * width) for name, (inputs, outputs) in factors.items()}


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: Tokens, adapters: dict[str, adapter.Factors]) -> Tokens:
        """`adapters` has the low-rank update of each adapted dense layer, by the layer's name."""
        n, token_count, width = x.shape

        def apply_dense(name: str, inputs: Array) -> Array:
            outputs = Dense(_get_dense_shapes(width)[name][1], name=name)(inputs)
            return outputs + functools.reduce(apply_linear, adapters[name], inputs) if name in adapters else outputs

        qkv = apply_dense("attn.qkv", LayerNorm(name="norm1")(x))
        y = compute_attention(*jnp.unstack(qkv.reshape(n, token_count, 3, -1, _HEAD_CHANNELS), axis=2))
        y = apply_dense("attn.proj", y.reshape(x.shape))
        x += y * declare_parameter(self, "ls1.gamma", width).astype(x.dtype)
        y = apply_dense("mlp.fc2", apply_gelu(apply_dense("mlp.fc1", LayerNorm(name="norm2")(x))))
        return x + y * declare_parameter(self, "ls2.gamma", width).astype(x.dtype)


class Dinov2(Encoder):
    depth: int = 12
    width: int = 384
    neck_width: int = 64
    adapter_rank: int = 0  # Of the adapters on the dense layers of the second half of the blocks. 0 for none.

    classifier = ("norm.",)
    added = ("neck",)
    learning_rate = 3e-3  # Tuned on sbu-dev.
    rates = "encoder=0,encoder.neck=1"

    @nn.compact
    def __call__(self, x: Features, training: Training | None = None, embedding: Array | None = None) -> list[Features]:
        tokens = self.embed(x, training) if embedding is None else embedding.astype(x.dtype)
        return Neck(self.neck_width, name="neck")(x, tokens, tokens[..., -self.width :], training)

    def embed(self, x: Features, training: Training | None = None) -> Tokens:
        """Returns the standardized tokens of the selected blocks, concatenated along the channel axis.

        The image is resized by 14/16, so that the 14 px patch grid matches the U-Net's feature map of stride 16.
        """
        n, height, width, _ = x.shape
        resized = jax.image.resize(x, (n, height // STRIDE * _PATCH_SIZE, width // STRIDE * _PATCH_SIZE, 3), "linear")
        return jnp.concatenate(
            [standardize_features(tokens) for tokens in self.compute_block_outputs(resized, training)], axis=-1
        )

    @nn.compact
    def compute_block_outputs(self, x: Features, training: Training | None = None) -> list[Tokens]:
        """Runs the transformer and returns the tokens of evenly spaced blocks, ending with the last."""
        x = Conv(self.width, _PATCH_SIZE, _PATCH_SIZE, name="patch_embed.proj")(x)
        position_embedding = declare_parameter(self, "pos_embed", 1, 1 + _PRETRAINED_GRID_SIZE**2, self.width)
        patch_positions = jax.image.resize(
            position_embedding[0, 1:].reshape(_PRETRAINED_GRID_SIZE, _PRETRAINED_GRID_SIZE, -1), x.shape[1:], "cubic"
        )
        class_token = (declare_parameter(self, "cls_token", 1, 1, self.width) + position_embedding[:, :1]).repeat(
            len(x), axis=0
        )
        x = jnp.concatenate([class_token, (x + patch_positions).reshape(len(x), -1, self.width)], axis=1).astype(
            x.dtype
        )
        adapted_names = [f"blocks.{index}" for index in range(self.depth // 2, self.depth) if self.adapter_rank]
        shapes = dict.fromkeys(adapted_names, _get_dense_shapes(self.width))
        adapters = adapter.Adapters(self.adapter_rank, name=adapter.MODULE_NAME)(shapes)
        names, block_type = [f"blocks.{index}" for index in range(self.depth)], rematerialize_block(Block, training)
        outputs = [x := block_type(name=name)(x, adapters.get(name, {})) for name in names]
        return outputs[::-1][:: max(1, self.depth // _OUTPUT_BLOCK_COUNT)][::-1]


VARIANTS = {
    "dinov2_small": Dinov2("vit_small_patch14_dinov2.lvd142m", revision="4610ca143709d58a633b6397a74412c2c3842454"),
    "dinov2_base": Dinov2(
        "vit_base_patch14_dinov2.lvd142m",
        revision="4685c99dabffe5affac90bd99dbffd25801ae58d",
        guided_head=True,
        width=768,
    ),
    "dinov2_large": Dinov2(
        "vit_large_patch14_dinov2.lvd142m",
        revision="4741e1cafbf45415e77074bb0cb42dba76c8684a",
        guided_head=True,
        depth=24,
        width=1024,
    ),
}
