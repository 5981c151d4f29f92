"""Trains the built-in remover. Needs `--config.data.dir`: see docs/built-in-remover.md."""

from ml_collections import ConfigDict

from silt_jax.configs import removal


def get_config() -> ConfigDict:
    config = removal.get_config()
    config.update({"dataset": "pair_mixture", "batch_size": 8, "rounds": 12, "steps": 500, "learning_rate": 1.5e-3})
    config.model.update({"channels": 40, "attention": (4, 8), "head_channels": 40, "groups": 4})
    return config
