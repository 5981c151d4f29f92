"""Finding image files. An image's identity is its relative path without the extension."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.images import pairing
from silt_jax.images.pairing import MASK_SUFFIXES, TARGET_SUFFIXES

# Camera raw formats are listed so that they are reported as unsupported, not skipped.
EXTENSION = re.compile(
    r"\.(jpe?g|jpe|jfif|png|tiff?|webp|hei[cf]|hif|avif|bmp|gif|p[bgp]m|jp2|jxl|psd|exr|dng|cr[23]|nef|arw|raf|orf|rw2)",
    re.IGNORECASE,
)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image(path: Path) -> bool:
    return bool(EXTENSION.fullmatch(path.suffix))


def is_within(path: Path, directory: Path) -> bool:
    return path.resolve().is_relative_to(directory.resolve())


def normalize_identity(name: str) -> str:
    """Composes accents, which macOS stores decomposed."""
    return unicodedata.normalize("NFC", name)


def index_by_identity(paths: Iterable[Path], root: Path, errors: ErrorCollector) -> dict[str, Path]:
    index: dict[str, Path] = {}
    for path in paths:
        _add_unique(index, normalize_identity(path.relative_to(root).with_suffix("").as_posix()), path, errors)
    return dict(sorted(index.items()))


def _add_unique(index: dict[str, Path], identity: str, path: Path, errors: ErrorCollector) -> None:
    if index.setdefault(identity, path) != path:
        errors.add_error(f"{path}: has the same name as {index[identity]}, extension aside. Rename or remove one.")


def find_files(directory: Path, errors: ErrorCollector) -> list[Path]:
    """Returns the files in and below `directory`, except hidden ones."""
    if not directory.is_dir():
        raise SiltError(f"{directory}: no such file or directory. Check the path.")
    paths, visited_roots = [], {directory.resolve()}

    def should_visit(path: Path) -> bool:
        """A symbolic link is followed, unless its target contains or lies within a visited root."""
        if not path.is_symlink():
            return True
        if any(is_within(path, root) or is_within(root, path) for root in visited_roots):
            return False
        visited_roots.add(path.resolve())
        return True

    for parent, children, names in os.walk(
        directory, followlinks=True, onerror=lambda error: errors.add_error(str(error))
    ):
        children[:] = [name for name in sorted(children) if not is_hidden(name) and should_visit(Path(parent, name))]
        paths += [Path(parent, name) for name in sorted(names) if not is_hidden(name)]
    return paths


def find_images(source: Path, errors: ErrorCollector) -> dict[str, Path]:
    """Returns the images in and below the directory `source`, or the file `source`, by identity."""
    if source.is_file():
        return index_by_identity([source], source.parent, errors)
    if not (image_paths := index_by_identity(filter(is_image, find_files(source, errors)), source, errors)):
        raise SiltError(f"{source}: holds no images. Check the path.")
    return image_paths


def find_input_images(sources: Sequence[Path], errors: ErrorCollector) -> dict[str, Path]:
    """Returns the images in several files and directories, by identity."""
    image_paths: dict[str, Path] = {}
    for source in sources:
        with errors.catch_errors():
            for identity, path in find_images(source, errors).items():
                _add_unique(image_paths, identity, path, errors)
    if not image_paths:
        errors.raise_errors()
    return image_paths


def exclude_files(paths: Iterable[Path], excluded: Iterable[Path]) -> list[Path]:
    """Returns the `paths` that are not in `excluded`, however their directories are spelled."""
    resolve = functools.cache(Path.resolve)
    locations = {(resolve(path.parent), path.name) for path in excluded}
    return [path for path in paths if (resolve(path.parent), path.name) not in locations]


def exclude_masks(image_paths: dict[str, Path], masks: Path) -> dict[str, Path]:
    """Excludes the masks, which may be in a subdirectory of the images, or beside them as `X_mask.png`."""
    directory = masks.resolve()
    excluded = {name for name, path in image_paths.items() if path.parent.resolve().is_relative_to(directory)}
    if len(excluded) == len(image_paths):
        excluded = {name for name in image_paths if name.endswith(MASK_SUFFIXES)}
    return {name: path for name, path in image_paths.items() if name not in excluded}


def find_paired_images(
    image_paths: Mapping[str, Path],
    source: Path,
    errors: ErrorCollector,
    *,
    kind: str,
    suffixes: Sequence[str] = TARGET_SUFFIXES,
) -> dict[str, Path]:
    """Returns the other image in `source` that has each image's identity. `kind` names it in errors."""
    candidates = find_images(source, errors)
    other_paths = set(exclude_files(candidates.values(), image_paths.values()))
    candidates = {name: path for name, path in candidates.items() if path in other_paths}
    return pairing.pair_files(image_paths, candidates, errors, source=source, kind=kind, suffixes=suffixes)


def find_companion_files(
    image_paths: Mapping[str, Path], source: Path | None, errors: ErrorCollector, *, kind: str, suffixes: Sequence[str]
) -> Mapping[str, Any]:
    """`find_paired_images`, except that a single file or None applies to every image."""
    if source is None or source.is_file():
        return dict.fromkeys(image_paths, source)
    return find_paired_images(image_paths, source, errors, kind=kind, suffixes=suffixes)
