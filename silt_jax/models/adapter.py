"""Low-rank adapters (LoRA, Hu et al. 2022): a dense layer's frozen weight W acts as W + AB, and only A and B train."""

from typing import Any

import flax.linen as nn
from jaxtyping import Array, Float

from silt_jax.models.layers import declare_parameter

Factors = tuple[Float[Array, "inputs rank"], Float[Array, "rank outputs"]]

MODULE_NAME = "adapters"  # Within an encoder.
ZERO_INITIALIZED_LAYERS = ("lora_B",)  # Training then starts from the published network.


class _Factor(nn.Module):
    @nn.compact
    def __call__(self, name: str, *shape: int) -> Array:
        return declare_parameter(self, name, *shape)


class Adapters(nn.Module):
    """Holds all of an encoder's adapters, so that its other parameters are exactly the published ones."""

    rank: int

    @nn.compact
    def __call__(self, shapes: dict[str, dict[str, tuple[int, int]]]) -> dict[str, dict[str, Factors]]:
        """Maps the input and output widths of layers, by block name and layer name, to their factors."""
        down, up = _Factor(name="lora_A"), _Factor(name="lora_B")
        return {
            block: {
                layer: (down(f"{block}.{layer}", inputs, self.rank), up(f"{block}.{layer}", self.rank, outputs))
                for layer, (inputs, outputs) in layers.items()
            }
            for block, layers in shapes.items()
        }


def merge_adapters(params: dict[str, Any]) -> dict[str, Any]:
    """Returns the parameters of the equivalent encoder without adapters."""
    down, up = params[MODULE_NAME]["lora_A"], params[MODULE_NAME]["lora_B"]

    def merge_layer(name: str, layer: Any) -> Any:
        return layer | {"weight": layer["weight"] + down[name] @ up[name]} if name in down else layer

    return {
        block: {name: merge_layer(f"{block}.{name}", layer) for name, layer in value.items()}
        if isinstance(value, dict)
        else value
        for block, value in params.items()
        if block != MODULE_NAME
    }
