"""EfficientNet (Tan and Le 2019)."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from silt_jax.models.encoders.base import Encoder
from silt_jax.models.layers import BatchNorm, Conv, Features, Training, rematerialize_block
from silt_jax.ops.arrays import Padding

_KERNEL_SIZES = (3, 3, 5, 3, 5, 5, 3)
_STRIDES = (1, 2, 2, 2, 1, 2, 1)
_DROP_RATE = 0.2  # The stochastic depth rate rises linearly from 0 to this value over the blocks.


class Block(nn.Module):
    """An inverted residual block (MBConv) with squeeze-and-excitation. The first stage has no expansion."""

    features: int
    size: int
    stride: int
    padding: Padding | None
    expand: bool
    epsilon: float
    drop_rate: float

    @nn.compact
    def __call__(self, x: Features, training: Training | None) -> Features:
        norms = (BatchNorm(self.epsilon, name=f"bn{number}") for number in (1, 2, 3))
        y = x
        if self.expand:
            y = nn.silu(next(norms)(Conv(6 * x.shape[-1], use_bias=False, name="conv_pw")(y), training))
        hidden_channels = y.shape[-1]
        y = Conv(
            hidden_channels, self.size, self.stride, self.padding, hidden_channels, use_bias=False, name="conv_dw"
        )(y)
        y = nn.silu(next(norms)(y, training))
        squeezed = nn.silu(Conv(x.shape[-1] // 4, name="se.conv_reduce")(y.mean(axis=(1, 2), keepdims=True)))
        y *= nn.sigmoid(Conv(hidden_channels, name="se.conv_expand")(squeezed))
        y = Conv(self.features, use_bias=False, name="conv_pwl" if self.expand else "conv_pw")(y)
        y = next(norms)(y, training)
        if self.stride > 1 or x.shape[-1] != self.features:
            return y
        return x + (training.apply_dropout(y, self.drop_rate, (1, 1, 1), self) if training else y)


class EfficientNet(Encoder):
    depths: tuple[int, ...] = (2, 3, 3, 5, 5, 6, 2)
    widths: tuple[int, ...] = (24, 32, 48, 96, 136, 232, 384)
    stem: int = 40
    epsilon: float = 1e-5
    # Padding of the five stride-2 convolutions: "even" (symmetric), TensorFlow's "SAME", or five (before, after) pairs.
    padding: str | Sequence[Sequence[int]] = "even"

    classifier = ("classifier.",)

    def _get_padding(self, x: Features, size: int, downsampling_index: int) -> Padding | None:
        if self.padding == "even":
            return None
        if isinstance(self.padding, str):
            row_padding, column_padding = jax.lax.padtype_to_pads(x.shape[1:3], (size, size), (2, 2), self.padding)
            return row_padding, column_padding
        before, after = self.padding[downsampling_index]
        return (before, after), (before, after)

    @nn.compact
    def __call__(self, x: Features, training: Training | None = None) -> list[Features]:
        x = Conv(self.stem, 3, 2, self._get_padding(x, 3, 0), use_bias=False, name="conv_stem")(x)
        x = nn.silu(BatchNorm(self.epsilon, name="bn1")(x, training))
        features = []
        blocks = [(stage, index) for stage, depth in enumerate(self.depths) for index in range(depth)]
        for position, (stage, index) in enumerate(blocks):
            stride, padding = 1, None
            if index == 0 and _STRIDES[stage] == 2:
                features.append(x)
                stride, padding = 2, self._get_padding(x, _KERNEL_SIZES[stage], len(features))
            x = rematerialize_block(Block, training)(
                features=self.widths[stage],
                size=_KERNEL_SIZES[stage],
                stride=stride,
                padding=padding,
                expand=stage > 0,
                epsilon=self.epsilon,
                drop_rate=_DROP_RATE * position / len(blocks),
                name=f"blocks.{stage}.{index}",
            )(x, training)
        x = Conv(4 * self.widths[-1], use_bias=False, name="conv_head")(x)
        return [*features, nn.silu(BatchNorm(self.epsilon, name="bn2")(x, training))]


VARIANTS = {
    "efficientnet_b3": EfficientNet("efficientnet_b3.ra2_in1k"),
    "efficientnet_b7": EfficientNet(
        "tf_efficientnet_b7.ns_jft_in1k",
        depths=(4, 7, 7, 10, 10, 13, 4),
        widths=(32, 48, 80, 160, 224, 384, 640),
        stem=64,
        epsilon=1e-3,
        padding="SAME",
    ),
}
