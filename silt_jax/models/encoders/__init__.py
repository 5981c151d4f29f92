"""The encoder registry, keyed by the values of `config.encoder`."""

import flax.linen as nn

from silt_jax.models import custom
from silt_jax.models.encoders import convnext, dinov2, efficientnet, pvt, resnet
from silt_jax.models.encoders.base import Encoder

ENCODERS: dict[str, Encoder] = {
    **convnext.VARIANTS,
    **dinov2.VARIANTS,
    **efficientnet.VARIANTS,
    **pvt.VARIANTS,
    **resnet.VARIANTS,
}


def find_encoder(name: str) -> nn.Module:
    """Returns the built-in encoder or the installed entry point called `name`."""
    return ENCODERS[name] if name in ENCODERS else custom.find_installed_module(name, "encoder", tuple(ENCODERS))


def get_encoder_config(encoder: nn.Module) -> Encoder:
    """Returns `encoder` if it is an `Encoder`, else a base `Encoder` with the default settings."""
    return encoder if isinstance(encoder, Encoder) else Encoder(parent=None)
