"""The conditional removers of formats 1 and 2. All removal code that only those formats need is in this module.

It exists so that their runs and models open and resume: their weights depend on this process, and cannot be converted
to a `Refinement`. A new run uses it only if `start_from` names such a model.

The process is a diffusion bridge on the log gain, along a straight line from the true gain at t = 0 to the noised gain
of `relight` at t = 1. The network is conditioned on the image and its mask, and predicts the true gain.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from silt_jax.ops.arrays import ChannelsFirst, apply_gaussian_blur, downsample_by_two, scale_to_signed
from silt_jax.removal.diffusion.samplers import Images, Model, draw_normal
from silt_jax.removal.diffusion.schedules import descending
from silt_jax.removal.gain.boundary_correction import BoundaryCorrection
from silt_jax.removal.gain.log_gain import (
    Gain,
    apply_gain,
    compute_chroma,
    compute_gain,
    compute_log_intensity,
    compute_luminance,
)
from silt_jax.removal.gain.process import GainProcess
from silt_jax.removal.gain.relighting import RELIGHTING, estimate_gain

_TIMESTEP_COUNT = 1000
_NOISE_SIGMA = 0.5  # At t = 1, in log gain.
_BAND_COUNT = 4


class Bridge(GainProcess):
    """The process of format 1, whose `Denoiser` predicts each pixel's gain."""

    in_channels, is_half_size, takes_soft_mask = 10, False, False
    stages = (BoundaryCorrection(),)

    def __init__(self, model: Model, image: Images, mask: Float[Array, "n h w"]) -> None:
        self._model, self._image, self._initial_gain = model, image, estimate_gain(image, mask)
        # 1 on the shadow and its penumbra, and exactly 0 from about 4% of the side outside it.
        self._support_mask = jnp.minimum(8 * apply_gaussian_blur(mask, RELIGHTING.band_sigma), 1)[..., None]
        relit = jnp.minimum(apply_gain(image, self._initial_gain), 1)
        self._condition = [scale_to_signed(self._resize_input(x)) for x in (image, relit, mask[..., None])]
        self._bands = self._compute_bands()

    @classmethod
    def count_output_channels(cls, patch_size: int) -> int:
        return 3

    def solve_gain(self, step_count: int) -> Gain:
        """Starts at the mean of the noise, to estimate the most likely illumination instead of sampling one."""

        def run_step(gain: Gain, timesteps: Array) -> tuple[Gain, None]:
            t, t_next = timesteps
            predicted = self._predict_gain(self._resize_input(gain - self._initial_gain), t)
            return _interpolate_gains(predicted, gain, (t_next + 1) / (t + 1)), None

        # Equal strides end one stride above the clean gain. `descending` would spend its last step at timestep 0.
        schedule = (descending(step_count, step_count) + 1) * _TIMESTEP_COUNT // step_count - 1
        return jax.lax.scan(run_step, self._initial_gain, jnp.asarray(schedule))[0]

    def compute_loss(self, keys: PRNGKeyArray, uniform_draws: Float[Array, " n"], target: Images) -> Float[Array, " n"]:
        """Returns each image's RMS error at a random timestep. Half of the examples get the noisiest timestep."""
        t = jnp.minimum(2 * uniform_draws * _TIMESTEP_COUNT, _TIMESTEP_COUNT - 1).astype(int)
        clean = self._resize_input(compute_gain(self._image, target) * self._support_mask - self._initial_gain)
        state = _interpolate_gains(clean, _NOISE_SIGMA * draw_normal(keys, clean), (t + 1) / _TIMESTEP_COUNT)
        error = apply_gain(self._image, self._predict_gain(state, t)) - target
        return jnp.sqrt(jnp.square(error).mean((1, 2, 3)) + 1e-6)

    def _resize_input(self, x: Images) -> Images:
        return downsample_by_two(x) if self.is_half_size else x

    def _compute_bands(self) -> list[ChannelsFirst]:
        """Returns the frequency bands whose weights the network predicts after the gain."""
        return []

    def _predict_gain(self, state: Images, t: Array) -> Gain:
        """`state` is the current gain minus the initial gain, at the network's size."""
        outputs = self._model(jnp.concatenate([*self._condition, state], axis=-1), jnp.broadcast_to(t, len(state)))
        outputs = jnp.moveaxis(outputs, -1, 1)
        outputs = jax.image.resize(outputs, (*outputs.shape[:2], *self._image.shape[1:3]), "linear")
        update = outputs[:, :3]
        for channel, band in enumerate(self._bands, start=3):
            update += 2 * outputs[:, channel, None] * band
        return self._initial_gain + self._support_mask * jnp.moveaxis(update, 1, -1)


class GuidedBridge(Bridge):
    """The process of format 2. Its network works at half size, and also predicts the weights of frequency bands."""

    is_half_size = True

    @classmethod
    def count_output_channels(cls, patch_size: int) -> int:
        return 3 + _BAND_COUNT

    def _compute_bands(self) -> list[ChannelsFirst]:
        """Subtracting these removes a hard edge, excess contrast, chroma noise and the mask's boundary artifact."""
        log_image = compute_log_intensity(jnp.moveaxis(self._image, -1, 1))
        luminance, chroma = compute_luminance(log_image), compute_chroma(log_image)
        gain_luminance = compute_luminance(jnp.moveaxis(self._initial_gain, -1, 1))
        low_pass = apply_gaussian_blur(luminance, 1.5 / 256)
        return [
            luminance - low_pass,
            low_pass - apply_gaussian_blur(luminance, 5 / 256),
            chroma - apply_gaussian_blur(chroma, 2 / 256),
            gain_luminance - apply_gaussian_blur(gain_luminance, 3 / 256),
        ]


PROCESS_BY_FORMAT: dict[int, type[GainProcess]] = {1: Bridge, 2: GuidedBridge}


def get_bridge_type(*, guided: bool) -> type[GainProcess]:
    """Returns the process of a conditional model whose `model.json` does not set `refiner`."""
    return GuidedBridge if guided else Bridge


def _interpolate_gains(start: Gain, end: Gain, fraction: Array) -> Gain:
    return start + fraction.reshape(-1, 1, 1, 1) * (end - start)
