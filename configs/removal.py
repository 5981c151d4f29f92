"""The conditional remover: `removal.py:istd`, `:istd_plus`, `:srd`, `:folder`, `:demo`."""

from ml_collections import ConfigDict

from silt_jax.configs import diffusion


def get_config(dataset: str = "folder") -> ConfigDict:
    config = diffusion.get_config(dataset)
    config.task = "removal"
    if dataset == "demo":
        config.image_size = 64
        config.model.patch = 4
    else:
        config.update({"batch_size": 16, "rounds": 6, "steps": 4000, "learning_rate": 4e-4})
        config.model.update(
            {"channels": 64, "multipliers": (1, 2, 3, 4), "attention": (8,), "dropout": 0.0, "patch": 4}
        )
        config.model.groups = 8
    return config
