"""Lists of images and masks, as the SILT authors write them."""

import json
import os
import re
from pathlib import Path

from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.images.discovery import EXTENSION, index_by_identity
from silt_jax.labels.items import Item
from silt_jax.labels.masks import MaskFile

MAX_LIST_BYTES = 256 * 2**20
_MAX_LINE_LENGTH = 2**16  # Two paths of PATH_MAX, even if every character is escaped.
# Paths may contain spaces, so the image's can end wherever an extension does.
_SEPARATOR = re.compile(rf'(?P<extension>{EXTENSION.pattern})"?\s+"?', re.IGNORECASE)


def format_list_line(image_path: str, mask_path: str) -> str:
    """Returns a line that `read_list` reads as these paths: plain if that is unambiguous, or else a JSON array."""
    line = f"{image_path} {mask_path}"
    is_plain = line.isprintable() and parse_list_line(line) == [(image_path, mask_path)]
    return (line if is_plain else json.dumps([image_path, mask_path])) + "\n"


def parse_list_line(line: str) -> list[tuple[str, str]]:
    """Returns every way to read `line` as an image path and a mask path."""
    if len(line := line.strip()) > _MAX_LINE_LENGTH:
        return []
    if line.startswith('["'):
        try:
            image_path, mask_path = json.loads(line)
        except (RecursionError, ValueError):
            return []
        return [(image_path, str(mask_path))]
    line = line.strip('"').replace("\\", "/")
    return [(line[: match.end("extension")], line[match.end() :]) for match in _SEPARATOR.finditer(line)]


def read_list(path: Path, errors: ErrorCollector) -> list[Item]:
    """Reads one `<image path> <mask path>` from each line, relative to the list.

    Identities are relative to the deepest directory that contains every image.
    """
    if not path.is_file():
        raise SiltError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > MAX_LIST_BYTES:
        raise SiltError(f"{path}: is over {MAX_LIST_BYTES >> 20} MiB, too large for a list of files. Check the path.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise SiltError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None

    mask_paths: dict[Path, Path] = {}
    root = path.parent.resolve()
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        if not (pairs := [[Path(os.path.normpath(root / each)) for each in pair] for pair in parse_list_line(line)]):
            errors.add_error(
                f"{path}, line {number}: {line[:200]!r} is not '<image path> <mask path>'. Correct the line."
            )
            continue
        image_path, mask_path = next((pair for pair in pairs if all(map(os.path.isfile, pair))), pairs[0])
        if missing := [file for file in (image_path, mask_path) if not os.path.isfile(file)]:  # noqa: PTH113
            errors.add_error(f"{path}, line {number}: {missing[0]} does not exist. Paths are relative to the list.")
        elif mask_paths.setdefault(image_path, mask_path) != mask_path:
            errors.add_error(f"{path}, line {number}: gives {image_path} a second mask. Keep one line for it.")
    if not mask_paths:
        errors.add_error(f"{path}: lists no images. Write one '<image path> <mask path>' on each line.")
        return []
    image_root = Path(os.path.commonpath([image_path.parent for image_path in mask_paths]))
    image_paths = index_by_identity(mask_paths, image_root, errors)
    return [Item(identity, file, MaskFile(mask_paths[file])) for identity, file in image_paths.items()]
