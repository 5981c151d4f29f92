"""The log gain: a change of illumination for each pixel and channel.

It is smooth where the image is not, so it can be estimated at a low resolution and applied at full size.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from silt_jax.ops.arrays import ChannelsFirst, Image, downsample_by_two

Gain = Float[Array, "*batch h w 3"]

BLACK_LEVEL = 0.02  # Added before scaling, so that a black pixel has a finite gain.
# Rows: luminance, red-blue and green-magenta. The last two are small but conspicuous, so they are scaled up.
OPPONENT_MATRIX = np.array([[1 / 3, 1 / 3, 1 / 3], [2, 0, -2], [-2, 4, -2]], np.float32)


def apply_gain(image: Image, gain: Gain) -> Image:
    return (image + BLACK_LEVEL) * jnp.exp(gain) - BLACK_LEVEL


def compute_gain(image: Image, target: Image) -> Gain:
    """Returns the gain for which `apply_gain(image, gain)` is `target`."""
    return jnp.log((target + BLACK_LEVEL) / (image + BLACK_LEVEL))


def compute_log_intensity(image: Array) -> Array:
    """Returns the values to which a gain is added."""
    return jnp.log(image + BLACK_LEVEL)


def compute_luminance(channels: ChannelsFirst) -> Float[Array, "n 1 h w"]:
    first, second, third = jnp.split(channels, 3, axis=1)  # On a CPU, a reduction takes many times as long.
    return (first + second + third) / 3


def compute_chroma(channels: ChannelsFirst) -> ChannelsFirst:
    return channels - compute_luminance(channels)


def convert_to_opponent(channels: ChannelsFirst) -> ChannelsFirst:
    return _mix_channels(channels, OPPONENT_MATRIX)


def convert_from_opponent(channels: ChannelsFirst) -> ChannelsFirst:
    return _mix_channels(channels, np.linalg.inv(OPPONENT_MATRIX))


def _mix_channels(channels: ChannelsFirst, matrix: np.ndarray) -> ChannelsFirst:
    first, second, third = (channels[:, index, None] * matrix[:, index, None, None] for index in range(3))
    return first + second + third


def downsample_channels(channels: ChannelsFirst) -> Float[Array, "n c h/2 w/2"]:
    """Applies `downsample_by_two` to each channel."""
    return jax.vmap(downsample_by_two)(channels[..., None])[..., 0]


def upsample_channels(channels: ChannelsFirst) -> Float[Array, "n c 2*h 2*w"]:
    *leading_shape, height, width = channels.shape
    return jax.image.resize(channels, (*leading_shape, 2 * height, 2 * width), "linear")
