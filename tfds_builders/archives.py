"""Downloads, unpacks and searches dataset directories."""

import hashlib
import http.client
import os
import shutil
import urllib.request
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.host import cache, storage
from silt_jax.host.progress import is_progress_enabled
from silt_jax.images import discovery
from silt_jax.labels.items import Item, pair_directories

MAX_UNPACKED_BYTES = 200 * 2**30
# Each run touches this file. A directory without it is never pruned, as an older run's train.txt may refer to it.
_USAGE_MARKER = ".used"
_MAX_SEARCH_DEPTH = 4  # In directory levels below `data.dir`.


class Download(NamedTuple):
    url: str
    sha256: str


def download_archive(source: Download) -> Path:
    """Returns the cached path of `source`. On a cache miss, downloads the file and verifies its SHA-256."""
    path = cache.get_cache_directory() / "downloads" / source.sha256[:16] / source.url.rpartition("/")[2]
    path.parent.mkdir(parents=True, exist_ok=True)
    hint = "Try again, or download it manually and pass --config.data.dir=PATH."
    with cache.lock_entry(source.sha256):
        if path.exists():
            return path
        temporary_path = path.with_suffix(".partial")
        try:
            with (
                urllib.request.urlopen(source.url, timeout=60) as response,
                temporary_path.open("wb") as output_file,
                tqdm.wrapattr(
                    output_file,
                    "write",
                    response.length,
                    desc=path.name,
                    leave=False,
                    disable=not is_progress_enabled(),
                ) as progress_file,
            ):
                shutil.copyfileobj(response, progress_file)
            with temporary_path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != source.sha256:
                    raise SiltError(f"{source.url}: the download has the wrong checksum. {hint}")
            return temporary_path.replace(path)
        except (OSError, http.client.HTTPException) as error:
            raise SiltError(f"{source.url}: could not be downloaded ({error}). {hint}") from None
        finally:
            temporary_path.unlink(missing_ok=True)


def unpack_archive(path: Path) -> Path:
    """Returns `path` if it is a directory. Otherwise extracts the zip into the cache and returns that directory."""
    if path.is_dir():
        return path
    if not path.exists():
        raise SiltError(f"{path}: no such directory or zip. Check data.dir.")
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise SiltError(f"{path}: contains over {MAX_UNPACKED_BYTES >> 30} GiB. Unpack it manually.")
            contents = repr([(member.filename, member.CRC) for member in members])
            directory = cache.get_cache_directory() / "unpacked" / hashlib.sha256(contents.encode()).hexdigest()[:16]
            with cache.lock_entry(directory.name):
                if not directory.exists():
                    with storage.replace_directory(directory) as temporary_path:
                        archive.extractall(temporary_path)
                        (temporary_path / _USAGE_MARKER).touch()
                elif (directory / _USAGE_MARKER).exists():
                    (directory / _USAGE_MARKER).touch()
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise SiltError(f"{path}: cannot be read as a zip ({error}). Unpack it, and pass the directory.") from None
    for marker in list(directory.parent.glob(f"*/{_USAGE_MARKER}")):
        if cache.is_stale(marker):
            shutil.rmtree(marker.parent, ignore_errors=True)
    return directory


def find_path(root: Path, name: str) -> Path | None:
    """Returns the shallowest path named `name` (ignoring case) at or below `root`, as dataset copies vary in depth."""
    level = [root.absolute()]
    for _ in range(_MAX_SEARCH_DEPTH + 1):
        matches = [path for path in level if path.name.lower() == name.lower()]
        if len(matches) > 1:
            raise SiltError(f"{root}: contains both {matches[0]} and {matches[1]}. Point data.dir at one copy.")
        if matches:
            return matches[0]
        entries = (
            entry for directory in level for entry in os.scandir(directory) if not discovery.is_hidden(entry.name)
        )
        level = [Path(entry) for entry in entries if entry.is_dir() or entry.name.lower() == name.lower()]
    return None


def find_pairs(root: Path | None, images: str, masks: str, errors: ErrorCollector) -> list[Item]:
    """Pairs the directory named `images` below `root` with its sibling named `masks`."""
    directory = find_path(root, images) if root else None
    return pair_directories(directory, directory.parent / masks, errors) if directory else []


def get_data_root(directory: str) -> Path | None:
    return unpack_archive(Path(directory).expanduser()) if directory else None
