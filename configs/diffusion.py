"""The fields common to ddpm.py and removal.py. The variant is the dataset: istd, istd_plus, srd, folder or demo."""

from ml_collections import ConfigDict

from silt_jax.configs import base
from silt_jax.errors import SiltError

_DATASETS = ("istd", "istd_plus", "srd", "folder", "demo")


def get_config(dataset: str = "folder") -> ConfigDict:
    if dataset not in _DATASETS:
        raise SiltError(f"There is no variant {dataset!r}. Choose from {', '.join(_DATASETS)}.")
    config = base.get_shared_config()
    config.dataset = dataset
    config.image_size = 256
    config.batch_size = 8
    config.rounds = 11  # Each ends with an exported model and a grid of samples.
    config.steps = 10_000  # Per round.
    config.learning_rate = 1e-4
    config.ema = 0.9999
    config.high_contrast = 0.0  # The fraction of a remover's examples that get a deep, sharpened synthetic shadow.

    config.model = ConfigDict()  # The removal report's network.
    config.model.channels = 128
    config.model.multipliers = (1, 1, 2, 2, 4, 4)
    config.model.blocks = 1
    config.model.attention = (16,)
    config.model.head_channels = 64
    config.model.groups = 32
    config.model.dropout = 0.2
    config.model.patch = 1

    config.data.targets = ""  # The shadow-free images. Without data.masks, masks are derived from the pairs.
    config.data.test_targets = ""
    if dataset == "demo":
        config.data.scenes = 240
        config.update({"image_size": 32, "rounds": 2, "steps": 300, "learning_rate": 2e-3})
        config.model.update(
            {
                "channels": 32,
                "multipliers": (1, 2),
                "attention": (),
                "groups": 8,
                "head_channels": 32,
                "dropout": 0.0,
                "patch": 2,
            }
        )
    return config.lock()
