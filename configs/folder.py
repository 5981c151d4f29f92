"""Trains a detector on your images and masks. Needs `--config.data.images` and `--config.data.masks`.

It fine-tunes the built-in detector. If `encoder` is set, it trains a new network with the defaults of base.py.
"""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from silt_jax.configs import base

# The starting model's own encoder, image_size and shadow_weight override these values.
# Without augmentation, a frozen encoder runs only once per image.
FINE_TUNING_DEFAULTS = {
    "start_from": "builtin",
    "encoder": "dinov2_small",
    "image_size": 384,
    "shadow_weight": 0.7,
    "rounds": 3,
    "epochs": 2,
    "augment.common": False,
    "augment.counterfeit": False,
}


def get_config() -> ConfigDict:
    """The fields of `FINE_TUNING_DEFAULTS` are None until `resolve_defaults`, as their defaults are interdependent."""
    config = base.get_config()
    for name, value in FINE_TUNING_DEFAULTS.items():
        group, _, field = name.rpartition(".")
        (config[group] if group else config)[field] = placeholder(type(value))
    return config
