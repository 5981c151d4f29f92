"""Iterative regression of the log gain, trained on its own trajectory. Models of format 3 use it.

The gain starts as that of `relight`. At each step the network sees the image relit by the current gain, and predicts a
correction. It works at half size, so it restores fine detail by predicting, for each pixel, the coefficients of several
frequency bands of the image and of the gain.

Trained weights depend on every number in this module. The numbers were set by judgment, not tuned: the factors on the
network's inputs scale those to about 1, and the factors on its outputs keep the corrections small.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from silt_jax.ops.arrays import ChannelsFirst, apply_gaussian_blur, downsample_by_two, merge_patches
from silt_jax.removal.diffusion.samplers import Images, Model, draw_normal
from silt_jax.removal.gain.bilateral import (
    compute_bilateral_average,
    compute_spatial_kernel,
    compute_squared_distances,
    flatten_pixels,
)
from silt_jax.removal.gain.chroma_correction import ChromaCorrection
from silt_jax.removal.gain.log_gain import (
    OPPONENT_MATRIX,
    Gain,
    apply_gain,
    compute_chroma,
    compute_log_intensity,
    compute_luminance,
    convert_to_opponent,
    downsample_channels,
    upsample_channels,
)
from silt_jax.removal.gain.process import GainProcess
from silt_jax.removal.gain.relighting import estimate_gain


@dataclasses.dataclass(frozen=True)
class RefinementConstants:
    """Sigmas are fractions of the image's side, except `range_sigma`."""

    support_sigma: float = 7 / 256  # The gain is 0 from twice this distance outside the mask.
    texture_sigma: float = 1.4 / 256  # Separates the edge and chroma noise bands from the contrast band.
    contrast_sigma: float = 5 / 256
    local_mean_sigma: float = 6 / 256
    gain_edge_sigma: float = 3 / 256
    spatial_sigma: float = 0.15
    range_sigma: float = 0.3  # In log intensity.
    grid_size: int = 32  # Of the grid on which lit pixels are sampled.
    later_timestep: float = 100.0  # The network's timestep input after the first step, which has 0.
    chroma_loss_weight: float = 1.7


_CONSTANTS = RefinementConstants()
_RED_BLUE_AXIS, _GREEN_MAGENTA_AXIS = OPPONENT_MATRIX[1:, :, None, None] / 2


class _Coefficients(NamedTuple):
    """The network's output for each patch, in channel order: three offsets, then the weight of each band."""

    luminance: Array
    red_blue: Array
    green_magenta: Array
    gain_edge: Array
    contrast: Array
    local_chroma: Array
    residual_luminance: Array
    residual_chroma: Array
    gain_scale: Array
    image_edge: Array
    chroma_noise: Array


_COEFFICIENT_COUNT = len(_Coefficients._fields)


class Refinement(GainProcess):
    """The process of format 3. Its `model` is a `Refiner`, and its `mask` is the probability of shadow."""

    in_channels, is_half_size, takes_soft_mask = 17, True, True
    stages = (ChromaCorrection(),)

    def __init__(self, model: Model, image: Images, mask: Float[Array, "n h w"]) -> None:
        self._model, self._image = model, jnp.moveaxis(image, -1, 1)
        log_image = compute_log_intensity(self._image)
        self._log_image, self._mask = downsample_channels(log_image), downsample_channels(mask[:, None])
        self._support_mask = jnp.minimum(12 * apply_gaussian_blur(self._mask, _CONSTANTS.support_sigma), 1)
        initial_gain = estimate_gain(downsample_by_two(image), jnp.clip(3 * self._mask[:, 0] - 1, 0, 1))
        self._initial_gain = upsample_channels(jnp.moveaxis(initial_gain, -1, 1) * self._support_mask)

        # Frequency bands of the image. Subtracting one removes a hard edge, chroma noise or excess contrast.
        low_pass = apply_gaussian_blur(self._log_image, _CONSTANTS.texture_sigma)
        high_pass = log_image - upsample_channels(low_pass)
        self._image_edge, self._chroma_noise = compute_luminance(high_pass), compute_chroma(high_pass)
        self._contrast = _apply_high_pass(compute_luminance(low_pass), _CONSTANTS.contrast_sigma)

    @classmethod
    def count_output_channels(cls, patch_size: int) -> int:
        """The coefficients, and a luminance offset for each pixel of a patch."""
        return _COEFFICIENT_COUNT + patch_size**2

    def solve_gain(self, step_count: int) -> Gain:
        def run_step(index: Array, gain: ChannelsFirst) -> ChannelsFirst:
            return self._refine_gain(gain, jnp.broadcast_to(index > 0, len(gain)))

        return jnp.moveaxis(jax.lax.fori_loop(0, step_count, run_step, self._initial_gain), 1, -1)

    def compute_loss(self, keys: PRNGKeyArray, uniform_draws: Float[Array, " n"], target: Images) -> Float[Array, " n"]:
        """Returns the mean error of the first two steps, from an initial gain with perturbed luminance and chroma."""
        channel_noise = draw_normal(keys, self._initial_gain[:, :, :1, :1])
        scale = 0.85 + 0.3 * uniform_draws[:, None, None, None] + 0.03 * channel_noise
        first_gain = self._refine_gain(self._initial_gain * scale, jnp.zeros(len(keys)))
        second_gain = self._refine_gain(jax.lax.stop_gradient(first_gain), jnp.ones(len(keys)))
        first_error, second_error = (
            _compute_error(apply_gain(self._image, gain), jnp.moveaxis(target, -1, 1))
            for gain in (first_gain, second_gain)
        )
        return (first_error + second_error) / 2

    def _refine_gain(self, gain: ChannelsFirst, is_later_step: Array) -> ChannelsFirst:
        """Returns the gain after one network call. `is_later_step` is 0 or 1 for each image."""
        low_res_gain = downsample_channels(gain)
        relit = self._log_image + low_res_gain
        local_detail = _apply_high_pass(relit, _CONSTANTS.local_mean_sigma)
        spatial_residual, bilateral_residual = self._compute_residuals(relit)
        colors = self._log_image + 1, low_res_gain, 3 * local_detail, 2 * spatial_residual, 4 * bilateral_residual
        edge_strength = 10 * downsample_channels(jnp.abs(self._image_edge))
        inputs = jnp.concatenate([*map(convert_to_opponent, colors), 2 * self._mask - 1, edge_strength], axis=1)
        outputs = self._model(jnp.moveaxis(inputs, 1, -1), _CONSTANTS.later_timestep * is_later_step)
        coefficients, pixel_luminance = self._split_outputs(outputs)
        coarse_update = (
            (coefficients.luminance + pixel_luminance) / 4
            + (coefficients.red_blue * _RED_BLUE_AXIS + coefficients.green_magenta * _GREEN_MAGENTA_AXIS) / 20
            + coefficients.gain_edge * _apply_high_pass(low_res_gain, _CONSTANTS.gain_edge_sigma)
            + coefficients.contrast * self._contrast
            + coefficients.local_chroma * compute_chroma(local_detail)
            + coefficients.residual_luminance * compute_luminance(bilateral_residual)
            + coefficients.residual_chroma * compute_chroma(bilateral_residual)
        )
        fine_update = (
            upsample_channels(coefficients.image_edge) * self._image_edge
            + upsample_channels(coefficients.chroma_noise) * self._chroma_noise
        )
        scale = 1 + upsample_channels(coefficients.gain_scale) / 2
        return gain * scale + upsample_channels(coarse_update) + fine_update

    def _split_outputs(self, outputs: Images) -> tuple[_Coefficients, ChannelsFirst]:
        """Returns the coefficients and the per-pixel luminance offset, at half size and 0 outside the support."""
        per_patch, per_pixel = jnp.split(outputs, [_COEFFICIENT_COUNT], axis=-1)
        per_pixel = jnp.moveaxis(merge_patches(per_pixel, math.isqrt(per_pixel.shape[-1])), -1, 1)
        coefficients = (
            jax.image.resize(channel[:, None], per_pixel.shape, "linear") * self._support_mask
            for channel in jnp.unstack(per_patch, axis=-1)
        )
        return _Coefficients(*coefficients), per_pixel * self._support_mask

    def _compute_residuals(self, relit: ChannelsFirst) -> tuple[ChannelsFirst, ...]:
        """Returns `relit` minus two averages of its lit pixels: one weighted by distance, and one also by color."""
        batch_size, grid_shape = len(relit), (_CONSTANTS.grid_size, _CONSTANTS.grid_size)
        cells = jax.image.resize(jnp.concatenate([relit, self._mask], axis=1), (batch_size, 4, *grid_shape), "linear")
        colors, confidence = flatten_pixels(cells[:, :3]), flatten_pixels(jnp.maximum(1 - 2 * cells[:, 3:], 1e-4))
        features = flatten_pixels(convert_to_opponent(cells[:, :3]) / _CONSTANTS.range_sigma)
        spatial_kernel = compute_spatial_kernel(grid_shape, grid_shape, _CONSTANTS.spatial_sigma)
        range_kernel = jnp.exp(-compute_squared_distances(features, features)) + 1e-3
        kernels = spatial_kernel, spatial_kernel * range_kernel
        averages = jnp.stack([compute_bilateral_average(colors, confidence, kernel) for kernel in kernels])
        residuals = (colors - averages).reshape(2, batch_size, 3, *grid_shape)
        return jnp.unstack(jax.image.resize(residuals, (2, *relit.shape), "linear"))


def _compute_error(result: ChannelsFirst, target: ChannelsFirst) -> Float[Array, " n"]:
    """Returns each image's RMS error, with extra terms for chroma and gradients, in which errors are most visible.

    The root keeps one pair from dominating a batch.
    """
    error = jnp.where(target > 0.99, jnp.minimum(result, 1), result) - target
    low_res = downsample_channels(error)
    gradients = low_res[:, :, 2:] - low_res[:, :, :-2], low_res[..., 2:] - low_res[..., :-2]
    terms = error, _CONSTANTS.chroma_loss_weight * compute_chroma(low_res), *gradients
    return jnp.sqrt(sum(jnp.square(term).mean((1, 2, 3)) for term in terms) + 1e-5)


def _apply_high_pass(channels: ChannelsFirst, sigma: float) -> ChannelsFirst:
    return channels - apply_gaussian_blur(channels, sigma)
