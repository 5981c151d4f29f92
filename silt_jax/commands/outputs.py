"""A command's output directory: it is locked, contains no input, and only the command's own results are replaced.

Each result has a stamp in its metadata, with two digests. The ownership digest covers the command, the input image and
the result, so the same command recognizes its file at any path unless it was edited. The dependency digest covers
whatever else the result depends on, such as weights and masks, so a rerun skips the results that would not change.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from silt_jax import __version__, images
from silt_jax.errors import ErrorCollector, OverwriteError, SiltError
from silt_jax.host import storage
from silt_jax.host.threads import map_in_threads
from silt_jax.images import geo
from silt_jax.images.reading import Header

_BLANK_STAMP = b"silt_jax " + b"0" * 32
_STAMP = re.compile(rb"(silt_jax [0-9a-f]{32})(?: ([0-9a-f]{16}))?")
_PNG_KEY = b"tEXtSoftware\0"


@dataclasses.dataclass
class _Entry:
    """The outputs for one input image. Names are relative to the output directory."""

    source: Path
    image_names: Sequence[str]
    sidecars: dict[str, bytes]
    source_hash: Any = None  # Of `source`, once it has been read.

    @property
    def names(self) -> list[str]:
        return [*self.sidecars, *self.image_names]


class Outputs:
    """The output `directory` of a command with `settings`. Results with other settings need `--overwrite`."""

    def __init__(self, directory: Path, settings: Mapping[str, Any]) -> None:
        self._directory = directory
        self._entries: dict[str, _Entry] = {}
        self._sources: dict[str, Path] = {}  # By output name.
        self._existing_names: set[str] = set()
        self._stored_digests: dict[str, str] = {}  # The dependency digests of this command's existing files.
        given = {name: value for name, value in settings.items() if value is not None}
        self._command = json.dumps(given, sort_keys=True, default=lambda path: str(path.resolve())).encode()

    def add_entry(
        self, identity: str, source: Path, header: Header | None, names: list[str], preview_names: list[str]
    ) -> None:
        """Declares the outputs for the image `source`. Those in `names` are georeferenced if it is."""
        entry = _Entry(source, names + preview_names, {})
        if header and (georeference := header.sidecar_georeference):
            for name in names:
                entry.sidecars |= geo.encode_sidecars(georeference, name, header.shape, header.orientation)
        if name := next((name for name in entry.names if name in self._sources), ""):
            raise SiltError(
                f"{source}: its output {self._directory / name} is that of {self._sources[name]} too. Rename one."
            )
        self._entries[identity] = entry
        self._sources |= dict.fromkeys(entry.names, source)

    @contextlib.contextmanager
    def lock_directory(
        self, *, arguments: Iterable[Path], input_files: Iterable[Path], overwrite: bool
    ) -> Iterator[None]:
        """Locks the directory, if no output would change an input or, without `overwrite`, replace another file.

        Args:
            arguments: The input files and directories that the command was given.
            input_files: The files that it reads from them.
            overwrite: Whether files that this command did not write may be replaced.
        """
        arguments, input_files = set(arguments), set(input_files)
        # A directory's linked subdirectories are inputs too.
        input_directories = {path.parent for path in input_files - arguments if not arguments.isdisjoint(path.parents)}
        output_directories = {self._directory, *((self._directory / name).parent for name in self._sources)}
        storage.check_outside_inputs(sorted(output_directories), sorted(arguments | input_directories), "--out")
        with storage.lock_directory(self._directory):
            self._check_existing_files(input_files, overwrite)
            yield

    def _check_existing_files(self, input_files: set[Path], overwrite: bool) -> None:
        self._existing_names = {name for name in self._sources if os.path.lexists(self._directory / name)}
        for digests in map_in_threads(self._read_stored_digests, self._entries.values()):
            self._stored_digests |= digests
        foreign_names = sorted(self._existing_names - self._stored_digests.keys())
        resolved_inputs = {path.resolve() for path in input_files}
        occupied = {path.parent for path in resolved_inputs} | {path.parent.resolve() for path in input_files}
        for name in sorted(self._existing_names):
            parent = (path := self._directory / name).parent.resolve()
            if parent / path.name in resolved_inputs or (parent in occupied and name not in self._stored_digests):
                raise SiltError(
                    f"--out {self._directory} would overwrite {path}, which is among the inputs. Use another directory."
                )
        if foreign_names and not overwrite:
            raise OverwriteError(
                f"--out {self._directory} would replace {len(foreign_names)} files that this command did not write for "
                f"these images, or that were edited since, such as {self._directory / foreign_names[0]}. "
                "Use another directory, or pass --overwrite.",
                self._directory / foreign_names[0],
            )

    def _read_stored_digests(self, entry: _Entry) -> dict[str, str]:
        """Returns the dependency digest of each existing output that this command wrote. A sidecar's is empty."""
        digests = {}
        for name in self._existing_names.intersection(entry.names):
            with contextlib.suppress(OSError):  # Then it is not known to be this command's.
                data = bytearray((self._directory / name).read_bytes())
                if entry.sidecars.get(name) == data:
                    digests[name] = ""
                # Other stamps may have come with the input's metadata.
                for stamp, dependency_digest in set(_STAMP.findall(data)):
                    offsets = _replace_stamp(data, stamp, _BLANK_STAMP)
                    if self._compute_stamp(entry, data) == stamp:
                        digests[name] = dependency_digest.decode()
                    _write_stamp(data, offsets, stamp)
        return digests

    def find_pending(self, get_dependencies: Callable[[str], Sequence[Any]], errors: ErrorCollector) -> list[str]:
        """Returns the identities with an output that is missing, or was computed from other dependencies."""

        def is_pending(identity: str) -> bool:
            entry = self._entries[identity]
            if not all(name in self._stored_digests for name in entry.names):
                return True
            with errors.catch_errors():
                expected = _hash_dependencies(entry, get_dependencies(identity))
                return any(self._stored_digests[name] != expected for name in entry.image_names)
            return True

        flags = map_in_threads(is_pending, self._entries)
        return [identity for identity, pending in zip(self._entries, flags, strict=True) if pending]

    def write_results(self, identity: str, results: Iterable[images.Raster], dependencies: Sequence[Any]) -> None:
        """Writes one of `results` for each name given to `add_entry`. The `repr` of `dependencies` is hashed."""
        entry = self._entries[identity]
        try:
            software = f"{_BLANK_STAMP.decode()} {_hash_dependencies(entry, dependencies)}"
            for name, result in zip(entry.image_names, results, strict=True):
                data = _encode_result(self._directory / name, result, software)
                _replace_stamp(data, _BLANK_STAMP, self._compute_stamp(entry, data))
                self._write_file(name, data)
            for name, contents in entry.sidecars.items():
                self._write_file(name, contents)
        except OSError as error:
            raise SiltError(
                f"{error.filename}: {error.strerror}, so the results for {entry.source} were not written. "
                "Correct that, and run the same command."
            ) from None

    def _write_file(self, name: str, data: bytes | bytearray) -> None:
        path = self._directory / name
        # The lock does not cover a command whose output directory is above or below this one.
        if name not in self._existing_names and os.path.lexists(path):
            raise SiltError(f"{path}: was created while this command ran, and is kept. Use another --out.")
        storage.write_bytes(path, data)

    def _compute_stamp(self, entry: _Entry, blank_data: bytearray) -> bytes:
        if entry.source_hash is None:
            with entry.source.open("rb") as file:
                entry.source_hash = hashlib.file_digest(file, "sha256")
        digest = entry.source_hash.copy()
        digest.update(self._command)
        digest.update(blank_data)
        return f"silt_jax {digest.hexdigest()[:32]}".encode()

    def get_paths(self, identity: str) -> list[Path]:
        """Returns the files of an entry: its images in the order of their names, and then any sidecars."""
        entry = self._entries[identity]
        return [self._directory / name for name in (*entry.image_names, *entry.sidecars)]

    def format_summary(self, noun: str, *, image_count: int, pending_count: int, written_count: int) -> str:
        skipped_count = len(self._entries) - pending_count
        skipped = f" {skipped_count} were already up to date." * bool(skipped_count)
        return f"Wrote {written_count} of {image_count} {noun} to {self._directory}.{skipped}"


def _encode_result(path: Path, result: images.Raster, software: str) -> bytearray:
    try:
        return bytearray(images.encode_image(result, path.suffix, software=software))
    except MemoryError:
        raise SiltError(f"{path}: there is not enough memory to encode it. Split the image or scale it down.") from None
    except Exception as error:  # Encoders raise errors of every type for a size or metadata that they cannot store.
        raise SiltError(f"{path}: cannot be written in this format ({error}). Use PNG.") from None


def _hash_dependencies(entry: _Entry, dependencies: Sequence[Any]) -> str:
    sidecar_checksums = [zlib.crc32(sidecar.read_bytes()) for sidecar in geo.find_sidecars(entry.source)]
    return hashlib.sha256(repr((__version__, dependencies, sidecar_checksums)).encode()).hexdigest()[:16]


def _replace_stamp(data: bytearray, old: bytes, new: bytes) -> list[int]:
    """Returns the offsets of `old`. GDAL leaves copies of it in the TIFF directories that it supersedes."""
    offsets = [match.start() for match in re.finditer(old, data)]
    _write_stamp(data, offsets, new)
    return offsets


def _write_stamp(data: bytearray, offsets: list[int], stamp: bytes) -> None:
    for offset in offsets:
        data[offset : offset + len(stamp)] = stamp
        start = offset - len(_PNG_KEY)
        if data[start:offset] == _PNG_KEY:  # A PNG chunk is its length, type, data and checksum.
            end = start + 4 + int.from_bytes(data[start - 4 : start])
            data[end : end + 4] = zlib.crc32(data[start:end]).to_bytes(4)
