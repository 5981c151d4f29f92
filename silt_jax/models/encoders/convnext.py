"""ConvNeXt (Liu et al. 2022)."""

import flax.linen as nn

from silt_jax.models.encoders.base import Encoder
from silt_jax.models.layers import (
    Conv,
    Dense,
    Features,
    LayerNorm,
    Training,
    apply_gelu,
    declare_parameter,
    rematerialize_block,
)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: Features) -> Features:
        width = x.shape[-1]
        y = LayerNorm(name="norm")(Conv(width, 7, groups=width, name="conv_dw")(x))
        y = Dense(width, name="mlp.fc2")(apply_gelu(Dense(4 * width, name="mlp.fc1")(y)))
        return x + y * declare_parameter(self, "gamma", width).astype(x.dtype)


class ConvNext(Encoder):
    depths: tuple[int, ...] = (3, 3, 27, 3)
    widths: tuple[int, ...] = (128, 256, 512, 1024)

    classifier = ("head.",)

    @nn.compact
    def __call__(self, x: Features, training: Training | None = None) -> list[Features]:
        features = []
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True)):
            if stage == 0:
                x = LayerNorm(name="stem.1")(Conv(width, 4, 4, name="stem.0")(x))
            else:
                x = LayerNorm(name=f"stages.{stage}.downsample.0")(x)
                x = Conv(width, 2, 2, name=f"stages.{stage}.downsample.1")(x)
            for index in range(depth):
                x = rematerialize_block(Block, training)(name=f"stages.{stage}.blocks.{index}")(x)
            features.append(x)
        return features


VARIANTS = {"convnext_base": ConvNext("convnext_base.fb_in1k")}
