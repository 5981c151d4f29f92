"""ResNet (He et al. 2016) and ResNeXt (Xie et al. 2017)."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from silt_jax.models.encoders.base import Encoder
from silt_jax.models.layers import BatchNorm, Conv, Features, Training, apply_conv_batch_norm, rematerialize_block


class Block(nn.Module):
    """A basic block or, with more than one group, ResNeXt's bottleneck."""

    features: int
    stride: int
    groups: int

    @nn.compact
    def __call__(self, x: Features, training: Training | None) -> Features:
        bottleneck_width = self.features // 2
        if self.groups == 1:
            conv_configs = [(self.features, 3, self.stride, 1), (self.features, 3, 1, 1)]
        else:
            conv_configs = [
                (bottleneck_width, 1, 1, 1),
                (bottleneck_width, 3, self.stride, self.groups),
                (self.features, 1, 1, 1),
            ]
        y = x
        for number, (features, size, stride, groups) in enumerate(conv_configs, start=1):
            y = y if number == 1 else nn.relu(y)
            y = apply_conv_batch_norm(
                y, training, features, size, stride, groups=groups, conv_name=f"conv{number}", norm_name=f"bn{number}"
            )
        if self.stride > 1 or x.shape[-1] != self.features:
            x = Conv(self.features, use_bias=False, name="downsample.0")(x[:, :: self.stride, :: self.stride])
            x = BatchNorm(name="downsample.1")(x, training)
        return nn.relu(x + y)


def _apply_max_pool(x: Features) -> Features:
    """Applies separable 3×3 max pooling with stride 2.

    The gradient of `nn.max_pool` or of strided slices takes several times as long, and jax2onnx cannot convert a pad.
    """
    for axis in (1, 2):
        slice_axis = functools.partial(jax.lax.slice_in_dim, axis=axis)
        x = jnp.concatenate([x, slice_axis(x, -1, None)], axis) if x.shape[axis] % 2 else x
        even, odd = jnp.unstack(x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :]), axis=axis + 1)
        previous = jnp.concatenate([slice_axis(even, 0, 1), slice_axis(odd, 0, -1)], axis)
        # The gradient of `jnp.maximum` tests for equality, which fails if XLA recomputes and rounds an operand.
        x = functools.reduce(lambda a, b: jnp.where(a >= b, a, b), (previous, even, odd))
    return x


class ResNet(Encoder):
    depths: tuple[int, ...] = (2, 2, 2, 2)
    widths: tuple[int, ...] = (64, 128, 256, 512)
    stem: int = 64
    groups: int = 1

    classifier = ("fc.",)

    @nn.compact
    def __call__(self, x: Features, training: Training | None = None) -> list[Features]:
        x = nn.relu(apply_conv_batch_norm(x, training, self.stem, 7, 2, conv_name="conv1", norm_name="bn1"))
        features = [x]
        x = _apply_max_pool(x)
        for stage, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True), start=1):
            for index in range(depth):
                stride = 2 if stage > 1 and index == 0 else 1
                block = rematerialize_block(Block, training)(width, stride, self.groups, name=f"layer{stage}.{index}")
                x = block(x, training)
            features.append(x)
        return features


VARIANTS = {
    # These two are for CPUs, where a full-width decoder would cost more than the encoder.
    "resnet_tiny": ResNet(depths=(1, 1, 1), widths=(16, 32, 64), stem=16),
    "resnet18": ResNet("resnet18.a1_in1k", decoder_scale=0.5),
    "resnext101_32x4d": ResNet(
        "resnext101_32x4d.gluon_in1k", depths=(3, 4, 23, 3), widths=(256, 512, 1024, 2048), groups=32
    ),
}
