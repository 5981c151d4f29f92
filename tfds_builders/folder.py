"""A dataset from the paths in `config.data`."""

from ml_collections import ConfigDict

from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.labels.lists import read_list
from silt_jax.tfds_builders import archives
from silt_jax.tfds_builders.base import ShadowBuilder
from silt_jax.tfds_builders.sources import Sources, find_configured_pairs


class Folder(ShadowBuilder):
    """Images and masks in directories, or in list files of the SILT authors' format."""

    def locate_sources(self, data: ConfigDict, errors: ErrorCollector) -> Sources:
        if data.images or data.masks or data.get("targets") or (data.get("unlabelled") and not data.dir):
            return Sources(train=find_configured_pairs(data, "", errors))
        root = archives.get_data_root(data.dir)
        train_list = archives.find_path(root, "train.txt") if root else None
        if train_list is None:
            paired_field = "targets" if "targets" in data else "masks"
            raise SiltError(
                f"No training data is set. Pass --config.data.images=DIR --config.data.{paired_field}=DIR, "
                "or --config.data.dir=DIR for a directory that contains a train.txt."
            )
        test_list = train_list.with_name("test.txt")
        test_items = read_list(test_list, errors) if test_list.exists() else []
        return Sources(train=read_list(train_list, errors), test=test_items, test_name=test_list.name)
