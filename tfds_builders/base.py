"""The base class of the builders, which validates the source files, tiles and resizes them, and stores the examples."""

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from ml_collections import ConfigDict

from silt_jax import images
from silt_jax.config import resolve_defaults
from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.host import cache, storage
from silt_jax.host.progress import create_progress_bar
from silt_jax.host.threads import map_in_threads
from silt_jax.images import duplicates, tiles
from silt_jax.images.reading import read_validity_mask
from silt_jax.images.validity import add_invalid, fill_invalid
from silt_jax.labels.items import Item, read_example, read_ignored
from silt_jax.tfds_builders import checks
from silt_jax.tfds_builders.sources import Sources, add_optional_splits, get_polarity_field

_LAYOUT_VERSION = 3  # Incrementing it invalidates every prepared copy.
_COMPLETION_MARKER = "complete"  # The last file of an upload to a bucket.


def _get_bucket() -> epath.Path | None:
    configured_path = os.environ.get("SILT_DATA_DIR", "")
    return epath.Path(configured_path) if storage.is_remote(configured_path) else None


def _get_local_data_directory() -> Path:
    """ArrayRecord needs a local disk, so data is always prepared locally and then copied to any bucket."""
    configured_path = None if _get_bucket() else os.environ.get("SILT_DATA_DIR")
    return Path(configured_path or cache.get_cache_directory() / "datasets").expanduser()


def _compute_digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()[:16]


def _get_file_signature(path: Path | None) -> list[Any]:
    if path is None or not path.exists():
        return []
    status = path.stat()  # Copying tools preserve mtime, but nothing preserves ctime.
    return [str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


# A GeneratorBasedBuilder sorts its examples, and needs TensorFlow for that once they pass a gigabyte.
class ShadowBuilder(tfds.core.dataset_builder.ShardBasedBuilder):
    """Builds the splits train, unlabelled, non_shadow, validation and test, where they exist, for a run's config.

    An example is one tile, or one whole image, at `scale` times `config.image_size`. Examples keep the order of
    `sources`. `info.metadata[split]` lists each image's shape, digests and thumbnails.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__(skip_registration=True)  # Keeps generic names out of the TFDS registry.

    def __init__(self, config: ConfigDict, *, scale: int = 1) -> None:
        if importlib.util.find_spec("array_record") is None:
            raise SiltError(
                "Training needs the package array-record, which exists only for Linux and for macOS on Apple silicon. "
                "Run `pip install array-record` there, or on Windows use WSL. Detection and removal do not need it."
            )
        self._run_config, self._errors = resolve_defaults(config), ErrorCollector()
        self._has_targets, self._size = "targets" in config.data, scale * self._run_config.image_size
        self.sources = self.locate_sources(config.data, self._errors)
        add_optional_splits(self.sources, config, self._errors)
        if not self.sources.get_splits():
            self._errors.raise_errors()
        self._prepared_directory = _get_local_data_directory() / self._compute_fingerprint()
        self._has_ignored = any(item.mask and item.mask.ignores for item in self.sources.train) or (
            not self._has_targets
            and any(
                cache.get_cached_bytes(("invalid pixels", self._prepared_directory.name), self._find_invalid_pixels)
            )
        )
        self._bucket_directory = (bucket := _get_bucket()) and bucket / self._prepared_directory.name
        with cache.lock_entry(self._prepared_directory.name):
            if (
                self._bucket_directory
                and not self._prepared_directory.exists()
                and (self._bucket_directory / _COMPLETION_MARKER).exists()
            ):
                with storage.replace_directory(self._prepared_directory) as temporary_path:
                    storage.copy_directory(self._bucket_directory, temporary_path)
        super().__init__(data_dir=self._prepared_directory, file_format="array_record")

    def locate_sources(self, data: ConfigDict, errors: ErrorCollector) -> Sources:
        raise NotImplementedError

    def _find_invalid_pixels(self) -> bytes:
        """Returns one byte: 1 if any training image has invalid pixels."""

        def has_invalid_pixels(item: Item) -> bool:
            with contextlib.suppress(SiltError):  # `prepare` reports an unreadable file.
                return read_validity_mask(item.image) is not None
            return False

        items = [*self.sources.train, *self.sources.unlabelled, *self.sources.non_shadow]
        return bytes([any(map_in_threads(has_invalid_pixels, items))])

    def _compute_fingerprint(self) -> str:
        """Returns the prepared copy's name: a hash of the settings, then a hash of the source files' signatures."""
        data = self._run_config.data
        paths = (Path(value) for value in data.values() if value and isinstance(value, str))
        resolved_paths = [str(path.resolve()) for path in paths if path.exists()]  # Skips values such as "auto".
        settings = [
            _LAYOUT_VERSION,
            self.name,
            self._size,
            self._run_config.seed * bool(data.holdout),
            data.to_dict(),
            resolved_paths,
        ]

        def describe_item(item: Item) -> list[Any]:
            files = (item.image, item.target, *(item.mask.files if item.mask else ()))
            return [repr(item), *map(_get_file_signature, files)]

        splits = {**self.sources.get_splits(), "truth": self.sources.truth}
        listing = {split: list(map(describe_item, items)) for split, items in splits.items()}
        return "-".join(hashlib.sha256(json.dumps(part).encode()).hexdigest()[:16] for part in (settings, listing))

    def _remove_old_copies(self) -> None:
        """Deletes the copies with the same settings but outdated files, and those unused for a month."""
        os.utime(self._prepared_directory)
        for directory in self._prepared_directory.parent.iterdir():
            name_match = re.fullmatch(r"([0-9a-f]{16})(-[0-9a-f]{16})?", directory.name)
            if not name_match or directory == self._prepared_directory:
                continue
            is_superseded = self._prepared_directory.name.startswith(name_match[1])
            if (is_superseded or cache.is_stale(directory)) and any(directory.glob("*/*/dataset_info.json")):
                shutil.rmtree(directory, ignore_errors=True)  # A run that is reading it keeps its open files.

    def prepare(self) -> None:
        """Creates the prepared copy unless it exists. Raises one `SiltError` that lists all invalid files."""
        tfds.disable_progress_bar()  # `_read_split` has its own. TFDS would also print download messages.
        with cache.lock_entry(self._prepared_directory.name), contextlib.redirect_stdout(None):
            for temporary_path in Path(self.data_path).parent.glob("incomplete.*"):  # Left by a killed process.
                shutil.rmtree(temporary_path)
            self.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
            if self._bucket_directory and not (self._bucket_directory / _COMPLETION_MARKER).exists():
                storage.copy_directory(self._prepared_directory, self._bucket_directory)
                storage.write_bytes(self._bucket_directory / _COMPLETION_MARKER, b"")
        self._errors.raise_errors()
        self._remove_old_copies()

    def _info(self) -> tfds.core.DatasetInfo:
        size = self._size

        def create_uint8_feature(*shape: int) -> tfds.features.Tensor:
            # Raw bytes cost nothing to decode, which keeps even two cores ahead of an accelerator.
            return tfds.features.Tensor(shape=shape, dtype=np.uint8, encoding="bytes")

        features = {
            "id": tfds.features.Text(),
            "image": create_uint8_feature(size, size, 3),
            "mask": create_uint8_feature(size, size),
        }
        if self._has_targets:
            features["target"] = create_uint8_feature(size, size, 3)
        if self._has_ignored:
            features["ignored"] = create_uint8_feature(size, size)
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),
        )

    def _download_and_prepare(self, *args: Any, **options: Any) -> None:
        """Raises before TFDS finalizes the copy if any file is invalid, including a true mask."""
        super()._download_and_prepare(*args, **options)
        for _ in self._read_split("truth"):
            pass
        self._errors.raise_errors()

    def _shard_iterators_per_split(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        return {split: [functools.partial(self._generate_examples, split)] for split in self.sources.get_splits()}

    def _generate_examples(self, split: str) -> Iterator[tuple[None, dict[str, Any]]]:
        self.info.metadata[split] = []
        for metadata, examples in self._read_split(split):
            self.info.metadata[split].append(metadata)
            for example in examples:
                yield None, example
                example.clear()  # TFDS has written it, but retains every example of a shard to count them.

    def _read_split(self, split: str) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        items, mask_statistics = getattr(self.sources, split), []
        for result in create_progress_bar(map_in_threads(self._read_item, items), f"Reading {split}", total=len(items)):
            if result:
                mask_statistics.append(result[0])
                yield result[1:]
        field = get_polarity_field(split)
        checks.check_mask_set(items, mask_statistics, self._errors, field=field, polarity=self._run_config.data[field])

    def _read_item(self, item: Item) -> tuple[checks.MaskStatistics, dict[str, Any], list[dict[str, Any]]] | None:
        if not (arrays := read_example(item, self._errors)):
            return None
        image, shadow = arrays["image"], images.is_shadow(arrays["mask"])
        arrays["mask"] = images.encode_mask(shadow)
        if self._has_targets:
            arrays.setdefault("target", image)  # A prior may train on shadow-free images alone.
        metadata = {
            "shape": image.shape[:2],
            "digests": {name: _compute_digest(array) for name, array in arrays.items()},
            "thumbnails": {name: duplicates.create_thumbnail(arrays[name]) for name in arrays.keys() - {"mask"}},
        }
        valid = read_validity_mask(item.image)
        if not self._has_targets:
            arrays.pop("target", None)  # It only served to derive the mask.
        elif item.target and read_validity_mask(item.target) is not None:
            arrays["target"] = images.resize_image(images.read_raster(item.target).filled_rgb, image.shape)
        arrays = {name: fill_invalid(array, valid) for name, array in arrays.items()}
        if self._has_ignored:
            ignored = add_invalid(read_ignored(item, image.shape), valid)
            arrays["ignored"] = images.encode_mask(np.zeros_like(shadow) if ignored is None else ignored)
        layout = tiles.plan_tiles(image.shape, self._run_config.data.get("tile_size", 0))
        examples = tiles.cut_tile_sets(arrays, layout, self._size)
        return (
            checks.compute_mask_statistics(image, shadow, valid),
            metadata,
            [{"id": item.id.encode(errors="replace"), **example} for example in examples],
        )


def create_manual_download_error(name: str, url: str, layout: str) -> SiltError:
    return SiltError(
        f"{name} must be downloaded manually, from {url}. Pass its directory or zip file "
        f"as --config.data.dir=PATH. It must contain {layout}."
    )
