"""The removal report's DDPM of shadow-free images: `ddpm.py:istd`, `:istd_plus`, `:srd`, `:folder`, `:demo`."""

from ml_collections import ConfigDict

from silt_jax.configs import diffusion


def get_config(dataset: str = "folder") -> ConfigDict:
    config = diffusion.get_config(dataset)
    config.task = "prior"
    with config.unlocked():
        config.schedule = "cosine"
        config.timesteps = 4000
    return config
