"""Folds a LayerNorm's scale and shift, and the next layer's bias, into that layer's weight matrix.

A standardized vector has zero mean, so a constant added to it can encode the bias, as a homogeneous coordinate does.
One matrix product remains. On a GPU, the scale, the shift, the bias and their gradients would each need kernels.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from silt_jax.devices import hardware
from silt_jax.models.layers import declare_parameter

T = TypeVar("T")

# The constant added to standardized inputs. It is small relative to their unit variance, to limit the rounding error
# in half precision.
INPUT_MEAN = 0.25


class Affine(NamedTuple):
    weight: Array
    bias: Array


class Weights(nn.Module):
    """Declares a layer's weight and bias without applying them."""

    shape: tuple[int, ...]

    @nn.compact
    def __call__(self) -> Affine:
        return Affine(declare_parameter(self, "weight", *self.shape), declare_parameter(self, "bias", self.shape[-1]))


def fold_layer_norm(norm: Affine, layer: Affine) -> Array:
    """Returns the kernel that maps `standardize_features(x, mean=INPUT_MEAN)` to `layer(norm(x))`.

    `layer` is a dense layer or a convolution without padding.
    """
    scaled, fan_in = layer.weight * norm.weight[:, None], math.prod(layer.weight.shape[:-1])
    bias = layer.bias + (layer.weight * norm.bias[:, None]).reshape(fan_in, -1).sum(axis=0)
    return scaled - scaled.mean(axis=-2, keepdims=True) + bias / (INPUT_MEAN * fan_in)


def fold_blocks(fold_fn: Callable[[Any], T], blocks: list[Any], dtype: DTypeLike) -> list[T]:
    """Applies `fold_fn` to each block's weights and casts to `dtype`. An accelerator vectorizes over the blocks."""
    if hardware.is_cpu():
        return jax.tree.map(lambda leaf: leaf.astype(dtype), list(map(jax.jit(fold_fn), blocks)))
    leaves, structure = jax.tree.flatten(jax.vmap(fold_fn)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *blocks)))
    leaves_by_block = zip(*(jnp.unstack(leaf.astype(dtype)) for leaf in leaves), strict=True)
    return [jax.tree.unflatten(structure, block_leaves) for block_leaves in leaves_by_block]
