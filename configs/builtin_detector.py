"""Trains the built-in detector. Needs `--config.data.dir`: see docs/built-in-detector.md."""

from ml_collections import ConfigDict

from silt_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_shared_config()
    config.update({"task": "pretraining", "dataset": "mixture", "image_size": 384, "batch_size": 8, "rounds": 10})
    config.encoder = "dinov2_small"
    config.pretrained = True
    config.pretrained_file = ""
    config.adapter_rank = 16
    config.rates = "encoder=0,encoder.neck=1,encoder.adapters=0.3"
    config.steps = 200  # Per round.
    config.crop_size = 256  # The image size of the earlier rounds, which is cheaper.
    config.learning_rate = 5e-3
    config.ema = 0.99
    config.threshold = 0.4  # The model's default. docs/built-in-detector.md says how it was chosen.
    return config.lock()
