"""LPIPS v0.1 (Zhang et al. 2018). `lpips_heads.safetensors` holds its authors' linear heads, under their license."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from silt_jax.models import initialization
from silt_jax.models.layers import Conv, Features, declare_parameter
from silt_jax.models.weights import Tensors, Variables, convert_from_tensors, read_safetensors
from silt_jax.ops.arrays import scale_to_signed

_SHIFT, _SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)

# Per stage: the size of its max pooling window (0 for none), and its convolutions as (features, size, stride, padding).
_TRUNKS = {
    "vgg": [
        (2 * (stage > 0), [(width, 3, 1, 1)] * depth)
        for stage, (width, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)])
    ],
    "alex": [
        (0, [(64, 11, 4, 2)]),
        (3, [(192, 5, 1, 2)]),
        (3, [(384, 3, 1, 1)]),
        (0, [(256, 3, 1, 1)]),
        (0, [(256, 3, 1, 1)]),
    ],
}


class Lpips(nn.Module):
    """The perceptual distance between two image batches in [0, 1]. The trunk's layers have torchvision's indices."""

    trunk: str = "vgg"

    @nn.nowrap
    def get_example_inputs(self) -> tuple[Any, ...]:
        return (jax.ShapeDtypeStruct((1, 64, 64, 3), jnp.float32),) * 2

    @nn.compact
    def __call__(self, first: Features, second: Features) -> Float[Array, " n"]:
        x = (scale_to_signed(jnp.concatenate([first, second])) - jnp.array(_SHIFT)) / jnp.array(_SCALE)
        distance, layer_index = jnp.zeros(len(first)), 0
        for stage, (pool_size, convolutions) in enumerate(_TRUNKS[self.trunk]):
            if pool_size:
                x, layer_index = nn.max_pool(x, (pool_size, pool_size), (2, 2)), layer_index + 1
            for features, size, stride, pad in convolutions:
                with jax.default_matmul_precision("highest"):  # A score must not depend on the device.
                    x = Conv(features, size, stride, ((pad, pad), (pad, pad)), name=f"features.{layer_index}")(x)
                x, layer_index = nn.relu(x), layer_index + 2
            a, b = jnp.split(x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-10), 2)
            distance += (
                (jnp.square(a - b) * declare_parameter(self, f"lin{stage}", x.shape[-1])).sum(axis=-1).mean(axis=(1, 2))
            )
        return distance


def load_lpips_variables(model: Lpips, trunk: Tensors, *, source: str) -> Variables:
    """Combines the convolutions of the ImageNet classifier `trunk` with the packaged linear heads."""
    heads = read_safetensors(Path(__file__).with_name("lpips_heads.safetensors"))
    tensors = {
        name.removeprefix(f"{model.trunk}."): value for name, value in heads.items() if name.startswith(model.trunk)
    }
    tensors |= {name: value for name, value in trunk.items() if name.startswith("features.")}
    return convert_from_tensors(tensors, initialization.get_variable_shapes(model), source=source)
