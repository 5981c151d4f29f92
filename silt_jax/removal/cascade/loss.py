"""The cascade's training loss: the error of the relit image after each stage."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from silt_jax.models.custom import call_loss
from silt_jax.models.layers import Training
from silt_jax.models.weights import Variables
from silt_jax.ops.arrays import ChannelsFirst, Image, scale_from_bytes
from silt_jax.removal.cascade.network import Cascade, Estimate
from silt_jax.removal.gain.log_gain import (
    apply_gain,
    compute_chroma,
    compute_gain,
    compute_luminance,
    downsample_channels,
)
from silt_jax.runtime.step import Batch

# Maps results and targets to a loss for each pixel, or for each image. It may have parameters `image` and `mask`.
ImageLoss = Callable[..., Float[Array, "n ..."]]

_STAGE_WEIGHTS = (0.5, 0.25, 0.25)
# Factors on the errors that a viewer notices before one in brightness. Set by judgment.
_CHROMA_WEIGHT, _EDGE_WEIGHT, _TEXTURE_WEIGHT = 1.5, 1.5, 1.5
# A large image has more levels than training does. Starting from the true gain teaches them to preserve a good one.
_TRUE_GAIN_PROBABILITY = 0.15


def compute_cascade_loss(
    network: Cascade, image_loss: ImageLoss, variables: Variables, batch: Batch, training: Training
) -> tuple[Float[Array, " n"], Variables]:
    """Runs the global network, then the local one on two nested crops, for a batch of `examples.cut_levels`."""
    image, target, mask = (jnp.unstack(scale_from_bytes(batch[name]), axis=1) for name in ("image", "target", "mask"))
    estimate, updated = network.apply(
        variables, image[0], mask[0], training, method="estimate_globally", mutable="batch_stats", rngs=training.keys[0]
    )
    estimates: list[Estimate] = [estimate]
    uses_true_gain = jax.vmap(jax.random.uniform)(training.keys) < _TRUE_GAIN_PROBABILITY
    for level, method in ((1, "refine_locally"), (2, "refine_detail")):
        coarse = jax.lax.stop_gradient(estimates[-1])
        if level == 2:
            support = coarse[..., 3:]
            true_estimate = jnp.concatenate([compute_gain(image[1], target[1]) * support, support], axis=-1)
            coarse = jnp.where(uses_true_gain[:, None, None, None], true_estimate, coarse)
        upsampled = jax.vmap(_upsample_crop)(coarse, batch["transform"][:, level - 1])
        estimates.append(jnp.asarray(network.apply(variables, image[level], mask[level], upsampled, method=method)))
    losses = (
        weight
        * call_loss(
            image_loss, apply_gain(image[level], each[..., :3]), target[level], image=image[level], mask=mask[level]
        )
        for level, (weight, each) in enumerate(zip(_STAGE_WEIGHTS, estimates, strict=True))
    )
    return jnp.asarray(sum(losses)), dict(updated)


def _upsample_crop(coarse: Array, transform: Float[Array, " 3"]) -> Array:
    """`transform` has the scale, then the translation of rows and columns."""
    return jax.image.scale_and_translate(coarse, coarse.shape, (0, 1), transform[:1].repeat(2), transform[1:], "linear")


def compute_visible_error(result: Image, target: Image) -> Float[Array, " n"]:
    """Returns each image's RMS error, with terms for chroma, for edges at two scales, and for the texture's contrast.

    The last keeps the network from flattening a texture that it cannot predict. The root keeps one pair from
    dominating a batch.
    """
    result, target = (jnp.moveaxis(each, -1, 1) for each in (result, target))
    result = jnp.where(target > 0.99, jnp.minimum(result, 1), result)
    half = downsample_channels(error := result - target)
    edges = [*_compute_differences(compute_luminance(half)), *_compute_differences(downsample_channels(half))]
    terms = [
        error,
        _CHROMA_WEIGHT * compute_chroma(half),
        *(_EDGE_WEIGHT * edge for edge in edges),
        _TEXTURE_WEIGHT * (_compute_texture_contrast(result) - _compute_texture_contrast(target)),
    ]
    return jnp.sqrt(sum(jnp.square(term).mean(axis=(1, 2, 3)) for term in terms) + 1e-6)


def _compute_differences(channels: ChannelsFirst) -> tuple[ChannelsFirst, ChannelsFirst]:
    return channels[:, :, 1:] - channels[:, :, :-1], channels[..., 1:] - channels[..., :-1]


def _compute_texture_contrast(channels: ChannelsFirst) -> ChannelsFirst:
    """Returns the standard deviation of the luminance in each cell of 4×4 pixels."""
    n, _, height, width = channels.shape
    cells = compute_luminance(channels).reshape(n, 1, height // 4, 4, width // 4, 4)
    return jnp.sqrt(cells.var(axis=(3, 5)) + 1e-5)
