"""Downloads from the Hugging Face Hub, cached by its client. The client is slow to import, so it is imported lazily."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from silt_jax.errors import SiltError
from silt_jax.host import cache

MISSING_PATH_HINT = "No local path has that name either. Check the name and the network connection."


def is_repository_name(source: object) -> bool:
    """Returns whether `source` has the form `owner/name` and `owner` is not a local path.

    The second condition keeps a mistyped `runs/name` from downloading a third party's model.
    """
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(source))) and not Path(str(source)).parent.exists()


@contextlib.contextmanager
def _translate_download_error(description: str, repository: str, hint: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client's errors share no base class.
        raise SiltError(
            f"Could not download {description} from https://huggingface.co/{repository} "
            f"({type(error).__name__}). {hint}"
        ) from error


def download_file(repository: str, filename: str, *, revision: str | None = None, hint: str = "") -> Path:
    """Returns the local path of a repository's file. A copy in the cache's `weights/` directory takes precedence."""
    manual_path = cache.get_cache_directory() / "weights" / repository / filename
    if manual_path.exists():
        return manual_path

    def fetch_file() -> bytes:
        import huggingface_hub

        url = f"https://huggingface.co/{repository}/resolve/{revision or 'main'}/{filename}"
        download_hint = f"Check the network connection, or fetch {url} and save it as {manual_path}. {hint}".strip()
        with _translate_download_error(filename, repository, download_hint):
            return os.fsencode(huggingface_hub.hf_hub_download(repository, filename, revision=revision))

    # A file at a pinned revision is immutable, so caching its path avoids importing the client.
    if revision:
        path = Path(os.fsdecode(cache.get_cached_bytes((repository, filename, revision), fetch_file)))
        if path.exists():
            return path
    return Path(os.fsdecode(fetch_file()))


def download_directory(repository: str, patterns: list[str]) -> Path:
    import huggingface_hub

    with _translate_download_error("the model", repository, MISSING_PATH_HINT):
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))
