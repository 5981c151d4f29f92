"""UCF (Zhu, Samuel, Masood and Tappen, CVPR 2010)."""

from ml_collections import ConfigDict

from silt_jax.errors import ErrorCollector
from silt_jax.tfds_builders import archives, sbu
from silt_jax.tfds_builders.base import ShadowBuilder, create_manual_download_error
from silt_jax.tfds_builders.sources import Sources


class Ucf(ShadowBuilder):
    """UCF, by Zhu, Samuel, Masood and Tappen (CVPR 2010). As in SILT, it is all training data, with SBU's test set."""

    def locate_sources(self, data: ConfigDict, errors: ErrorCollector) -> Sources:
        root = archives.get_data_root(data.dir)
        train = archives.find_pairs(root, "InputImages", "GroundTruth", errors)
        if root is None or not (train or errors.messages):
            raise create_manual_download_error(
                "UCF", "https://github.com/eraserNut/MTMT", "InputImages and GroundTruth"
            )
        test, name = sbu.find_test_set(root, errors)
        return Sources(train=train, test=test, test_name=name)
