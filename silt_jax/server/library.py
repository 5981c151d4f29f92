"""The editor's images, and the history of edits of each. A history is kept in the cache, to outlive the server."""

import contextlib
import hashlib
import itertools
import os
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pydantic
from fastapi import UploadFile
from starlette.exceptions import HTTPException

from silt_jax.errors import ErrorCollector
from silt_jax.host import cache, storage
from silt_jax.host.progress import log_warning
from silt_jax.images import discovery
from silt_jax.server import transfers
from silt_jax.server.edits import History


class Entry(NamedTuple):
    key: str  # Identifies this version of the file, in URLs and in the cache.
    identity: str  # The name of its outputs.
    path: Path
    is_uploaded: bool = False


def _create_key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Library:
    def __init__(self, input_paths: Sequence[Path], upload_directory: Path) -> None:
        self._upload_directory, self._history_directory = upload_directory, cache.get_cache_directory() / "edits"
        self._entries: dict[str, Entry] = {}
        self._lock, errors = threading.Lock(), ErrorCollector()
        for identity, path in discovery.find_input_images(input_paths, errors).items():
            try:
                status = path.stat()
            except OSError as error:
                errors.add_error(f"{path}: {error.strerror}, so it is not shown.")
                continue
            key = _create_key(os.path.realpath(path.parent), path.name, status.st_size, status.st_mtime_ns)
            self._entries[key] = Entry(key, identity, path)
        self.input_files = [entry.path for entry in self._entries.values()]  # Also after they are closed.
        for message in errors.messages:
            log_warning(message)

    def list_entries(self) -> list[Entry]:
        return list(self._entries.values())

    def get_entry(self, key: str) -> Entry:
        if (entry := self._entries.get(key)) is None:
            raise HTTPException(404, "This image is not open in the server. Reload the page.")
        return entry

    def add_upload(self, upload: UploadFile) -> Entry:
        """Adds the image, unless the same file was uploaded before. Its identity gets a number if it is in use."""
        with transfers.open_request_directory(self._upload_directory) as directory:
            path = transfers.store_upload(upload, directory)
            with path.open("rb") as file:
                key = _create_key(path.name, hashlib.file_digest(file, "sha256").digest())
            with self._lock:
                if key not in self._entries:
                    stem, taken = (
                        discovery.normalize_identity(path.stem),
                        {each.identity for each in self.list_entries()},
                    )
                    candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
                    identity = next(name for name in candidates if name not in taken)
                    stored_path = path.parent.rename(self._upload_directory / key) / path.name
                    self._entries[key] = Entry(key, identity, stored_path, is_uploaded=True)
                return self._entries[key]

    def remove_entry(self, entry: Entry) -> None:
        """Closes the image. Only the server's own copy of an upload is deleted."""
        with self._lock:
            if self._entries.pop(entry.key, None) and entry.is_uploaded:
                shutil.rmtree(entry.path.parent)

    def read_history(self, entry: Entry) -> History:
        with contextlib.suppress(FileNotFoundError, pydantic.ValidationError):  # The second is another release's file.
            return History.model_validate_json(self._get_history_path(entry).read_bytes())
        return History()

    def write_history(self, entry: Entry, history: History) -> None:
        with self._lock:
            if history.revision > self.read_history(entry).revision:
                storage.write_text(self._get_history_path(entry), history.model_dump_json())

    def _get_history_path(self, entry: Entry) -> Path:
        return self._history_directory / f"{entry.key}.json"
