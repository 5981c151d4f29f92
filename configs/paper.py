"""The base of sbu.py, ucf.py and istd.py: the paper's recipe, and the rows of its Table 3 as variants."""

from ml_collections import ConfigDict

from silt_jax.configs import base
from silt_jax.errors import SiltError

_NO_AUGMENTATION = {"augment.common": False, "augment.counterfeit": False}
_NO_FUSION = {"tuning.r_filt": 1.0}
_NO_FILTER = {"tuning.r_max": 0.5, "tuning.r_corr": 0.0}

VARIANTS: dict[str, dict[str, object]] = {
    "base": {**_NO_AUGMENTATION, "tuning.enabled": False},
    "st": {**_NO_AUGMENTATION, **_NO_FUSION, **_NO_FILTER},
    "st_filter": {**_NO_AUGMENTATION, **_NO_FUSION},
    "st_fusion": {**_NO_AUGMENTATION, **_NO_FILTER},
    "st_both": {**_NO_AUGMENTATION},
    "augment": {"augment.counterfeit": False},
    "counterfeit": {},
    "non_shadow": {"data.require_non_shadow": True},
}


def get_config(variant: str = "counterfeit") -> ConfigDict:
    if variant not in VARIANTS:
        raise SiltError(f"There is no variant {variant!r}. Choose from {', '.join(VARIANTS)}.")
    config = base.get_config()
    config.recipe = "paper"
    config.epochs = 20
    config.encoder = "pvt_v2_b5"
    with config.unlocked():
        config.data.require_non_shadow = False
    config.update_from_flattened_dict(VARIANTS[variant])
    return config
