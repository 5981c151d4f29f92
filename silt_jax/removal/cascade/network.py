"""The cascade's two networks. docs/removal.md has their equations.

Trained weights depend on every number in this module. They were set by judgment: the factors on the networks'
inputs scale those to about 1, and the factors on their outputs keep the first corrections small.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from silt_jax.errors import SiltError
from silt_jax.models.custom import call_module
from silt_jax.models.denoiser import Attention
from silt_jax.models.layers import (
    Conv,
    Features,
    Training,
    TransposedConv,
    declare_parameter,
    rematerialize_block,
    standardize_features,
)
from silt_jax.ops.arrays import (
    ChannelsFirst,
    Image,
    Probability,
    apply_closing,
    apply_gaussian_blur,
    downsample_by_two,
    resize_channels,
)
from silt_jax.removal.gain.bilateral import compute_pixel_centers, compute_squared_distances, flatten_pixels
from silt_jax.removal.gain.log_gain import (
    compute_chroma,
    compute_log_intensity,
    compute_luminance,
    convert_from_opponent,
    convert_to_opponent,
)
from silt_jax.removal.gain.relighting import estimate_gain

# The log gain of each color channel, then the support: a weight that is 0 wherever the gain must stay 0.
Estimate = Float[Array, "n h w 4"]

ZERO_INITIALIZED_LAYERS = ("conv2", "proj_out", "output")  # The cascade then starts as `estimate_gain`.

_SUPPORT_SIGMA = 7 / 256  # Of the side. The support ends at twice this distance from the mask.
_MAX_GAIN = 4  # It turns black into white. A larger one could overflow the loss.
_HIDDEN_STD = 0.5  # Of a residual block's standardized features.
_DESCRIPTOR_CHANNELS = 8
# Each head's initial penalties on the distance, and on the squared difference in color.
_DISTANCE_PENALTIES, _COLOR_PENALTIES = (20.0, 4.0), (0.1, 10.0)
_LOCAL_WIDTHS, _LOCAL_PATCH_SIZE = (24, 32, 64), 2
_DETAIL_SCALE = 16  # In pixels. Coarser errors are those of the previous level.
_LOCAL_STRIDE = _LOCAL_PATCH_SIZE << (len(_LOCAL_WIDTHS) - 1)


class ResidualBlock(nn.Module):
    """The skip path is never normalized, as that would hide the size of a correction."""

    dropout: float = 0
    # Of the hidden features. Without it, Muon drives every ReLU of a low-resolution block below 0 within 2,500 steps.
    standardize: bool = False

    @nn.compact
    def __call__(self, x: Features, training: Training | None) -> Features:
        y = Conv(x.shape[-1], 3, name="conv1")(x)
        y = nn.relu(_HIDDEN_STD * standardize_features(y) if self.standardize else y)
        if training and self.dropout:
            y = training.apply_dropout(y, self.dropout, y.shape[1:], self)
        return x + Conv(x.shape[-1], 3, name="conv2")(y)


class SurfaceMatching(nn.Module):
    """Each head finds, for each cell, the color of the same surface where it is lit, by attention."""

    @nn.compact
    def __call__(self, x: Features, colors: ChannelsFirst, mask: ChannelsFirst) -> list[ChannelsFirst]:
        """Returns each head's reference minus `colors`, on the grid of `x`. The first three channels are compared."""
        grid_shape, key_shape = x.shape[1:3], tuple(side // 2 for side in x.shape[1:3])
        residuals = []
        for head, penalties in enumerate(zip(_DISTANCE_PENALTIES, _COLOR_PENALTIES, strict=True)):
            distance_penalty, color_penalty = jnp.array(penalties) * jnp.exp(declare_parameter(self, f"head{head}", 2))
            projected = Conv(_DESCRIPTOR_CHANNELS + 1, name=f"descriptor{head}")(x).astype(jnp.float32)
            lit_logit, descriptors = jnp.split(jnp.moveaxis(projected, -1, 1), [1], axis=1)
            cells = resize_channels(colors, grid_shape)
            queries = jnp.concatenate([descriptors, color_penalty**0.5 * convert_to_opponent(cells[:, :3])], axis=1)
            keys = flatten_pixels(resize_channels(queries, key_shape))
            logits = 2 * flatten_pixels(queries).swapaxes(1, 2) @ keys - jnp.square(keys).sum(axis=1, keepdims=True)
            logits += flatten_pixels(resize_channels(4 * lit_logit, key_shape))
            residuals.append(_average_lit_cells(colors, mask, grid_shape, distance_penalty, logits) - cells)
        return residuals


class GlobalNetwork(nn.Module):
    """A U-Net with attention, which corrects the gain that `estimate_gain` measures across the mask's boundary."""

    widths: Sequence[int]
    blocks: int
    attention: Sequence[int]
    head_channels: int
    groups: int
    dropout: float
    patch: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, image: Image, mask: Probability, training: Training | None) -> Estimate:
        initial_gain, support = _estimate_without_network(image, mask)
        shape, mask = mask.shape[1:], mask[:, None]
        log_image = compute_log_intensity(jnp.moveaxis(image, -1, 1))
        # The second three channels are the surface without thin dark marks, such as a page without its text.
        colors = jnp.concatenate([log_image + initial_gain, apply_closing(log_image, 2) + initial_gain], axis=1)
        coarse_shape = tuple(side // 8 for side in shape)
        nearby = resize_channels(_average_lit_cells(colors, mask, coarse_shape, _DISTANCE_PENALTIES[0]), shape)
        detail, background_detail = jnp.split(_apply_high_pass(colors, 2 * self.patch), 2, axis=1)
        inputs = [log_image + 1, initial_gain, *jnp.split(2 * (nearby - colors), 2, axis=1), 3 * detail]
        x = _split_channels([*map(convert_to_opponent, inputs), 2 * mask - 1], self.patch).astype(self.dtype)

        def apply_stage(x: Features, level: int, name: str) -> Features:
            for index in range(self.blocks):
                block_type = rematerialize_block(ResidualBlock, training)
                x = block_type(self.dropout, standardize=True, name=f"{name}.{index}")(x, training)
            if 2**level in self.attention:
                x = Attention((self.groups, 1e-5), self.head_channels, 1, name=f"{name}.attention")(x)
            return x

        skips = []
        for level, width in enumerate(self.widths):
            kernel_size = 2 if level else 1
            x = Conv(width, kernel_size, kernel_size, name=f"down.{level}.conv")(x)
            skips.append(x := apply_stage(x, level, f"down.{level}"))

        def decode_levels(x: Features, levels: range) -> Features:
            for level in reversed(levels):
                upsampled = TransposedConv(self.widths[level], name=f"up.{level}.conv")(x)
                x = apply_stage(skips[level] + upsampled, level, f"up.{level}")
            return x

        x = decode_levels(x, range(1, len(self.widths) - 1))
        residuals = jnp.split(jnp.concatenate(SurfaceMatching(name="matching")(x, colors, mask), axis=1), 4, axis=1)
        x += Conv(x.shape[-1], name="matched")(
            _split_channels([*map(convert_to_opponent, residuals)], 1).astype(x.dtype)
        )
        x = decode_levels(x, range(min(1, len(self.widths) - 1)))

        near, near_background, similar = (resize_channels(residual, shape) for residual in residuals[:3])
        bands = [
            *(part(band) for band in (near, similar, detail) for part in (compute_luminance, compute_chroma)),
            *(near_background, background_detail, initial_gain, _apply_high_pass(initial_gain, 2 * self.patch)),
        ]
        outputs = Conv(self.patch**2 + 3 + len(bands), name="output")(x).astype(jnp.float32) / 2
        per_pixel, per_patch = jnp.split(outputs, [self.patch**2], axis=-1)
        offset, coefficients = jnp.split(resize_channels(jnp.moveaxis(per_patch, -1, 1), shape), [3], axis=1)
        gain = initial_gain + (_merge_channels(per_pixel, self.patch) + convert_from_opponent(offset)) / 2
        return _create_estimate((gain + _combine_bands(coefficients, bands)) * support, support)


class LocalNetwork(nn.Module):
    """A small, fully convolutional U-Net, which corrects a gain that was upsampled from the next coarser scale."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, image: Image, mask: Probability, estimate: Estimate) -> Estimate:
        gain, support = jnp.split(jnp.moveaxis(estimate, -1, 1), [3], axis=1)
        relit = compute_log_intensity(jnp.moveaxis(image, -1, 1)) + gain
        detail, gain_detail = (_apply_high_pass(channels, _LOCAL_STRIDE) for channels in (relit, gain))
        inputs = [*map(convert_to_opponent, (4 * detail, relit + 1, gain)), 4 * compute_luminance(gain_detail)]
        x = _split_channels([*inputs, 2 * mask[:, None] - 1], _LOCAL_PATCH_SIZE).astype(self.dtype)

        skips = [x := Conv(_LOCAL_WIDTHS[0], name="down.0.conv")(x)]
        for level, width in enumerate(_LOCAL_WIDTHS[1:], 1):
            x = Conv(width, 2, 2, name=f"down.{level}.conv")(x)
            skips.append(x := ResidualBlock(name=f"down.{level}.0")(x, None))
        x = ResidualBlock(name="up.1.0")(skips[1] + TransposedConv(_LOCAL_WIDTHS[1], name="up.1.conv")(x), None)
        x = skips[0] + TransposedConv(_LOCAL_WIDTHS[0], name="up.0.conv")(x)
        x += nn.relu(Conv(_LOCAL_WIDTHS[0], 3, name="up.0.0")(x))

        bands = [compute_luminance(detail), compute_chroma(detail), gain_detail, gain / 4]
        outputs = Conv(3 * _LOCAL_PATCH_SIZE**2 + len(bands), name="output")(x).astype(jnp.float32)
        per_patch, per_pixel = jnp.split(outputs, [len(bands)], axis=-1)
        coefficients = jnp.moveaxis(per_patch, -1, 1).repeat(_LOCAL_PATCH_SIZE, 2).repeat(_LOCAL_PATCH_SIZE, 3)
        update = convert_from_opponent(_merge_channels(per_pixel, _LOCAL_PATCH_SIZE)) / 8
        return _create_estimate(gain + (update + _combine_bands(coefficients, bands) / 2) * support, support)


class Cascade(nn.Module):
    """The fields are those of `config.model`, and define the global network."""

    channels: int
    multipliers: Sequence[int]
    blocks: int
    attention: Sequence[int]
    head_channels: int
    groups: int
    dropout: float
    patch: int  # In pixels of the global network's input, which has half the model's size.
    custom_network: nn.Module | None = None  # Replaces the global network: see docs/extending.md.
    dtype: DTypeLike = jnp.float32

    heads = 1

    @property
    def stride(self) -> int:
        """The global network's input size must be a multiple of it."""
        return max(self.patch << max(len(self.multipliers) - 1, 1), 16)

    @nn.nowrap
    def get_example_inputs(self) -> tuple[Any, ...]:
        shape = 1, 2 * self.stride, 2 * self.stride
        return jax.ShapeDtypeStruct((*shape, 3), jnp.float32), jax.ShapeDtypeStruct(shape, jnp.float32)

    def setup(self) -> None:
        widths = [self.channels * multiplier for multiplier in self.multipliers]
        self.global_network = GlobalNetwork(
            widths, self.blocks, self.attention, self.head_channels, self.groups, self.dropout, self.patch, self.dtype
        )
        self.local_network = LocalNetwork(self.dtype)

    def __call__(self, image: Image, mask: Probability) -> Estimate:
        return self.refine_locally(image, mask, self.estimate_window(image, mask))

    def estimate_window(self, image: Image, mask: Probability) -> Estimate:
        """Runs the global network at half the size of `image`, and upsamples its result."""
        low_res = self.estimate_globally(downsample_by_two(image), downsample_by_two(mask[..., None])[..., 0])
        return jnp.moveaxis(resize_channels(jnp.moveaxis(low_res, -1, 1), mask.shape[1:]), 1, -1)

    def estimate_globally(self, image: Image, mask: Probability, training: Training | None = None) -> Estimate:
        if self.custom_network is None:
            return self.global_network(image, mask, training)
        correction = call_module(self.custom_network, image, mask, training=training)
        if jnp.shape(correction) != image.shape:
            raise SiltError(
                f"For images of shape {image.shape}, the network returns the shape {jnp.shape(correction)}. "
                "It must return a correction of the log gain with the images' shape, [n, h, w, 3]."
            )
        gain, support = _estimate_without_network(image, mask)
        return _create_estimate((gain + jnp.moveaxis(correction, -1, 1)) * support, support)

    def refine_locally(self, image: Image, mask: Probability, estimate: Estimate) -> Estimate:
        return self.local_network(image, mask, estimate)

    def refine_detail(self, image: Image, mask: Probability, estimate: Estimate) -> Estimate:
        """Keeps only the high frequencies of the local update, whose mean would add up over a large image's levels."""
        update = jnp.moveaxis(self.refine_locally(image, mask, estimate) - estimate, -1, 1)
        low_pass = _apply_low_pass(update, _DETAIL_SCALE)
        return estimate + jnp.moveaxis(update - low_pass * estimate[:, None, ..., 3], 1, -1)


def _estimate_without_network(image: Image, mask: Probability) -> tuple[ChannelsFirst, ChannelsFirst]:
    """Returns the gain that a global network corrects, and the support."""
    gain = jnp.moveaxis(estimate_gain(image, jnp.clip(3 * mask - 1, 0, 1)), -1, 1)
    return gain, jnp.minimum(12 * apply_gaussian_blur(mask[:, None], _SUPPORT_SIGMA), 1)


def _create_estimate(gain: ChannelsFirst, support: ChannelsFirst) -> Estimate:
    return jnp.moveaxis(jnp.concatenate([gain.clip(-_MAX_GAIN, _MAX_GAIN), support], axis=1), 1, -1)


def _combine_bands(coefficients: ChannelsFirst, bands: Sequence[ChannelsFirst]) -> ChannelsFirst:
    return jnp.asarray(sum(coefficients[:, index, None] * band for index, band in enumerate(bands)))


def _apply_low_pass(channels: ChannelsFirst, scale: int) -> ChannelsFirst:
    shape = channels.shape[2:]
    return resize_channels(resize_channels(channels, tuple(side // scale for side in shape)), shape)


def _apply_high_pass(channels: ChannelsFirst, scale: int) -> ChannelsFirst:
    return channels - _apply_low_pass(channels, scale)


def _split_channels(arrays: list[ChannelsFirst], patch_size: int) -> Features:
    """Concatenates `arrays`, and moves their channels and each patch's pixels to the last axis."""
    n, _, height, width = (channels := jnp.concatenate(arrays, axis=1)).shape
    patches = channels.reshape(n, -1, height // patch_size, patch_size, width // patch_size, patch_size)
    return patches.transpose(0, 2, 4, 1, 3, 5).reshape(n, height // patch_size, width // patch_size, -1)


def _merge_channels(x: Features, patch_size: int) -> ChannelsFirst:
    """The inverse of `_split_channels`."""
    n, height, width, _ = x.shape
    patches = x.reshape(n, height, width, -1, patch_size, patch_size).transpose(0, 3, 1, 4, 2, 5)
    return patches.reshape(n, -1, height * patch_size, width * patch_size)


def _average_lit_cells(
    colors: ChannelsFirst,
    mask: ChannelsFirst,
    grid_shape: tuple[int, ...],
    distance_penalty: float | Array,
    logits: Float[Array, "n cells keys"] | float = 0,
) -> ChannelsFirst:
    """Returns, for each cell of `grid_shape`, a softmax average of the lit `colors` on a grid of half that size."""
    key_shape = tuple(side // 2 for side in grid_shape)
    distances = compute_squared_distances(compute_pixel_centers(*grid_shape), compute_pixel_centers(*key_shape))
    lit_weights = jnp.maximum(1 - 2 * mask, 0) + 1e-3
    sums = flatten_pixels(resize_channels(jnp.concatenate([colors * lit_weights, lit_weights], axis=1), key_shape))
    weights = jax.nn.softmax(logits - distance_penalty * jnp.sqrt(distances + 1e-4) + jnp.log(sums[:, -1:]))
    return ((sums[:, :-1] / sums[:, -1:]) @ weights.swapaxes(1, 2)).reshape(len(colors), -1, *grid_shape)
