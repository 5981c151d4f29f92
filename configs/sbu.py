"""The paper's recipe on SBU. `sbu.py:st_fusion` and the other variants in paper.py are the rows of its Table 3."""

from ml_collections import ConfigDict

from silt_jax.configs import paper


def get_config(variant: str = "counterfeit") -> ConfigDict:
    config = paper.get_config(variant)
    config.dataset = "sbu"
    with config.unlocked():
        config.data.test_labels = ""  # Table 8 trains on the test images, with "relabelled" or "original" masks.
    return config
