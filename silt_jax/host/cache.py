"""The cache directory for downloads, prepared data and compiled programs. Every entry can be recomputed."""

import contextlib
import functools
import hashlib
import os
import re
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

_MAX_AGE_SECONDS = 30 * 24 * 3600
_READ_WARNING = "Error reading persistent compilation cache entry for '(.+?)'"  # JAX's, with the program's name.


def get_cache_directory() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "silt_jax"
    return Path(os.environ.get("SILT_CACHE_DIR") or default).expanduser()


def get_compilation_directory() -> Path:
    return get_cache_directory() / "xla"


@contextlib.contextmanager
def repair_compilation_cache() -> Iterator[None]:
    """Deletes a program's entries when JAX warns that it cannot read one. JAX then compiles it and writes a new one.

    JAX does not write entries atomically and never replaces one, so a full disk or a kill leaves it truncated.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *args: Any, **options: Any) -> None:
        entries: list[Path] = []
        if match := re.match(_READ_WARNING, str(message)):
            with contextlib.suppress(OSError):  # The cache may be read-only.
                entries = [
                    path for path in get_compilation_directory().iterdir() if path.name.startswith(f"{match[1]}-")
                ]
                for path in entries:
                    path.unlink()
        if not entries or any(path.exists() for path in entries):
            show_warning(message, *args, **options)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _READ_WARNING)
        warnings.showwarning = handle_warning
        yield


def lock_entry(name: str) -> AbstractContextManager[object]:
    """Returns an interprocess lock, so that only one process creates the entry `name`."""
    import filelock  # It imports asyncio, which `silt --help` need not wait for.

    (get_cache_directory() / "locks").mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(get_cache_directory() / "locks" / name)


def is_stale(path: Path) -> bool:
    """Returns whether `path` was last modified more than `_MAX_AGE_SECONDS` ago."""
    return time.time() - path.stat().st_mtime > _MAX_AGE_SECONDS


def get_cached_bytes(cache_key: object, compute_fn: Callable[[], bytes]) -> bytes:
    """Returns the entry for `repr(cache_key)`. Calls `compute_fn` on a miss, or if the package's source changed."""
    digest = hashlib.sha256(repr((cache_key, _get_source_timestamps())).encode()).hexdigest()
    path = get_cache_directory() / "remembered" / digest[:32]
    with contextlib.suppress(OSError, zlib.error):  # The entry is missing or corrupt.
        return zlib.decompress(path.read_bytes())
    content = compute_fn()
    with contextlib.suppress(OSError):  # The cache may be read-only.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(zlib.compress(content, 1))  # zlib's checksum detects a truncated write.
        for stale_path in filter(is_stale, path.parent.iterdir()):  # Each installation orphans the earlier entries.
            stale_path.unlink()
    return content


@functools.cache
def _get_source_timestamps() -> list[tuple[str, int]]:
    return sorted((str(path), path.stat().st_ctime_ns) for path in Path(__file__).parents[1].rglob("*.py"))
