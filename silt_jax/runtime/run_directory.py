"""The run directory: its lock, `run.json`, `summary.json`, and the checks that a resumed run matches its record."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from etils import epath
from ml_collections import ConfigDict
from tensorboard.summary import Writer

from silt_jax.config import flatten_config
from silt_jax.configs import base
from silt_jax.devices import cluster
from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.host.mirror import Mirror
from silt_jax.images.discovery import is_within
from silt_jax.tfds_builders import BUILDERS
from silt_jax.tfds_builders.sources import Sources

_OUTPUT_NAMES = (
    "checkpoints",
    "detected",
    "labels",
    "model",
    "progress",
    "report",
    "report.html",
    "samples",
    "summary.json",
    "teacher",
)
_INPUT_FIELDS = (
    "targets",
    "test_targets",
    "images",
    "masks",
    "test_images",
    "test_masks",
    "val_images",
    "val_masks",
    "non_shadow",
    "unlabelled",
    "true_masks",
)
# Fields that may change when a run resumes. Data paths may change because content digests are compared instead.
_MUTABLE_FIELDS = {
    "rounds",
    "precision",
    "remat",
    "checkpoint_minutes",
    "pretrained_file",
    "authors_protocol",
    "data.dir",
} | {f"data.{name}" for name in (*_INPUT_FIELDS, "shadow_class", "mask_orientation")}


def get_immutable_fields(config: ConfigDict) -> dict[str, Any]:
    """Returns the fields that have a truthy value and cannot change during a run."""
    return {name: value for name, value in flatten_config(config).items() if value and name not in _MUTABLE_FIELDS}


def _read_record(run_path: epath.PathLike) -> dict[str, Any] | None:
    path = epath.Path(run_path).expanduser() / "run.json"
    return storage.read_versioned(path, storage.RUN_FORMAT_VERSION) if path.exists() else None


def read_recorded_config(run_path: epath.PathLike) -> dict[str, Any]:
    """Returns the flattened config in `run_path/run.json`, or an empty dict if that file does not exist."""
    return (_read_record(run_path) or {}).get("config", {})


def read_recorded_sources(run_path: epath.PathLike) -> Sources:
    """Returns the training files of the detection run in `run_path`, at the paths that it last trained with."""
    record, config = _read_record(run_path) or {}, base.get_config()
    known_fields = flatten_config(config).keys()
    with config.unlocked():
        config.update_from_flattened_dict(
            {
                name: value
                for name, value in record["config"].items()
                if name in known_fields or name.startswith("data.")
            }
        )
    # A run that was moved together with its data resumes from the current directory, so it is read from there too.
    working_directory = next(filter(Path.is_dir, (Path(record.get("directory", ".")), Path())))
    for name in ("dir", *_INPUT_FIELDS):
        if config.data.get(name):
            is_evaluation_field = name.startswith(("test_", "val_", "true_"))
            config.data[name] = (
                "" if is_evaluation_field else str(working_directory / Path(config.data[name]).expanduser())
            )
    try:
        return BUILDERS[config.dataset](config).sources
    except SiltError as error:
        raise SiltError(f"{error} If the run's data has moved, pass --photos and --masks.") from None


class RunDirectory:
    def __init__(self, path: epath.PathLike, config: ConfigDict) -> None:
        self.path = epath.Path(path) if storage.is_remote(path) else epath.Path(Path(path).expanduser().resolve())
        self._config = config
        self._tensorboard_writer: Writer | None = None

    @contextlib.contextmanager
    def open_locked(self) -> Iterator[None]:
        """Locks the directory. Raises `SiltError` if it overlaps an input or contains a run with a different config."""
        self._check_input_overlap()
        with contextlib.ExitStack() as stack:
            if cluster.is_leader():
                stack.enter_context(storage.lock_directory(self.path))
            self._check_config()
            self._tensorboard_mirror = stack.enter_context(Mirror(self.path / "tensorboard"))
            stack.callback(self._close_tensorboard)
            yield

    def _check_input_overlap(self) -> None:
        for name in _INPUT_FIELDS:
            configured_path = self._config.data.get(name)
            if not configured_path or storage.is_remote(self.path):
                continue
            input_path, run_path = Path(configured_path).expanduser(), Path(self.path)
            if is_within(run_path, input_path) or any(
                is_within(input_path, run_path / output_name) for output_name in _OUTPUT_NAMES
            ):
                raise SiltError(
                    f"{self.path}: overlaps data.{name} ({configured_path}), which is never written to. "
                    "Use another workdir."
                )

    @property
    def version(self) -> int:
        """The format version that the run was created with."""
        return (_read_record(self.path) or {}).get("format_version", storage.RUN_FORMAT_VERSION)

    def _check_config(self) -> None:
        record = _read_record(self.path)
        if record is None:
            if existing_names := [name for name in _OUTPUT_NAMES if (self.path / name).exists()]:
                raise SiltError(
                    f"{self.path}: is not a run directory, but contains {existing_names[0]}. Use another workdir."
                )
            return
        current = json.loads(json.dumps(flatten_config(self._config)))  # The JSON round trip converts tuples to lists.
        # A field added by a later release has a falsy default, which reproduces the behavior of earlier runs.
        recorded = {field: value for field, value in current.items() if not value} | record["config"]
        changes = [
            f"{field} was {recorded.get(field, 'not set')!r} and is now {current.get(field, 'not set')!r}"
            for field in sorted((recorded.keys() | current.keys()) - _MUTABLE_FIELDS)
            if current.get(field) != recorded.get(field)
        ]
        if changes:
            raise SiltError(
                f"{self.path}: contains another run: {'; '.join(changes)}. "
                "Restore those fields, or use another workdir."
            )

    def check_data(self, digests: Mapping[str, str]) -> None:
        """Raises `SiltError` if `digests` differ from those in `run.json`."""
        recorded = (_read_record(self.path) or {"data": digests})["data"]
        differences = {
            "added": sorted(digests.keys() - recorded.keys()),
            "removed": sorted(recorded.keys() - digests.keys()),
            "changed": sorted(name for name in recorded.keys() & digests.keys() if recorded[name] != digests[name]),
        }
        details = [f"{len(ids)} {kind} ({', '.join(ids[:3])})" for kind, ids in differences.items() if ids]
        if details:
            raise SiltError(
                f"{self.path}: the run's data has changed: {'; '.join(details)}. Restore it, or use another workdir."
            )

    def write_record(self, digests: Mapping[str, str]) -> None:
        """Writes `run.json`. Until it exists, a failed run may be retried with a different config or data."""
        if cluster.is_leader():
            record = {
                "format_version": self.version,
                "config": flatten_config(self._config),
                "directory": str(Path.cwd()),  # The base of the config's relative paths.
                "data": dict(digests),
            }
            storage.write_json(self.path / "run.json", record)

    def read_summary(self) -> dict[str, Any]:
        path = self.path / "summary.json"
        return storage.read_versioned(path, storage.RUN_FORMAT_VERSION) if path.exists() else {"rounds": []}

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        storage.write_json(self.path / "summary.json", {"format_version": self.version, **summary})

    def log_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        """Writes `scalars` to the TensorBoard event file."""
        if cluster.is_leader():
            self._tensorboard_writer = self._tensorboard_writer or Writer(str(self._tensorboard_mirror.local))
            for name, value in scalars.items():
                self._tensorboard_writer.add_scalar(name, value, step)
            self._tensorboard_writer.flush()

    def upload_tensorboard_events(self) -> None:
        """Uploads the whole event file if the run is in a bucket, whose objects do not support appending."""
        if self._tensorboard_writer:
            self._tensorboard_mirror.upload_files()

    def _close_tensorboard(self) -> None:
        if self._tensorboard_writer:
            self._tensorboard_writer.close()
            self.upload_tensorboard_events()
