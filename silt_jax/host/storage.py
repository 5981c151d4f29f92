"""Atomic writes and directory locks. A kill or a full disk never leaves a partial file, locally or on a bucket."""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from etils import epath

from silt_jax.errors import SiltError

RUN_FORMAT_VERSION = 4
MODEL_FORMAT_VERSION = 4

_MAX_NAME_BYTES = 128  # In a temporary name. File systems allow 255 bytes, and eCryptfs 143.


def is_remote(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


@contextlib.contextmanager
def lock_directory(path: epath.PathLike, *, timeout: float = 0) -> Iterator[None]:
    """Creates the directory `path` and locks it against other processes. A bucket has no locks, and is left as it is.

    Removes the lock file on exit, and after an error the directories that it created, if empty. The operating system
    releases the lock of a killed process, and the next holder removes its file.

    Raises:
        SiltError: If the lock is still held after `timeout` seconds, by this process too, or the directory is not
            writable.
    """
    if is_remote(path):
        yield
        return
    import filelock  # It imports asyncio, which `silt --help` need not wait for.

    directory = Path(path)
    lock_path = directory / ".lock"
    with contextlib.ExitStack() as on_error, contextlib.ExitStack() as stack:
        try:
            missing = list(itertools.takewhile(lambda each: not each.exists(), (directory, *directory.parents)))
            for created in reversed(missing):
                created.mkdir(exist_ok=True)
                on_error.callback(_try_to_remove, created.rmdir)
            stack.enter_context(filelock.FileLock(lock_path, timeout=timeout))
        except filelock.Timeout:
            raise SiltError(
                f"{path}: another run or command is using it. Wait for that to finish, or use another directory."
            ) from None
        except OSError as error:
            raise SiltError(f"{path}: is not a writable directory ({error.strerror}). Use another path.") from None
        # Unlinked while it is held: filelock rejects a lock on an unlinked file. On Windows, filelock unlinks it.
        stack.callback(_try_to_remove, lock_path.unlink)
        yield
        on_error.pop_all()


def _try_to_remove(remove_fn: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        remove_fn()


def check_outside_inputs(output_paths: Iterable[Path], input_paths: Iterable[Path], option: str) -> None:
    """Raises `SiltError` if an output is in an input directory, or in a run directory that contains an input."""
    # Unlike Path's methods, these functions do not raise for a name that is too long or a loop of links.
    inputs = {Path(os.path.realpath(path)): path for path in input_paths}
    protected = {resolved: path for resolved, path in inputs.items() if os.path.isdir(resolved)}  # noqa: PTH112
    ancestors = {parent for resolved in inputs for parent in resolved.parents}
    protected |= {parent: parent for parent in ancestors if _is_run_directory(parent)}
    for path in output_paths:
        resolved = Path(os.path.realpath(path))
        if directory := next((protected[each] for each in (resolved, *resolved.parents) if each in protected), None):
            raise SiltError(
                f"{option}: {path} is in the input directory {directory}, which is never written to. Use another path."
            )


def _is_run_directory(path: Path) -> bool:
    return all(os.access(path / name, os.F_OK) for name in ("run.json", "summary.json"))


def _get_temporary_path(path: epath.Path) -> epath.Path:
    """The name is deterministic, so the next write replaces the file that a killed process left."""
    name = os.fsencode(path.name)
    return path.parent / f".{path.name if len(name) <= _MAX_NAME_BYTES else hashlib.sha256(name).hexdigest()}.partial"


def write_bytes(path: epath.PathLike, data: bytes | bytearray) -> None:
    """Replaces `path` atomically. On failure, removes the temporary file and raises an `OSError` that names `path`."""
    path = epath.Path(path)
    temporary_path = _get_temporary_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.write_bytes(data)
        temporary_path.replace(path)
    except BaseException as error:
        _try_to_remove(temporary_path.unlink)
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
        raise


def write_text(path: epath.PathLike, text: str) -> None:
    write_bytes(path, text.encode(errors="surrogateescape"))  # File names need not be valid UTF-8.


def write_json(path: epath.PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def read_json(path: epath.PathLike) -> Any:
    try:
        return json.loads(epath.Path(path).read_bytes())
    except ValueError as error:
        raise SiltError(f"{path}: is not valid JSON ({error}). Restore the file.") from None
    except RecursionError:
        raise SiltError(
            f"{path}: its JSON is nested too deeply to read. Check the path, or restore the file."
        ) from None


def read_versioned(path: epath.PathLike, max_version: int) -> dict[str, Any]:
    """Reads a JSON file that silt_jax wrote, unless its `format_version` is above `max_version`."""
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise SiltError(f"{path}: has no format_version, so silt_jax did not write it. Check the path.")
    if version > max_version:
        raise SiltError(
            f"{path}: has format version {version}, and this release reads {max_version}. Upgrade silt_jax."
        )
    return content


def remove_directory(directory: epath.Path) -> None:
    if directory.exists():
        directory.rmtree()


def erase_directory(directory: epath.Path) -> None:
    """Empties each file before it is removed. Google Drive moves files to its Trash, where they still use the quota."""
    for path in [] if is_remote(directory) else Path(directory).rglob("*"):
        if path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1:  # Other links may be a backup's.
            os.truncate(path, 0)
    remove_directory(directory)


def copy_directory(source: epath.PathLike, target: epath.PathLike) -> None:
    """Copies recursively. `source` and `target` may each be on a bucket."""
    target = epath.Path(target)
    target.mkdir(parents=True, exist_ok=True)
    for path in epath.Path(source).iterdir():
        if path.is_dir():
            copy_directory(path, target / path.name)
        else:
            with path.open("rb") as reader, (target / path.name).open("wb") as writer:
                shutil.copyfileobj(reader, writer)


@contextlib.contextmanager
def replace_directory(directory: epath.PathLike) -> Iterator[epath.Path]:
    """Yields an empty directory, which replaces `directory` once the block has filled it."""
    directory = epath.Path(directory)
    temporary_path, backup_path = _get_temporary_path(directory), directory.parent / f".{directory.name}.old"
    remove_directory(temporary_path)
    temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
        remove_directory(backup_path)
        if directory.exists():
            directory.rename(backup_path)
        temporary_path.rename(directory)
        remove_directory(backup_path)
    finally:
        remove_directory(temporary_path)
