"""SILT's U-Net: a common decoder for every encoder."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from silt_jax.errors import SiltError
from silt_jax.models.custom import call_module
from silt_jax.models.encoders import get_encoder_config
from silt_jax.models.encoders.base import IMAGENET_MEAN, IMAGENET_STD
from silt_jax.models.encoders.neck import LOG_OFFSET
from silt_jax.models.layers import (
    Conv,
    Features,
    Training,
    TransposedConv,
    apply_conv_batch_norm,
    expand_pixels,
    rematerialize_block,
)

_MIN_HEAD_CHANNELS = 4  # The head's layers narrow to no fewer channels than this.


class DecoderLevel(nn.Module):
    """Upsamples `x` by 2, concatenates `skip`, and applies two 3×3 convolutions with BatchNorm and ReLU."""

    features: int

    @nn.compact
    def __call__(self, x: Features, skip: Features, training: Training | None) -> Features:
        x = jnp.concatenate([skip, TransposedConv(self.features, name="up")(x)], axis=-1)
        for number in (1, 2):
            # The authors' convolutions have a bias, which BatchNorm cancels.
            x = apply_conv_batch_norm(x, training, self.features, 3, conv_name=f"conv{number}", norm_name=f"bn{number}")
            x = nn.relu(x)
        return x


class Head(nn.Module):
    """Upsamples by `scale` with 2×2 transposed convolutions, then projects to one logit, with no activations.

    The composition is one affine map from a pixel to a patch. It is evaluated on a basis and then applied as a single
    product, so that no full-resolution feature map is materialized.
    """

    scale: int

    @nn.compact
    def __call__(self, x: Features) -> Float[Array, "n h w"]:
        width = x.shape[-1]
        basis = jnp.eye(width + 1, width)[:, None, None, :]  # The unit vectors, then zero.
        with jax.default_matmul_precision("highest"):
            doublings = range(1, self.scale.bit_length())
            widths = (
                [width] if self.scale == 2 else [max(width >> n, min(width, _MIN_HEAD_CHANNELS)) for n in doublings]
            )
            for index, features in enumerate(widths):
                basis = TransposedConv(features, name=f"up{index + 1}")(basis)
            basis = Conv(1, name="logit")(basis)
        return expand_pixels(x, jnp.moveaxis(basis[:-1] - basis[-1], 0, -1), basis[-1])[..., 0]


class GuidedHead(nn.Module):
    """Predicts the logit as a locally affine function of the image's high frequencies, as a guided filter does.

    The coefficients are smooth, and have the stride of `x`. The contours come from the image, at single pixels.
    """

    @nn.compact
    def __call__(self, x: Features, image: Features) -> Float[Array, "n h w"]:
        (n, height, width, _), grid_shape = image.shape, x.shape[1:3]
        red, green, blue = jnp.unstack(image.astype(jnp.float32) + LOG_OFFSET, axis=-1)
        luminance, chroma = jnp.log(red + green + blue), jnp.log(blue / red)

        def apply_high_pass(channel: Array, cell_count: int) -> Array:
            low_res = jax.image.resize(channel, (n, *(side // cell_count for side in grid_shape)), "linear")
            return channel - jax.image.resize(low_res, channel.shape, "linear")

        bands = [
            1,
            4 * apply_high_pass(luminance, 1),
            2 * apply_high_pass(luminance, 4),
            4 * apply_high_pass(chroma, 2),
        ]
        coefficients = jnp.unstack(Conv(len(bands), name="coefficients")(x).astype(jnp.float32), axis=-1)
        terms = zip(coefficients, bands, strict=True)
        return jnp.asarray(sum(jax.image.resize(each, (n, height, width), "linear") * band for each, band in terms))


class UNet(nn.Module):
    """Maps RGB images in [0, 1], whose sides are multiples of 32, to float32 shadow logits."""

    encoder: nn.Module  # An `Encoder`, or any module that returns a feature pyramid.
    normalize: bool = True  # Whether the encoder expects ImageNet normalization.
    dtype: DTypeLike = jnp.float32
    size: int = 32  # The side length of the example input for initialization.

    @nn.nowrap
    def get_example_inputs(self) -> tuple[jax.ShapeDtypeStruct]:
        return (jax.ShapeDtypeStruct((1, self.size, self.size, 3), jnp.float32),)

    @nn.nowrap
    def _normalize_image(self, image: Features) -> Features:
        if self.normalize:
            image = (image - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_STD)
        return image.astype(self.dtype)

    def embed(self, image: Features) -> Array:
        return self.encoder.embed(self._normalize_image(image))

    @nn.compact
    def __call__(
        self, image: Features, training: Training | None = None, embedding: Array | None = None
    ) -> Float[Array, "n h w"]:
        *skips, x = self._encode_image(self._normalize_image(image), training, embedding)
        for index, skip in reversed(list(enumerate(skips))):
            width = int(skip.shape[-1] * get_encoder_config(self.encoder).decoder_scale)
            x = rematerialize_block(DecoderLevel, training)(width, name=f"decoder.{index}")(x, skip, training)
        if get_encoder_config(self.encoder).guided_head:
            return GuidedHead(name="head")(x, image)
        return Head(image.shape[1] // x.shape[1], name="head")(x)

    @nn.nowrap
    def _encode_image(self, image: Features, training: Training | None, embedding: Array | None) -> list[Features]:
        """Calls the encoder with the keyword arguments that it accepts, and validates its feature pyramid."""
        features = jax.tree.leaves(call_module(self.encoder, image, training=training, embedding=embedding))
        (n, height, width, _), shapes = image.shape, [x.shape[:-1] for x in features]
        stride = 2 ** round(math.log2(height / shapes[0][1])) if shapes and len(shapes[0]) == 3 else 0
        if stride < 1 or shapes != [(n, height / (stride << k), width / (stride << k)) for k in range(len(features))]:
            raise SiltError(
                f"For images of shape {image.shape}, the encoder returns maps of shapes {[x.shape for x in features]}. "
                "It must return [n, h, w, c] feature maps: the first smaller than the image by a power of two, and "
                "each of the others half the size of the one before."
            )
        return [x.astype(self.dtype) for x in features]
