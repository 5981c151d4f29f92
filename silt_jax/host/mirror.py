"""A local copy of a directory, for libraries that cannot use its own path."""

import shutil
import tempfile
from pathlib import Path
from typing import Self

from etils import epath

from silt_jax.host import storage


class Mirror:
    """In a `with` block, `local` is `directory` itself, or a temporary copy if it is on a bucket or `force` is set."""

    def __init__(self, directory: epath.PathLike, *, force: bool = False) -> None:
        self._original = epath.Path(directory) if force or storage.is_remote(directory) else None
        self.local = Path(tempfile.mkdtemp(prefix="silt_jax-") if self._original else directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._original:
            shutil.rmtree(self.local)

    def upload_files(self) -> None:
        if self._original:
            storage.copy_directory(self.local, self._original)

    def download_files(self) -> None:
        if self._original:
            storage.copy_directory(self._original, self.local)
