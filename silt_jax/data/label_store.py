"""A run's masks by round. The PNG files are the only copy, so a resumed run trains on exactly those files."""

import contextlib
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from etils import epath

from silt_jax import images
from silt_jax.data.decisions import CORRECTED, Decision, MaskVersion, read_decisions
from silt_jax.errors import SiltError
from silt_jax.host import cache, storage
from silt_jax.host.progress import log_message
from silt_jax.host.threads import map_in_threads
from silt_jax.images import discovery, mask_decoding, tiles
from silt_jax.labels.items import Item, read_label
from silt_jax.labels.lists import format_list_line, parse_list_line

if TYPE_CHECKING:  # Keeps the slow TFDS import out of `silt review`.
    from silt_jax.data.dataset import Dataset, PreparedImage

_LOCK_TIMEOUT = 600  # Seconds. The longest holder is a run that copies every mask to `final/`.


def get_version_directory(version: MaskVersion) -> str:
    return CORRECTED if version == CORRECTED else f"round_{version}"


class LabelStore:
    """The directory `labels/`. Round 0 has the input masks, and the first predictions for unlabeled images.

    A review may change the decisions while the run trains. `final/` and the decisions are written under one lock.

    Attributes:
        decisions: As of the last `reload_decisions`.
    """

    def __init__(self, run_path: epath.Path) -> None:
        self.directory = run_path / "labels"
        self._decisions_path = self.directory / "decisions.json"
        self._published_path = self.directory / ".published.json"
        self.reload_decisions()

    def reload_decisions(self) -> None:
        self.decisions = read_decisions(self._decisions_path)

    @contextlib.contextmanager
    def lock_decisions(self) -> Iterator[None]:
        """Reloads the decisions, and keeps other processes from changing them or `final/`."""
        with storage.lock_directory(self.directory, timeout=_LOCK_TIMEOUT):
            self.reload_decisions()
            yield

    def pin_versions(self, decisions: Mapping[str, Decision], labels_round: int) -> list[epath.Path]:
        """Fixes each item to its decision's mask, in `final/` and in all later rounds. Needs `lock_decisions`.

        Args:
            decisions: By item ID. An item whose decision is withdrawn gets the mask of the published round.
            labels_round: The published round according to `summary.json`, which is written after `final/`.

        Returns:
            The paths in `final/` that were not replaced because the user edited them.
        """
        published = storage.read_json(self._published_path)["round"] if self._published_path.exists() else labels_round
        versions = {item_id: published if each.version is None else each.version for item_id, each in decisions.items()}
        for item_id, version in versions.items():
            if not (path := self.get_mask_path(version, item_id)).exists():
                raise SiltError(f"{path}: does not exist, so the decisions are for another run. Check the paths.")
        edited_paths = self._replace_final_masks(versions)
        for item_id, decision in decisions.items():
            self.decisions.record_decision(item_id, decision)
        storage.write_json(self._decisions_path, self.decisions.to_json())
        return edited_paths

    def pin_correction(self, item_id: str, mask: images.Mask) -> list[epath.Path]:
        """Saves `mask` as the item's correction, and calls `pin_versions` for it. Needs `lock_decisions`."""
        storage.write_bytes(self.get_mask_path(CORRECTED, item_id), data := images.encode_image(mask))
        edited_paths = self._replace_final_masks({item_id: CORRECTED})  # While the earlier checksum is still known.
        self.decisions.corrections[item_id] = zlib.crc32(data)
        self.decisions.record_decision(item_id, Decision(CORRECTED))
        storage.write_json(self._decisions_path, self.decisions.to_json())
        return edited_paths

    def get_mask_path(self, version: MaskVersion, item_id: str) -> epath.Path:
        return self.directory / get_version_directory(version) / f"{item_id}.png"

    def _replace_final_masks(self, versions: Mapping[str, MaskVersion]) -> list[epath.Path]:
        """Copies each item's version to `final/`. Keeps and returns the files that the user edited there."""
        round_directories = [path for path in self.directory.iterdir() if path.name.startswith("round_")]
        edited_paths = []
        for item_id, version in versions.items():
            final_path, source_path = self.directory / "final" / f"{item_id}.png", self.get_mask_path(version, item_id)
            final_bytes = final_path.exists() and final_path.read_bytes()
            known_paths = [source_path, *(directory / f"{item_id}.png" for directory in round_directories)]
            if (
                not final_bytes
                or zlib.crc32(final_bytes) == self.decisions.corrections.get(item_id)
                or any(path.exists() and path.read_bytes() == final_bytes for path in known_paths)
            ):
                storage.write_bytes(final_path, source_path.read_bytes())
            else:
                edited_paths.append(final_path)
        return edited_paths

    def read_mask(self, version: MaskVersion, item: Item, shape: images.Shape) -> images.Mask:
        return (
            read_label(item, shape) if version == 0 and not item.unlabelled else self.read_saved_mask(version, item.id)
        )

    def read_saved_mask(self, version: MaskVersion, item_id: str) -> images.Mask:
        path = self.get_mask_path(version, item_id)
        return mask_decoding.read_saved_mask(path, path.read_bytes())

    def write_mask(self, round_number: int, item: Item, mask: images.Mask) -> None:
        storage.write_bytes(self.get_mask_path(round_number, item.id), images.encode_image(mask))

    def store_original(self, item: Item, mask: images.Mask) -> None:
        """Saves `mask` as round 0, so that `silt review` and `final/` do not depend on the input paths."""
        if not self.get_mask_path(0, item.id).exists():
            self.write_mask(0, item, mask)

    def publish_round(self, round_number: int, items: list[Item]) -> None:
        """Copies a round's masks to `final/`, and lists them in `train.txt` in the SILT authors' format."""
        with self.lock_decisions():
            versions = {item.id: self.decisions.rounds.get(item.id, round_number) for item in items}
            edited_paths = self._replace_final_masks(versions)
            storage.write_json(self._published_path, {"round": round_number})
        if edited_paths:
            log_message(f"Kept {len(edited_paths)} masks that were changed by hand, such as {edited_paths[0]}.")
        lines = (format_list_line(self._ensure_persistent_image(item), f"final/{item.id}.png") for item in items)
        storage.write_text(self.directory / "train.txt", "".join(lines))

    def read_image_paths(self) -> dict[str, Path]:
        """Returns the images in `train.txt`, by item ID."""
        lines = (self.directory / "train.txt").read_bytes().decode(errors="surrogateescape").split("\n")
        return {
            mask_path.removeprefix("final/").removesuffix(".png"): Path(self.directory, image_path)
            for line in lines
            for image_path, mask_path in parse_list_line(line)
            if mask_path.startswith("final/")
        }

    def _ensure_persistent_image(self, item: Item) -> str:
        """Returns a persistent image path. An image in the cache, from a zip or a download, is copied to `images/`."""
        if not discovery.is_within(item.image, cache.get_cache_directory()):
            return str(item.image.absolute())
        relative_path = f"images/{item.id}{item.image.suffix}"
        if not (self.directory / relative_path).exists():
            storage.write_bytes(self.directory / relative_path, item.image.read_bytes())
        return relative_path

    @contextlib.contextmanager
    def open_examples(
        self,
        round_number: int,
        data: "Dataset",
        *,
        size: int,
        tile_size: int,
        to_targets: Callable[[Item, np.ndarray], np.ndarray] | None = None,
    ) -> Iterator[Callable[[int], dict[str, np.ndarray]]]:
        """Yields a function from an example index to that example with the mask of `round_number`.

        The masks are tiled and resized to `size` once, into a temporary file, so memory use is constant.
        `to_targets` maps an item and its masks `[tiles, size, size]` to the soft masks that replace them. It does not
        apply to model-labelled or reviewed masks.
        """
        if round_number == 0 and not (data.unlabelled or to_targets):
            yield data.__getitem__
            return

        self.reload_decisions()

        def cut_masks(image: "PreparedImage") -> np.ndarray:
            item = image.item
            shadow = images.is_shadow(
                self.read_mask(self.decisions.rounds.get(item.id, round_number), item, image.shape)
            )
            masks = np.stack(
                tiles.cut_tiles(images.encode_mask(shadow), tiles.plan_tiles(image.shape, tile_size), size)
            )
            if to_targets and not (item.unlabelled or item.id in self.decisions.rounds):
                return to_targets(item, masks)
            return masks

        with tempfile.TemporaryFile(dir=cache.get_cache_directory()) as file:
            mask_count = sum(file.write(masks.tobytes()) for masks in map_in_threads(cut_masks, data.train)) // size**2
            file.flush()

            def load_example(index: int) -> dict[str, np.ndarray]:
                example = data[index]
                if index < mask_count:  # Later indices are non-shadow images, whose masks stay empty.
                    mask = os.pread(file.fileno(), size**2, index * size**2)
                    example["mask"] = np.frombuffer(mask, np.uint8).reshape(size, size)
                return example

            yield load_example
