"""The diffusion U-Net of Dhariwal and Nichol (2021), with guided-diffusion's names, and Ho et al.'s (2020) variant."""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from silt_jax.models.attention import compute_attention
from silt_jax.models.layers import Conv, Dense, Features, Training, declare_parameter, rematerialize_block
from silt_jax.ops.arrays import downsample_by_two, merge_patches, split_patches

# With these layers at zero, every block starts as its skip connection and the network's output as zero.
ZERO_INITIALIZED_LAYERS = ("out_layers.3", "proj_out", "out.2")


class GroupNorm(nn.Module):
    groups: int
    epsilon: float

    @nn.compact
    def __call__(self, x: Features) -> Features:
        n, _, _, channels = x.shape

        def compute_group_mean(values: Array) -> Array:  # Reducing over pixels first is the faster memory order.
            means = values.mean(axis=(1, 2)).reshape(n, self.groups, -1).mean(axis=-1)
            return jnp.repeat(means, channels // self.groups, axis=-1)[:, None, None]

        centered = x.astype(jnp.float32) - compute_group_mean(x.astype(jnp.float32))
        scale = declare_parameter(self, "weight", channels) * jax.lax.rsqrt(
            compute_group_mean(jnp.square(centered)) + self.epsilon
        )
        return (centered * scale + declare_parameter(self, "bias", channels)).astype(x.dtype)


def _upsample_nearest(x: Features) -> Features:
    return x.repeat(2, axis=1).repeat(2, axis=2)


_RESAMPLE_FUNCTIONS = {"up": _upsample_nearest, "down": downsample_by_two, "": lambda x: x}


class Residual(nn.Module):
    """A residual block, conditioned on the timestep embedding by a scale and a shift, or by addition."""

    features: int
    norm_config: tuple[int, float]
    scale_shift: bool
    dropout: float
    resample: str = ""

    @nn.compact
    def __call__(self, x: Features, time_embedding: Float[Array, "n d"], training: Training | None) -> Features:
        resample = _RESAMPLE_FUNCTIONS[self.resample]
        y = nn.silu(GroupNorm(*self.norm_config, name="in_layers.0")(x))
        y = Conv(self.features, 3, name="in_layers.2")(resample(y))
        modulation = Dense(self.features * (1 + self.scale_shift), name="emb_layers.1")(nn.silu(time_embedding))
        modulation = modulation[:, None, None]
        group_norm = GroupNorm(*self.norm_config, name="out_layers.0")
        if self.scale_shift:
            scale, shift = jnp.split(modulation, 2, axis=-1)
            y = nn.silu(group_norm(y) * (1 + scale) + shift)
        else:
            y = nn.silu(group_norm(y + modulation))
        if training and self.dropout:
            y = training.apply_dropout(y, self.dropout, y.shape[1:], self)
        x = resample(x) if x.shape[-1] == self.features else Conv(self.features, name="skip_connection")(x)
        return x + Conv(self.features, 3, name="out_layers.3")(y)


class Attention(nn.Module):
    """Residual self-attention over all pixels."""

    norm_config: tuple[int, float]
    head_channels: int
    heads: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        n, height, width, channels = x.shape
        qkv = Dense(3 * channels, name="qkv")(GroupNorm(*self.norm_config, name="norm")(x))
        # The channel layout is (head, qkv, channel): guided-diffusion's "legacy" order.
        query, key, value = jnp.unstack(
            qkv.reshape(n, height * width, -1, 3, self.head_channels or channels // self.heads), axis=3
        )
        return x + Dense(channels, name="proj_out")(compute_attention(query, key, value).reshape(x.shape))


class Denoiser(nn.Module):
    """Maps noisy images `[n, h, w, in_channels]` and timesteps `[n]` to a float32 `[n, h, w, out_channels]`."""

    channels: int = 128
    multipliers: Sequence[int] = (1, 1, 2, 2, 4, 4)
    blocks: int = 1  # Residual blocks per resolution level.
    attention: Sequence[int] = (16,)  # The downsampling factors that have self-attention.
    head_channels: int = 64  # If 0, every attention layer has `heads` heads.
    heads: int = 1
    groups: int = 32
    dropout: float = 0.0
    in_channels: int = 3
    out_channels: int = 6  # The noise, then the coefficient that interpolates the variance between its two bounds.
    patch: int = 1  # Space-to-depth factor. It divides the arithmetic by its square.
    # Selects Ho et al.'s variant: additive timestep conditioning, convolutional resampling and its own sinusoids.
    ho: bool = False
    dtype: DTypeLike = jnp.float32

    @property
    def stride(self) -> int:
        """The total downsampling factor. An image's height and width must be multiples of it."""
        return self.patch * 2 ** (len(self.multipliers) - 1)

    @nn.nowrap
    def get_example_inputs(self) -> tuple[Any, ...]:
        image = jax.ShapeDtypeStruct((1, self.stride, self.stride, self.in_channels), jnp.float32)
        return image, jax.ShapeDtypeStruct((1,), jnp.float32)

    def _embed_timesteps(self, t: Float[Array, " n"]) -> Float[Array, "n d"]:
        """Returns the sinusoidal embedding of the timesteps `t`, after a two-layer MLP."""
        frequency_count = self.channels // 2
        angles = t[:, None].astype(jnp.float32) * jnp.exp(
            -math.log(10_000) * jnp.arange(frequency_count) / (frequency_count - self.ho)
        )
        sinusoids = [jnp.sin(angles), jnp.cos(angles)] if self.ho else [jnp.cos(angles), jnp.sin(angles)]
        hidden = Dense(4 * self.channels, name="time_embed.0")(jnp.concatenate(sinusoids, axis=-1).astype(self.dtype))
        return Dense(4 * self.channels, name="time_embed.2")(nn.silu(hidden))

    @nn.compact
    def __call__(self, x: Features, t: Float[Array, " n"], training: Training | None = None) -> Features:
        time_embedding, norm_config = self._embed_timesteps(t), (self.groups, 1e-6 if self.ho else 1e-5)

        def apply_residual(x: Features, features: int, name: str, resample: str = "") -> Features:
            block = rematerialize_block(Residual, training)(
                features, norm_config, not self.ho, self.dropout, resample, name=name
            )
            return block(x, time_embedding, training)

        def apply_stage(x: Features, level: int, name: str) -> Features:
            x = apply_residual(x, self.channels * self.multipliers[level], f"{name}.0")
            if 2**level in self.attention:
                x = Attention(norm_config, self.head_channels, self.heads, name=f"{name}.1")(x)
            return x

        x = split_patches(x.astype(self.dtype), self.patch)
        skips = [x := Conv(self.channels * self.multipliers[0], 3 if self.patch < 4 else 1, name="input_blocks.0.0")(x)]
        for level in range(len(self.multipliers)):
            if level and self.ho:
                skips.append(x := Conv(x.shape[-1], 3, 2, ((0, 1), (0, 1)), name=f"input_blocks.{len(skips)}.0.op")(x))
            elif level:
                skips.append(x := apply_residual(x, x.shape[-1], f"input_blocks.{len(skips)}.0", "down"))
            for _ in range(self.blocks):
                skips.append(x := apply_stage(x, level, f"input_blocks.{len(skips)}"))

        x = apply_residual(x, x.shape[-1], "middle_block.0")
        x = Attention(norm_config, self.head_channels, self.heads, name="middle_block.1")(x)
        x = apply_residual(x, x.shape[-1], "middle_block.2")

        for index, skip in enumerate(reversed(skips)):
            level = len(self.multipliers) - 1 - index // (self.blocks + 1)
            x = apply_stage(jnp.concatenate([x, skip], axis=-1), level, f"output_blocks.{index}")
            if level and index % (self.blocks + 1) == self.blocks:
                name = f"output_blocks.{index}.{1 + (2**level in self.attention)}"
                if self.ho:
                    x = Conv(x.shape[-1], 3, name=f"{name}.conv")(_upsample_nearest(x))
                else:
                    x = apply_residual(x, x.shape[-1], name, "up")

        x = Conv(self.out_channels * self.patch**2, 3, name="out.2")(nn.silu(GroupNorm(*norm_config, name="out.0")(x)))
        return merge_patches(x, self.patch).astype(jnp.float32)
