"""Files that a client uploads or downloads. They are in the server's temporary directory."""

import contextlib
import hashlib
import math
import os
import re
import shutil
import tempfile
import urllib.parse
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from fastapi import APIRouter, UploadFile
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

from silt_jax.errors import ImageTooLargeError, SiltError
from silt_jax.images.reading import read_header
from silt_jax.labels.formats import is_mask_file

MAX_UPLOAD_PIXELS = 120_000_000

_UNSAFE_CHARACTERS = re.compile(r'[\x00-\x1f\x7f<>:"|?*]' if os.name == "nt" else r"[\x00-\x1f\x7f]")
_MAX_STEM_BYTES = 200  # File systems allow 255, and an output's name is longer than its input's.


def _sanitize_name(name: str) -> str:
    """Returns the last component of a client's file name, as a name that is neither hidden nor too long."""
    base_name = _UNSAFE_CHARACTERS.sub("_", PurePosixPath(name.replace("\\", "/")).name).lstrip(". ")
    path = PurePosixPath(base_name or "image")
    return path.stem.encode(errors="replace")[:_MAX_STEM_BYTES].decode(errors="ignore") + path.suffix[:8]


def store_upload(upload: UploadFile, directory: Path, *, allows_annotations: bool = False) -> Path:
    """Copies `upload` to a new subdirectory of `directory`, and checks an image's size from its header."""
    path = Path(tempfile.mkdtemp(dir=directory), _sanitize_name(upload.filename or ""))
    with path.open("wb") as file:
        shutil.copyfileobj(upload.file, file)
    is_image = not allows_annotations or is_mask_file(path)
    if is_image and math.prod(read_header(path).shape) > MAX_UPLOAD_PIXELS:
        limit = MAX_UPLOAD_PIXELS // 10**6
        raise ImageTooLargeError(f"{path}: is over the limit of {limit} megapixels. Use `silt remove` for it.")
    return path


@contextlib.contextmanager
def open_request_directory(parent: Path) -> Iterator[Path]:
    """Yields a temporary directory for `store_upload`. A `SiltError` in the block names uploads as the client did."""
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        try:
            yield Path(directory)
        except SiltError as error:
            raise type(error)(re.sub(rf"{re.escape(directory)}[/\\]\w+[/\\]?", "", str(error))) from None


def _replace_surrogates(name: str) -> str:
    return name.encode(errors="replace").decode()


def pack_files(paths: Sequence[Path], root: Path, archive_path: Path) -> Path:
    """Returns the only one of `paths`, or else `archive_path`, a new zip file with their names relative to `root`."""
    if len(paths) == 1:
        return paths[0]
    with zipfile.ZipFile(archive_path, "w") as archive:
        for path in paths:
            archive.write(path, _replace_surrogates(path.relative_to(root).as_posix()))
    return archive_path


def create_download_headers(name: str) -> dict[str, str]:
    """Percent-encodes `name` (RFC 6266), with an ASCII version for clients that do not decode it."""
    ascii_name, encoded_name = (
        re.sub(r"[^\w .-]", "_", name, flags=re.ASCII),
        urllib.parse.quote(name, errors="replace"),
    )
    return {"content-disposition": f"attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{encoded_name}"}


class Downloads:
    """The files that the page may download. A request names one by an ID, never by a path."""

    def __init__(self) -> None:
        self._paths: dict[str, Path] = {}
        self.router = APIRouter(include_in_schema=False)
        self.router.get("/api/downloads/{download_id}")(self._send_file)

    def register_file(self, path: Path) -> str:
        """Returns the file's URL, relative to the page."""
        self._paths[download_id := hashlib.sha256(os.fsencode(path)).hexdigest()[:32]] = path
        return f"api/downloads/{download_id}"

    def _send_file(self, download_id: str) -> FileResponse:
        if (path := self._paths.get(download_id)) is None:
            raise HTTPException(404, "This download is from an earlier server. Save it again.")
        return FileResponse(path, headers=create_download_headers(path.name))
