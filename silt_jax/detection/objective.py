"""Network tuning: the U-Net's initial variables, its loss and its augmentation."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from silt_jax.errors import SiltError
from silt_jax.models import adapter, custom, encoders, initialization
from silt_jax.models.layers import Training
from silt_jax.models.unet import UNet
from silt_jax.models.weights import Variables
from silt_jax.ops import augment
from silt_jax.ops.arrays import Probability, scale_from_bytes
from silt_jax.runtime.step import Batch, Loss

# Maps a batch's logits and masks to a loss for each pixel, or for each image. It may have a parameter `image`.
MaskLoss = Callable[..., Float[Array, "n ..."]]
# Maps a key, an image and its mask to a new image and mask.
Augmentation = Callable[[PRNGKeyArray, Float[Array, "h w 3"], Float[Array, "h w"]], tuple[Array, Array]]

_LIT_LOGIT = -30.0  # Replaces the logits of ignored pixels, which makes their loss and gradient 0.


def create_initial_variables(network: UNet, config: ConfigDict) -> Variables:
    variables, encoder = (
        initialization.create_random_variables(network, config.seed, zero=adapter.ZERO_INITIALIZED_LAYERS),
        encoders.get_encoder_config(network.encoder),
    )
    if not config.pretrained:
        return variables
    if not (encoder.timm_name or config.pretrained_file):
        raise SiltError(f"{config.encoder} has no pretrained weights. Pass --config.pretrained=False.")
    hint = "To start from random weights, pass --config.pretrained=False."
    tensors = initialization.load_pretrained_tensors(encoder, config.pretrained_file, hint=hint)
    return initialization.insert_pretrained(
        variables, encoder, tensors, source=config.pretrained_file or str(encoder.timm_name)
    )


def compute_weighted_cross_entropy(logits: Array, mask: Probability, *, shadow_weight: float) -> Array:
    """Returns `-w y log p - (1 - w) (1 - y) log(1 - p)` for each pixel, with `w = shadow_weight` and `y = mask`."""
    return shadow_weight * mask * jax.nn.softplus(-logits) + (1 - shadow_weight) * (1 - mask) * jax.nn.softplus(logits)


def make_augmentation(options: ConfigDict) -> Augmentation:
    names = augment.COMMON * options.common + augment.COUNTERFEITS * options.counterfeit
    return functools.partial(
        augment.augment_example,
        names=names,
        magnitude=options.magnitude,
        darkening=options.darkening,
        relabel=options.relabel,
    )


def make_loss(
    network: UNet, mask_loss: MaskLoss, augmentation: Augmentation, *, fixed_statistics: bool = False
) -> Loss:
    def compute_loss(variables: Variables, batch: Batch, training: Training) -> tuple[Float[Array, " n"], Variables]:
        augment_keys, layer_keys = jax.vmap(jax.random.split, out_axes=1)(training.keys)
        image, mask = jax.vmap(augmentation)(
            augment_keys, scale_from_bytes(batch["image"]), scale_from_bytes(batch["mask"])
        )
        logits, updated = network.apply(
            variables,
            image,
            training.replace(keys=layer_keys, fixed_statistics=fixed_statistics),
            batch.get("embedding"),
            mutable="batch_stats",
            rngs=layer_keys[0],
        )
        if "ignored" in batch:  # They get the same geometric augmentation as the mask.
            _, ignored = jax.vmap(augmentation)(
                augment_keys, scale_from_bytes(batch["image"]), scale_from_bytes(batch["ignored"])
            )
            logits, mask = jnp.where(ignored > 0.5, _LIT_LOGIT, logits), jnp.where(ignored > 0.5, 0, mask)
        return custom.call_loss(mask_loss, logits, mask, image=image), dict(updated)

    return compute_loss
