"""A run's source files: the splits that a builder locates, and those that the common `config.data` fields add."""

import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.labels.items import Item, attach_encoding, attach_targets, find_unlabeled_items, pair_directories
from silt_jax.labels.label import MaskOptions
from silt_jax.labels.lists import read_list
from silt_jax.labels.sets import find_labels

SPLITS = ("train", "unlabelled", "non_shadow", "validation", "test")


@dataclasses.dataclass
class Sources:
    train: list[Item] = dataclasses.field(default_factory=list)
    test: list[Item] = dataclasses.field(default_factory=list)
    test_name: str = ""
    validation: list[Item] = dataclasses.field(default_factory=list)
    non_shadow: list[Item] = dataclasses.field(default_factory=list)
    unlabelled: list[Item] = dataclasses.field(default_factory=list)
    truth: list[Item] = dataclasses.field(default_factory=list)  # The training images, with their true masks.
    needs_targets: bool = True  # For removal. If False, an image without a target is its own.

    def get_splits(self) -> dict[str, list[Item]]:
        """Returns the nonempty splits. `truth` is not a split, so true masks never reach the trainer."""
        return {name: items for name in SPLITS if (items := getattr(self, name))}


def find_configured_pairs(data: ConfigDict, prefix: str, errors: ErrorCollector) -> list[Item]:
    """Returns the items from `data.<prefix>images`, `<prefix>masks` and `<prefix>targets`, or [] if they are unset."""
    images, masks, targets = (
        Path(value).expanduser() if (value := data.get(prefix + name)) else None
        for name in ("images", "masks", "targets")
    )
    if images is None:
        if masks or targets:
            raise SiltError(f"data.{prefix}{'masks' if masks else 'targets'} needs data.{prefix}images. Set both.")
        return []
    if images.suffix.lower() == ".txt":
        if masks:
            raise SiltError(f"data.{prefix}images is a list file, which also lists the masks. Omit data.{prefix}masks.")
        items = read_list(images, errors)
    elif masks or "targets" in data:
        items = pair_directories(images, masks, errors)
    else:
        raise SiltError(f"data.{prefix}images needs data.{prefix}masks. Set both.")
    return attach_targets(items, targets, errors) if targets else items


def add_optional_splits(sources: Sources, config: ConfigDict, errors: ErrorCollector) -> None:
    data = config.data
    if test := find_configured_pairs(data, "test_", errors):
        sources.test, sources.test_name = test, data.test_images
    sources.validation = find_configured_pairs(data, "val_", errors) or sources.validation
    if data.get("unlabelled"):
        sources.unlabelled = find_unlabeled_items(Path(data.unlabelled).expanduser(), errors)
    if data.get("non_shadow"):
        sources.non_shadow = pair_directories(Path(data.non_shadow).expanduser(), None, errors)
    elif data.get("require_non_shadow"):
        raise SiltError(
            "This variant adds dark images without shadows. Pass --config.data.non_shadow=DIR; "
            "the authors link theirs from https://github.com/hanyangclarence/SILT."
        )
    if data.get("true_masks"):
        image_paths = {item.id: item.image for item in sources.train}
        masks = find_labels(image_paths, Path(data.true_masks).expanduser(), errors, kind="true mask")
        sources.truth = [Item(item_id, image_paths[item_id], mask) for item_id, mask in masks.items()]

    mask_options = MaskOptions(data.shadow_class, data.mask_orientation, "--config.data.")
    for split in ("train", "test", "validation", "truth"):
        inverted = data[get_polarity_field(split)] == "black"
        items = attach_encoding(getattr(sources, split), mask_options, errors)
        setattr(sources, split, [dataclasses.replace(item, inverted=inverted) for item in items])
    if (
        config.task == "removal"
        and sources.needs_targets
        and not all(item.target for item in sources.train + sources.test)
    ):
        raise SiltError("Removal needs image pairs. Set data.targets, and with data.test_images, data.test_targets.")
    if data.holdout:
        _split_holdout(sources, data.holdout, config.seed)


def get_polarity_field(split: str) -> str:
    return "polarity" if split == "train" else "truth_polarity"


def _split_holdout(sources: Sources, count: int, seed: int) -> None:
    if count >= len(sources.train):
        raise SiltError(f"data.holdout is {count}, which leaves none of {len(sources.train)} images to train on.")
    holdout_ids = {
        sources.train[index].id for index in np.random.default_rng(seed).permutation(len(sources.train))[:count]
    }
    sources.test = [item for item in sources.truth or sources.train if item.id in holdout_ids]
    sources.test_name = f"{count} held-out photographs"
    sources.train = [item for item in sources.train if item.id not in holdout_ids]
    sources.truth = [item for item in sources.truth if item.id not in holdout_ids]
