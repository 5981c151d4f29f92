"""A lightweight U-Net for the built-in remover's iterative regression, made of the denoiser's blocks."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from silt_jax.models.denoiser import Attention, Denoiser, Residual
from silt_jax.models.layers import Conv, Features, Training, TransposedConv, rematerialize_block
from silt_jax.ops.arrays import split_patches


class Refiner(Denoiser):
    """Maps images and their step indices to a float32 `[n, h / patch, w / patch, out_channels]`.

    Additive skip connections and 2×2 strided resampling save much of the denoiser's arithmetic. There is no
    normalization before the output layer, because the network must predict the magnitude of a correction.
    """

    @nn.compact
    def __call__(self, x: Features, t: Float[Array, " n"], training: Training | None = None) -> Features:
        time_embedding, norm_config = self._embed_timesteps(t), (self.groups, 1e-5)

        def apply_stage(x: Features, level: int, name: str) -> Features:
            for index in range(self.blocks):
                block = rematerialize_block(Residual, training)(
                    x.shape[-1], norm_config, True, self.dropout, name=f"{name}.{index}"
                )
                x = block(x, time_embedding, training)
            if 2**level in self.attention:
                x = Attention(norm_config, self.head_channels, self.heads, name=f"{name}.attention")(x)
            return x

        x, skips = split_patches(x.astype(self.dtype), self.patch), []
        for level, multiplier in enumerate(self.multipliers):
            kernel_size = 2 if level else 1
            x = Conv(self.channels * multiplier, kernel_size, kernel_size, name=f"down.{level}.conv")(x)
            skips.append(x := apply_stage(x, level, f"down.{level}"))
        for level, skip in reversed(list(enumerate(skips[:-1]))):
            x = apply_stage(skip + TransposedConv(skip.shape[-1], name=f"up.{level}.conv")(x), level, f"up.{level}")
        return Conv(self.out_channels, name="out.2")(x).astype(jnp.float32)
