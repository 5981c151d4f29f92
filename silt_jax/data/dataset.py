"""A run's dataset, prepared by TFDS. Training images that duplicate a validation or test image are excluded."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.host.progress import log_message
from silt_jax.images import duplicates, tiles
from silt_jax.labels.items import Item
from silt_jax.tfds_builders import BUILDERS
from silt_jax.tfds_builders.sources import SPLITS

_INDEX_MULTIPLIER = 1_000_003  # A prime, which maps consecutive indices to distant ones.


class PreparedImage(NamedTuple):
    """An image in a prepared split."""

    item: Item
    shape: tuple[int, int]
    split: str
    records: range  # The record index of each tile.
    fingerprints: dict[str, duplicates.ImageFingerprint]  # Keyed by "image" and, if present, "target".


def _mark_duplicates(
    candidates: list[PreparedImage], references: list[PreparedImage], kinds: tuple[str, ...], *, exact: bool = False
) -> list[bool]:
    """Returns, for each candidate, whether one of its fingerprints in `kinds` matches any reference fingerprint."""
    indexed_fingerprints = [
        (index, image.fingerprints[kind])
        for index, image in enumerate(candidates)
        for kind in kinds
        if kind in image.fingerprints
    ]
    reference_fingerprints = [
        fingerprint for reference in references for fingerprint in reference.fingerprints.values()
    ]
    matches = duplicates.find_duplicates(
        [fingerprint for _, fingerprint in indexed_fingerprints], reference_fingerprints, exact=exact
    )
    duplicate_indices = {index for (index, _), match in zip(indexed_fingerprints, matches, strict=True) if match}
    return [index in duplicate_indices for index in range(len(candidates))]


class Dataset:
    """The training examples: the tiles of `train` (labeled images first, then unlabeled), then of `non_shadow`."""

    def __init__(self, config: ConfigDict, version: int = storage.RUN_FORMAT_VERSION) -> None:
        # From format 4, a remover also trains on crops at twice its size.
        builder = BUILDERS[config.dataset](config, scale=2 if config.task == "removal" and version >= 4 else 1)
        builder.prepare()
        self._name, self.sources = config.dataset, builder.sources
        self.digests: dict[str, str] = {}
        prepared: dict[str, list[PreparedImage]] = {split: [] for split in SPLITS}
        for split, items in self.sources.get_splits().items():
            end = 0
            for item, metadata in zip(items, builder.info.metadata[split], strict=True):
                start, end = end, end + len(tiles.plan_tiles(metadata["shape"], config.data.get("tile_size", 0)))
                digests = metadata["digests"]
                paths = {"image": item.image, "target": item.target or item.image}
                fingerprints = {
                    name: duplicates.ImageFingerprint(paths[name], digests[name], thumbnail)
                    for name, thumbnail in metadata["thumbnails"].items()
                }
                prepared[split].append(
                    PreparedImage(item, tuple(metadata["shape"]), split, range(start, end), fingerprints)
                )
                self.digests[f"{split}/{item.id}"] = "".join(digests[name] for name in sorted(digests))

        # Formats 1 and 2 excluded only exact duplicates. A resumed run must keep its original examples.
        exact, all_kinds = version < 3, ("image", "target")
        if overlap_count := sum(_mark_duplicates(prepared["validation"], prepared["test"], all_kinds, exact=exact)):
            raise SiltError(
                f"{overlap_count} validation images are also test images, so the test set would select the round. "
                "Remove them from data.val_images."
            )
        duplicate_flags = _mark_duplicates(
            prepared["unlabelled"], prepared["train"] + prepared["non_shadow"], all_kinds, exact=True
        )
        prepared["train"] += [
            image
            for image, is_duplicate in zip(prepared["unlabelled"], duplicate_flags, strict=True)
            if not is_duplicate
        ]
        # Removal papers train on scenes that also occur in their test pairs. Those pairs are scored separately.
        kinds = ("image",) if config.task == "removal" and not exact else all_kinds
        candidates = prepared["train"] + prepared["non_shadow"]
        leak_flags = _mark_duplicates(candidates, prepared["validation"] + prepared["test"], kinds, exact=exact)
        retained = [image for image, is_leak in zip(candidates, leak_flags, strict=True) if not is_leak]
        self.left_out = [image.item.id for image in itertools.compress(candidates, leak_flags)]
        self.train = [image for image in retained if image.split != "non_shadow"]
        self.non_shadow = retained[len(self.train) :]
        seen_flags = _mark_duplicates(prepared["test"], self.train, ("target",), exact=exact)
        self.seen_scenes = {image.item.id for image in itertools.compress(prepared["test"], seen_flags)}  # Test IDs.
        self.unlabelled = [image.item for image in self.train if image.item.unlabelled]
        if not self.train:
            cause = "all are also test or validation images" if self.left_out else "it has no training split"
            raise SiltError(
                f"The {config.dataset} data has no training images: {cause} "
                f"({len(prepared['test'])} test images were read). Check the data fields."
            )
        if self.left_out:
            log_message(f"Not training on {len(self.left_out)} images that are scored too, such as {self.left_out[0]}.")

        training_images = self.train + self.non_shadow
        self._examples = [(image.split, record) for image in training_images for record in image.records]
        self._labeled_count = sum(split == "train" for split, _ in self._examples)
        self._readers = {split: builder.as_data_source(split) for split in {image.split for image in training_images}}
        for reader in self._readers.values():
            reader[0]  # Opens the reader now, because its lazy initialization is not thread-safe.

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        split, record = self._examples[index]
        return {name: value for name, value in self._readers[split][record].items() if name != "id"}

    def get_labeled_example(self, index: int) -> dict[str, np.ndarray]:
        """Returns example `index`, or a deterministic labeled substitute if that example is unlabeled."""
        substitute_index = index * _INDEX_MULTIPLIER % self._labeled_count
        return self[substitute_index if self._examples[index][0] == "unlabelled" else index]

    def get_metadata(self) -> dict[str, Any]:
        return {
            "dataset": self._name,
            "test_set": self.sources.test_name if self.sources.test else None,
            "train_images": len(self.train) + len(self.non_shadow),
            "non_shadow_images": len(self.non_shadow),
            "model_labelled_images": len(self.unlabelled),
            "left_out": self.left_out,
        }
