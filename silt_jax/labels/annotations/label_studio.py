"""Label Studio's JSON export, with brushes and polygons, and optionally its PNG export of the brushes."""

import collections
import functools
import io
import re
import urllib.parse
from pathlib import Path
from typing import Any

import numpy as np

from silt_jax import images
from silt_jax.errors import SiltError
from silt_jax.images import discovery
from silt_jax.images.mask_decoding import read_mask_values
from silt_jax.images.pairing import report_unused
from silt_jax.images.reading import read_header
from silt_jax.labels.annotations import patches
from silt_jax.labels.annotations.base import Annotation, Region, explain_errors, parse_annotation, parse_size, read_json

NAME = "Label Studio"
# A layer is the control tag's name and the labels, joined by hyphens, which either may contain.
BRUSH_FILE = re.compile(r"task-(?P<task>\d+)-annotation-(?P<annotation>\d+)-by-[^-]*-(?P<layer>.*)-\d+")
_UPLOAD_PREFIX = re.compile(r"^.*upload/(\d+/)?[0-9a-f]{8}-")
_IMPORTED_BOX_TAG = "label_rectangles"  # Under which the COCO importer puts each annotation's `bbox`.
_GEOMETRY_KEYS = {"rle", "points", "x", "vertices", "imageDataURL"}

Json = dict[str, Any]


def is_export(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and isinstance(content[0], dict) and "id" in content[0]


def _rasterize_brush(encoded: list[int], size: images.Shape, shape: images.Shape) -> patches.Patch:
    """Decodes the alpha channel of a row-major RGBA image from Label Studio's run-length code."""
    bits = io.StringIO("".join(f"{byte:08b}" for byte in bytes(map(int, encoded))))

    def read_integer(bit_count: int) -> int:
        if len(digits := bits.read(bit_count)) < bit_count:
            raise ValueError("the brush ends before its last pixel")
        return int(digits, 2)

    if (value_count := read_integer(32)) != 4 * size[0] * size[1]:
        raise ValueError("the brush has another size than its image")
    depth, length_widths = read_integer(5) + 1, [read_integer(4) + 1 for _ in range(4)]
    values, ends = [], [0]
    while ends[-1] < value_count:
        is_repeated, length = read_integer(1), read_integer(length_widths[read_integer(2)]) + 1
        for _ in range(1 if is_repeated else length):
            values.append(read_integer(depth))
            ends.append(min(ends[-1] + (length if is_repeated else 1), value_count))
    lengths = np.diff(np.array(ends) // 4)
    alpha = np.array(values)[lengths > 0]
    patch = patches.decode_runs(lengths[lengths > 0], alpha > alpha.max() // 2, size[::-1], shape[::-1])
    return patches.transpose_patch(patch)


def _rasterize_brush_file(path: Path, _: images.Shape, shape: images.Shape) -> patches.Patch:
    alpha = images.resize_to_match(read_mask_values(path).values.max(axis=-1), shape, path)
    return patches.crop_patch(alpha > alpha.max() // 2)


def _get_image_name(task: Json, results: list[Json]) -> str:
    """Returns the path in the task's data field that is named as the regions' target, or else in its first image."""
    paths = {}
    for key, value in task["data"].items():
        url = urllib.parse.urlsplit(value if isinstance(value, str) and discovery.EXTENSION.search(value) else "")
        path = urllib.parse.parse_qs(url.query).get("d", [urllib.parse.unquote(url.path)])[0]
        if discovery.is_image(Path(path)):
            paths[key] = _UPLOAD_PREFIX.sub("", path)
    if not paths:
        raise ValueError(f"task {task['id']} names no image")
    return next(paths[key] for key in (*(result.get("to_name") for result in results), *paths) if key in paths)


def _parse_results(results: list[Json], brush_files: dict[str, list[Path]]) -> Json:
    """`brush_files` has the PNG files of each layer, which replace that layer's brushes in `results`."""

    def get_labels(result: Json) -> list[str]:
        return (result["value"].get(result["type"]) or []) if result["type"].endswith("labels") else []

    # With a separate Labels tag, a region's labels are in a second result that has its id.
    labels_by_id = {result["id"]: get_labels(result) for result in results if "id" in result and get_labels(result)}
    results = [result for result in results if result["value"].keys() & _GEOMETRY_KEYS]
    if len({result["to_name"] for result in results if "to_name" in result}) > 1:
        raise ValueError("the task has regions on several images")
    regions, layer_labels = [], {}
    for result in results:
        value, tag, rasterize = result["value"], result.get("from_name", ""), None
        labels = get_labels(result) or labels_by_id.get(result.get("id")) or [f"unlabeled {tag}".strip()]
        if "rle" in value:
            layer = re.sub(r"[/\\]", "-", "-".join([tag, *(get_labels(result) or ["no_label"])]))
            layer_labels[layer] = labels
            if layer in brush_files:
                continue
            rasterize = functools.partial(_rasterize_brush, value["rle"])
        elif "points" in value:
            rasterize = functools.partial(patches.rasterize_polygons, [value["points"]], extent=(100, 100))
        regions += [Region(str(label), f"region {result.get('id')}", rasterize) for label in labels]
    sizes = [parse_size(result.get("original_height"), result.get("original_width")) for result in results]
    for layer, paths in brush_files.items():
        sizes.append(read_header(paths[0]).shape)
        for label in layer_labels.get(layer, [layer.partition("-")[2]]):
            regions += [Region(label, path.name, functools.partial(_rasterize_brush_file, path)) for path in paths]
    other_files = tuple(path for paths in brush_files.values() for path in paths)
    return {"size": next(filter(None, sizes), None), "regions": tuple(regions), "other_files": other_files}


def read_annotations(paths: list[Path], _: Path) -> list[Annotation]:
    """Reads each task's latest annotation, from one JSON file and any PNG files of brushes."""
    brush_files: dict[str, Any] = collections.defaultdict(lambda: collections.defaultdict(dict))
    for path in paths[1:]:
        task_id, annotation_id, layer = BRUSH_FILE.findall(path.stem)[0]
        brush_files[task_id][int(annotation_id)].setdefault(layer, []).append(path)
    tasks, annotations, skipped, boxes = read_json(path := paths[0]), [], [], []
    with explain_errors(path, f"{NAME}'s full JSON export"):
        for task in tasks:
            files = brush_files.pop(str(task["id"]), {})
            png_only_ids = files.keys() - {entry.get("id") for entry in task["annotations"]}
            entries: list[Json] = [{"id": key, "result": []} for key in png_only_ids]
            entries += [entry for entry in task["annotations"] if not entry.get("was_cancelled")]
            entries.sort(key=lambda entry: entry.get("id", 0))
            skipped += [f"annotation {entry.get('id')} of task {task['id']}" for entry in entries[:-1]]
            for latest in entries[-1:]:
                results = [result for result in latest["result"] or [] if "value" in result]  # Not relations.
                if any("points" in result["value"] for result in results):
                    boxes += [result for result in results if result.get("from_name") == _IMPORTED_BOX_TAG]
                    results = [result for result in results if result.get("from_name") != _IMPORTED_BOX_TAG]
                annotation = Annotation(path, NAME, _get_image_name(task, results))
                parse_fields = functools.partial(_parse_results, results, files.get(latest.get("id"), {}))
                annotations.append(parse_annotation(annotation, parse_fields))
    if brush_files:
        raise SiltError(f"{path}: has no task {next(iter(brush_files))}, which a PNG file names. Export both again.")
    report_unused(skipped, f"the task has a later annotation in {path}")
    report_unused((f"region {box.get('id')}" for box in boxes), "the COCO importer adds a bounding box to each polygon")
    return annotations
