"""Converts a vision transformer's tokens to a feature pyramid for shadow detection.

The tokens provide semantics, and the image's log colors localize edges. A shadow is darker than the same surface
elsewhere in the image, whereas a dark object is not. A small labeled set is not enough to learn this comparison, so
the neck computes it explicitly, as the difference between each pixel's log color and several reference colors.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from silt_jax.models.encoders.base import IMAGENET_MEAN, IMAGENET_STD
from silt_jax.models.layers import Conv, Dense, Features, Training, apply_conv_batch_norm, declare_parameter
from silt_jax.ops.arrays import downsample_by_two

Tokens = Float[Array, "n 1+h*w c"]  # The class token, then the patch tokens in row-major order.

STRIDE = 16  # Of the coarsest feature map, which has one cell per patch.
LOG_OFFSET = 0.03  # Added before the logarithm, to bound the noise of near-black pixels.
# The constants below were tuned on sbu-dev. These are each attention head's initial bias toward bright cells, and its
# initial penalty on distance.
_BRIGHTNESS_BIASES, _DISTANCE_PENALTIES = (1.5, 0.0, 3.0), (0.1, 11.0, 1.5)
_DESCRIPTOR_CHANNELS, _SIMILARITY_SCALE, _DROPOUT_RATE = 16, 8.0, 0.25
_LOCAL_MEAN_SIGMAS = (1 / 12, 1 / 3)  # Standard deviations, as fractions of the side length.


class Neck(nn.Module):
    """Returns feature maps of strides 4, 8 and 16. `deepest` holds the tokens of the last transformer block."""

    width: int

    @nn.compact
    def __call__(self, image: Features, tokens: Tokens, deepest: Tokens, training: Training | None) -> list[Features]:
        def apply_conv_block(x: Features, features: int, name: str, size: int = 3, stride: int = 1) -> Features:
            x = x.astype(image.dtype)
            x = apply_conv_batch_norm(
                x, training, features, size, stride, conv_name=f"{name}.conv", norm_name=f"{name}.bn"
            )
            return nn.relu(x)

        rgb = jnp.maximum(image * jnp.array(IMAGENET_STD) + jnp.array(IMAGENET_MEAN), 0)
        # A shadow scales the illumination, so in log space its edge is independent of the surface's albedo.
        log_image = jnp.log(rgb + LOG_OFFSET) + 1
        log_colors, fine_width = downsample_by_two(downsample_by_two(log_image)), self.width * 3 // 8
        cell_colors = downsample_by_two(downsample_by_two(log_colors))

        def encode_contrast(references: list[Features], name: str) -> Features:
            """Subtracts each upsampled reference from the log colors, and applies a 1×1 convolution block."""
            stacked = jax.image.resize(
                jnp.concatenate(references, axis=-1), (*log_colors.shape[:3], 3 * len(references)), "linear"
            )
            return apply_conv_block(jnp.tile(log_colors, len(references)) - stacked, fine_width, name, 1)

        if training:
            tokens = training.apply_dropout(tokens, _DROPOUT_RATE, (1, tokens.shape[-1]), self)
        projected = Dense(self.width + 2 * _DESCRIPTOR_CHANNELS, name="patches")(tokens)[:, 1:]
        descriptors = [
            deepest[:, 1:] - deepest[:, 1:].mean(axis=1, keepdims=True),
            *jnp.split(projected[..., self.width :], 2, axis=-1),
        ]
        fine = apply_conv_block(log_image, fine_width, "fine", 4, 4)
        fine += encode_contrast(self._compute_surface_colors(descriptors, cell_colors), "surface")
        middle = apply_conv_block(fine, self.width // 2, "middle", 2, 2)
        x = projected[..., : self.width].reshape(*cell_colors.shape[:3], -1)
        x += apply_conv_block(middle, self.width, "coarse", 2, 2)
        for index in range(2):
            x += apply_conv_block(x, self.width, f"context.{index}")
        coarse_probability = nn.sigmoid(Conv(1, name="guess")(x).astype(jnp.float32))
        # Local mean colors of the predicted shadow and of the predicted lit region.
        class_colors = [
            _compute_weighted_local_mean(cell_colors, weight**2, sigma)
            for weight in (coarse_probability, 1 - coarse_probability)
            for sigma in _LOCAL_MEAN_SIGMAS
        ]
        return [fine + encode_contrast(class_colors, "sides"), middle, x]

    @nn.nowrap
    def _compute_surface_colors(
        self, descriptors: list[Float[Array, "n cells c"]], cell_colors: Features
    ) -> list[Features]:
        """Returns one reference color map per head: the attention-weighted mean of `cell_colors`.

        The attention logit from cell i to cell j is a weighted sum of the cosine similarity of their descriptors, their
        negative distance, and the mean log color of j. Each head learns the three weights.
        """
        n, height, width, _ = cell_colors.shape
        positions = jnp.indices((height, width)).reshape(2, -1, 1) / max(height, width)
        distances, values = jnp.hypot(*(positions - positions.swapaxes(1, 2))), cell_colors.reshape(n, -1, 3)
        means = []
        for head, descriptor in enumerate(x.astype(jnp.float32) for x in descriptors):
            log_scale, brightness_bias, log_penalty = declare_parameter(self, f"head{head}", 3)
            descriptor *= jax.lax.rsqrt(jnp.square(descriptor).sum(axis=-1, keepdims=True) + 1e-6)
            logits = (
                _SIMILARITY_SCALE * jnp.exp(log_scale) * (descriptor @ descriptor.swapaxes(1, 2))
                - _DISTANCE_PENALTIES[head] * jnp.exp(log_penalty) * distances
            )
            logits += (_BRIGHTNESS_BIASES[head] + brightness_bias) * values.mean(axis=-1)[:, None]
            means.append((jax.nn.softmax(logits) @ values).reshape(cell_colors.shape))
        return means


def _compute_weighted_local_mean(cell_colors: Features, weights: Features, sigma: float) -> Features:
    """Returns the normalized convolution of `cell_colors` with a Gaussian. `sigma` is a fraction of each side."""

    def create_gaussian_matrix(length: int) -> np.ndarray:
        matrix = np.exp(-0.5 * ((np.arange(length)[:, None] - np.arange(length)) / (sigma * length)) ** 2)
        return matrix / matrix.sum(axis=1, keepdims=True)

    channels = jnp.concatenate([weights * cell_colors, weights], axis=-1)
    row_matrix, column_matrix = map(create_gaussian_matrix, cell_colors.shape[1:3])
    sums = jnp.einsum("ay,bx,nyxc->nabc", row_matrix, column_matrix, channels)
    return (sums[..., :3] + 1e-3 * cell_colors) / (sums[..., 3:] + 1e-3)
