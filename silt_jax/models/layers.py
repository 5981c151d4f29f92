"""Layers with PyTorch's parameter names and conventions, so that published weights load without renaming.

Each layer computes in the dtype of its input and keeps its parameters and statistics in float32. The layout is NHWC.
"""

import functools
import math
import zlib
from typing import TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from silt_jax.devices import hardware, parallel
from silt_jax.models import cpu
from silt_jax.models.products import apply_linear
from silt_jax.ops.arrays import Padding, convolve_nhwc, split_patches

Features = Float[Array, "n h w c"]
Moments = tuple[Array, Array, Array]  # Per-channel mean and variance, and the number of samples per channel.
ModuleType = TypeVar("ModuleType", bound=type[nn.Module])

# If `init` gets an RNG stream of this name, these layers leave their variables uninitialized and record them in a
# collection of the same name. `initialization.create_random_variables` then samples them with NumPy.
NUMPY_INITIALIZED = "numpy_initialized"


def get_initial_range(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    """Returns the bounds of a variable's uniform initializer: for kernels, PyTorch's default of ±1 / sqrt(fan_in)."""
    if len(shape) > 1:
        bound = math.prod(shape[:-1]) ** -0.5
        return -bound, bound
    value = {"weight": 1, "running_var": 1, "gamma": 1e-6}.get(name, 0)
    return value, value


def declare_variable(module: nn.Module, collection: str, name: str, *shape: int) -> nn.Variable:
    """Declares a float32 variable. `module.param` would trace the initializer on every call, which slows startup."""

    def initialize_value() -> Array:
        if module.has_rng(NUMPY_INITIALIZED):
            module.put_variable(NUMPY_INITIALIZED, name, True)
            return jnp.empty(shape)
        return jax.random.uniform(module.make_rng("params"), shape, float, *get_initial_range(name, shape))

    return module.variable(collection, name, initialize_value)


def declare_parameter(module: nn.Module, name: str, *shape: int) -> Array:
    return declare_variable(module, "params", name, *shape).value


class Training(struct.PyTreeNode):
    """The training state that layers receive. At inference they receive None."""

    keys: PRNGKeyArray  # One per example, so that random draws do not depend on the sharding.
    weights: Float[Array, " n"]  # 1 for an example, 0 for padding.
    axis_name: str | None = struct.field(pytree_node=False, default=None)
    remat: bool = struct.field(pytree_node=False, default=False)
    fixed_statistics: bool = struct.field(pytree_node=False, default=False)  # Freezes BatchNorm's statistics.
    momentum: float | Array = 0.1  # The weight of a batch in the running statistics. PyTorch's default.

    def apply_dropout(self, x: Array, rate: float, shape: tuple[int, ...], layer: nn.Module) -> Array:
        """Applies inverted dropout with one mask of `shape` per example, seeded by its key and `layer.path`."""
        layer_seed = np.uint32(zlib.crc32("/".join(layer.path).encode()))
        keep_mask = jax.vmap(lambda key: jax.random.bernoulli(jax.random.fold_in(key, layer_seed), 1 - rate, shape))(
            self.keys
        )
        return jnp.where(keep_mask, x / (1 - rate), 0)


def rematerialize_block(block: ModuleType, training: Training | None) -> ModuleType:
    """Wraps `block` in `nn.remat` if `training.remat` is set, so that the backward pass recomputes its activations."""
    return nn.remat(block) if training and training.remat else block


class Dense(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        weight = declare_parameter(self, "weight", x.shape[-1], self.features)
        bias = declare_parameter(self, "bias", self.features)
        return apply_linear(x, weight) + bias.astype(x.dtype)


def apply_convolution(
    x: Features, weight: Float[Array, "k k c/groups f"], stride: int = 1, padding: Padding | None = None
) -> Features:
    """Convolves `x` with `weight`. `padding` defaults to half the kernel size.

    An ungrouped convolution whose stride equals its kernel size is a matrix product on patches, and is never padded.
    """
    (_, height, width, channels), size = x.shape, len(weight)
    if size == stride and weight.shape[2] == channels:
        patches = split_patches(x[:, : height // size * size, : width // size * size], size)
        return apply_linear(patches, weight.reshape(-1, weight.shape[-1]))
    padding = padding or ((size // 2, size // 2), (size // 2, size // 2))
    return (cpu.convolve_on_cpu if hardware.is_cpu() else convolve_nhwc)(x, weight, stride, padding)


class Conv(nn.Module):
    features: int
    size: int = 1
    stride: int = 1
    padding: Padding | None = None
    groups: int = 1
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Features, kernel_scale: Array | float = 1) -> Features:
        weight = declare_parameter(self, "weight", self.size, self.size, x.shape[-1] // self.groups, self.features)
        y = apply_convolution(x, (weight * kernel_scale).astype(x.dtype), self.stride, self.padding)
        if self.use_bias:
            y += declare_parameter(self, "bias", self.features).astype(x.dtype)
        return y


def expand_pixels(x: Features, kernel: Float[Array, "k k features c"], bias: Array) -> Features:
    """Applies a transposed convolution with stride k, mapping each pixel to a k×k patch. `bias` broadcasts to it."""
    n, height, width, channels = x.shape
    size, _, features, _ = kernel.shape
    patches = apply_linear(x, kernel.reshape(-1, channels).T)
    patches = patches.reshape(n, height, width, size, size, features) + bias
    return patches.swapaxes(2, 3).reshape(n, height * size, width * size, features)


class TransposedConv(nn.Module):
    """A 2×2 transposed convolution with stride 2."""

    features: int

    @nn.compact
    def __call__(self, x: Features) -> Features:
        weight = declare_parameter(self, "weight", 2, 2, self.features, x.shape[-1])
        bias = declare_parameter(self, "bias", self.features)
        return expand_pixels(x, weight, bias.astype(x.dtype))


class BatchNorm(nn.Module):
    """Batch normalization over all devices, excluding padding examples, and so independent of the device count."""

    epsilon: float = 1e-5

    def __call__(self, x: Features, training: Training | None) -> Features:
        moments = _compute_moments(x, training) if training and not training.fixed_statistics else None
        return _scale_and_shift(x, *self.compute_affine(x.shape[-1], moments, training.momentum if training else 0))

    @nn.compact
    def compute_affine(
        self, channels: int, moments: Moments | None = None, momentum: float | Array = 0
    ) -> tuple[Array, Array]:
        """Returns the per-channel scale and shift for the running statistics, or for `moments`, which update them."""
        weight, bias = declare_parameter(self, "weight", channels), declare_parameter(self, "bias", channels)
        running_mean = declare_variable(self, "batch_stats", "running_mean", channels)
        running_var = declare_variable(self, "batch_stats", "running_var", channels)
        mean, variance = running_mean.value, running_var.value
        if moments:
            mean, variance, count = moments
            running_mean.value += momentum * (mean - running_mean.value)
            running_var.value += momentum * (variance * count / jnp.maximum(count - 1, 1) - running_var.value)
        scale = weight * jax.lax.rsqrt(variance + self.epsilon)
        return scale, bias - mean * scale


def apply_conv_batch_norm(
    x: Features,
    training: Training | None,
    features: int,
    size: int,
    stride: int = 1,
    *,
    groups: int = 1,
    conv_name: str,
    norm_name: str,
) -> Features:
    """Creates a `Conv` without bias and a `BatchNorm` in the calling compact module, and applies them in turn.

    For inference on an accelerator, the BatchNorm scale is folded into the kernel, so that cuDNN can fuse the shift
    and a following ReLU. The convolution is created here because that folding would not scale a bias.
    """
    conv = Conv(features, size, stride, groups=groups, use_bias=False, name=conv_name)
    norm = BatchNorm(name=norm_name)
    if training or hardware.is_cpu():
        return norm(conv(x), training)
    scale, shift = norm.compute_affine(features)
    return conv(x, kernel_scale=scale) + shift.astype(x.dtype)


def _compute_moments(x: Features, training: Training) -> Moments:
    x_float32 = x.astype(jnp.float32)
    sums = jnp.stack([x_float32.sum(axis=(1, 2)), jnp.square(x_float32).sum(axis=(1, 2))], axis=1)
    sums = (sums * training.weights[:, None, None]).sum(axis=0)
    count = training.weights.sum() * x.shape[1] * x.shape[2]
    if training.axis_name:
        sums, count = parallel.sum_over_devices((sums, count), training.axis_name)
    mean, mean_square = sums / count
    return mean, jnp.maximum(mean_square - jnp.square(mean), 0), count


@jax.jit  # Traced once per shape.
def _scale_and_shift(x: Array, scale: Array, shift: Array) -> Array:
    return (x.astype(jnp.float32) * scale + shift).astype(x.dtype)


class LayerNorm(nn.Module):
    epsilon: float = 1e-6

    @nn.compact
    def __call__(self, x: Array) -> Array:
        weight = declare_parameter(self, "weight", x.shape[-1])
        bias = declare_parameter(self, "bias", x.shape[-1])
        return _apply_layer_norm(x.reshape(-1, len(bias)), weight, bias, self.epsilon).reshape(x.shape)


def standardize_features(x: Array, epsilon: float = LayerNorm.epsilon, *, mean: float = 0) -> Array:
    """Normalizes the last axis to unit variance and the given `mean`: a LayerNorm without parameters."""
    return _apply_layer_norm(x.reshape(-1, x.shape[-1]), 1, mean, epsilon).reshape(x.shape)


@functools.partial(jax.checkpoint, static_argnums=3)  # Cheaper to recompute than to store in float32.
def _apply_layer_norm(x: Array, weight: Array, bias: Array, epsilon: float) -> Array:
    centered = x.astype(jnp.float32) - _compute_row_means(x.astype(jnp.float32))
    scale = jax.lax.rsqrt(_compute_row_means(jnp.square(centered)) + epsilon)
    return (centered * scale * weight + bias).astype(x.dtype)


def _compute_row_means(x: Float[Array, "rows c"]) -> Float[Array, "rows 1"]:
    return cpu.compute_row_means(x) if hardware.is_cpu() else x.mean(axis=1, keepdims=True)


def apply_gelu(x: Array) -> Array:
    """Computes the exact GELU with `erf`. `jax.nn.gelu` uses `erfc`, which is slower."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))
