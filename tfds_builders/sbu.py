"""SBU (Vicente, Hou, Yu, Hoai and Samaras, ECCV 2016), and its test set as relabelled by the SILT authors."""

import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from silt_jax import images
from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.host.threads import map_in_threads
from silt_jax.labels.items import Item
from silt_jax.tfds_builders import archives
from silt_jax.tfds_builders.base import ShadowBuilder
from silt_jax.tfds_builders.sources import Sources

ARCHIVE = archives.Download(
    "https://www3.cs.stonybrook.edu/~cvl/content/datasets/shadow_db/SBU-shadow.zip",
    "8ac703bc4ec0cf3f57e128a6e7a8ed73680d9f68e4e22d08fc83a3f60c612109",
)
RELABELLED = archives.Download(
    "https://github.com/hanyangclarence/SILT/releases/download/refined_sbu/relabeled_sbu_test.zip",
    "64e9b1287413501cad8cf22085a7ca702cc19d9e5737498b871a28c6e50e05d3",
)
_TRAIN, _TEST, _RELABELLED_TEST = "SBUTrain4KRecoveredSmall", "SBU-Test", "SBUTestNew"


def _find_items(root: Path, name: str, errors: ErrorCollector) -> list[Item]:
    return archives.find_pairs(archives.find_path(root, name), "ShadowImages", "ShadowMasks", errors)


def find_test_set(root: Path, errors: ErrorCollector) -> tuple[list[Item], str]:
    """Returns the items and name of the relabelled test set if it is under `root`, or else of the original one."""
    if relabelled := _find_items(root, _RELABELLED_TEST, errors):
        return relabelled, "SBU test, relabelled"
    return _find_items(root, _TEST, errors), "SBU test, original labels"


class Sbu(ShadowBuilder):
    """SBU, by Vicente, Hou, Yu, Hoai and Samaras (ECCV 2016). For non-commercial use."""

    def locate_sources(self, data: ConfigDict, errors: ErrorCollector) -> Sources:
        root = test_root = archives.get_data_root(data.dir)
        if root is None or test_root is None:
            root, test_root = (
                archives.unpack_archive(archives.download_archive(source)) for source in (ARCHIVE, RELABELLED)
            )
        if data.get("test_labels"):
            clean, noisy = _find_items(test_root, _RELABELLED_TEST, errors), _find_items(root, _TEST, errors)
            if not (clean and noisy and data.holdout):
                raise SiltError(f"data.test_labels needs data.holdout, and both {_TEST} and {_RELABELLED_TEST}.")
            return Sources(
                train=clean if data.test_labels == "relabelled" else _replace_masks(clean, noisy), truth=clean
            )
        train = _find_items(root, _TRAIN, errors)
        if not (train or errors.messages):
            raise SiltError(
                f"{data.dir}: contains no {_TRAIN}/ShadowImages. Check data.dir, or omit it to download SBU."
            )
        test, name = find_test_set(test_root, errors)
        return Sources(train=train, test=test, test_name=name)


def _replace_masks(items: list[Item], reference_items: list[Item]) -> list[Item]:
    """Gives each item the mask of the reference item with the nearest thumbnail, as the file names differ."""

    def read_thumbnail(item: Item) -> np.ndarray:
        return images.resize_image(images.read_photo(item.image), (16, 16)).astype(np.float32).ravel()

    reference_thumbnails = np.stack(list(map_in_threads(read_thumbnail, reference_items)))
    matched_items = []
    for item, thumbnail in zip(items, map_in_threads(read_thumbnail, items), strict=True):
        distances = np.abs(reference_thumbnails - thumbnail).mean(axis=1)
        if distances.min() > 4:  # In gray levels. JPEG re-encoding changes a thumbnail by less than 1.
            raise SiltError(f"{item.image}: matches no image of {_TEST}. Check both copies.")
        matched_items.append(dataclasses.replace(item, mask=reference_items[distances.argmin()].mask))
    return matched_items
