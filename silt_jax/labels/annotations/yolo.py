"""YOLO's segmentation labels: one text file for each image, with a class and a polygon on each line."""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from silt_jax.errors import SiltError
from silt_jax.labels.annotations import patches
from silt_jax.labels.annotations.base import Annotation, Region, explain_errors, parse_annotation, read_bytes

NAME = "YOLO"
_OTHER_STEMS = re.compile(r"train|val|valid|test|trainval|labelmap|readme.*|license", re.IGNORECASE)
_MAX_OVERSHOOT = 0.1  # Of a coordinate beyond 0 to 1. Tools let a vertex lie slightly outside the image.


def is_label_file(path: Path) -> bool:
    """A data set's image lists and notes are text files too, but `test.txt` may also be the labels of `test.jpg`."""
    if path.suffix.lower() != ".txt" or path.name == "classes.txt":
        return False
    return not _OTHER_STEMS.fullmatch(path.stem) or bool(re.match(rb"\W*\d+\s+[\d.]+\s+[\d.]+\s", read_bytes(path)))


def _read_class_names(path: Path) -> dict[str, str]:
    """Returns the names by id that `path` declares, if any."""
    with explain_errors(path, "a list of classes"):
        data = read_bytes(path)
        if path.suffix in (".txt", ".names"):
            names = data.decode("utf-8-sig").strip().splitlines()
        elif path.stem in ("data", "dataset") or re.search(rb"\bnames\b", data):  # Other YAML may be a template.
            try:
                content = yaml.load(data, yaml.BaseLoader)  # Every scalar stays a string, even a class named "no".
            except yaml.YAMLError as error:
                raise ValueError(" ".join(str(error).split())) from None
            names = content.get("names", []) if isinstance(content, dict) else []
        else:
            return {}
        entries = enumerate(names) if isinstance(names, list) else names.items()
        return {str(int(key)): name.strip() for key, name in entries if name.strip()}


def _find_class_names(directory: Path) -> tuple[dict[str, str], tuple[Path, ...]]:
    """Returns the nearest declaration in `directory` or up to two levels above it, and the files that make it."""
    for parent in (directory, *directory.absolute().parents[:2]):
        paths = (path for pattern in ("classes.txt", "*.names", "*.y*ml") for path in sorted(parent.glob(pattern)))
        declared = {path: names for path in paths if path.name[0] != "." and (names := _read_class_names(path))}
        for path, names in declared.items():
            if any(other != names for other in declared.values()):
                raise SiltError(f"{' and '.join(map(str, declared))}: declare different classes. Keep one of them.")
            return names, (path,)
    return {}, ()


def _parse_file(path: Path, names: dict[str, str]) -> dict[str, Any]:
    regions = []
    for number, line in enumerate(read_bytes(path).decode("utf-8-sig").splitlines(), start=1):
        with explain_errors(f"{path}, line {number}", NAME):
            if not (values := np.array(line.split(), float)).size:
                continue
            class_id, points = str(int(values[0])), values[1 : len(values) - 1 + len(values) % 2]  # Not a confidence.
            if len(points) < 4 or values[0] % 1 or not (np.abs(points - 0.5) <= 0.5 + _MAX_OVERSHOOT).all():
                raise ValueError("it is not a class id followed by coordinates from 0 to 1")
            if names and class_id not in names:
                raise ValueError(f"class {class_id} is not among the {len(names)} declared classes")
        rasterize = functools.partial(patches.rasterize_polygons, [points], extent=(1, 1)) if len(points) > 4 else None
        regions.append(Region(names.get(class_id, class_id), f"line {number}", rasterize))
    return {"regions": tuple(regions)}


def read_annotations(paths: list[Path], directory: Path) -> list[Annotation]:
    names, name_files = _find_class_names(directory)
    classes = tuple((name, key) for key, name in names.items())
    return [
        parse_annotation(
            Annotation(path, NAME, classes=classes, is_upright=True, other_files=name_files),
            functools.partial(_parse_file, path, names),
        )
        for path in paths
    ]
