"""Writing masks as LabelMe files."""

import base64
import json
import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.labels.annotations import labelme
from silt_jax.labels.annotations.base import read_json
from silt_jax.labels.annotations.patches import Patch
from silt_jax.labels.export.edits import Files, MaskReader, get_annotation, revise_entries, trace_polygons
from silt_jax.labels.items import Item

_VERSION = "5.4.0"  # The first with masks among its shapes.


def write_labelme(items: list[Item], read_mask: MaskReader, output_directory: Path, errors: ErrorCollector) -> Files:
    """Revises each item's LabelMe file, or starts one. What does not change is kept."""
    for item in items:
        with errors.catch_errors():
            annotation, name = get_annotation(item, labelme.NAME), f"{item.id}.json"
            content: Any = (
                read_json(annotation.path) if annotation else {"version": _VERSION, "flags": {}, "shapes": []}
            )
            shape, changes = revise_entries(item, annotation, read_mask(item), content["shapes"])
            content["imageHeight"], content["imageWidth"] = size = (annotation and annotation.size) or shape
            if not content.setdefault("imageData", None):
                content["imagePath"] = os.path.relpath(item.image.resolve(), (output_directory / name).parent.resolve())
            class_name, replacements, new_entries = (annotation and annotation.roles.shadow) or ("shadow",), {}, []
            for entry, patch in changes:
                fields = entry or {"label": class_name[0], "group_id": None, "description": "", "flags": {}}
                entries = [fields | geometry for geometry in _encode_geometry(patch, size, shape)]
                replacements[id(entry)] = entries
                new_entries += entries if entry is None else []
            kept = [each for entry in content["shapes"] for each in replacements.get(id(entry), [entry])]
            yield name, json.dumps(content | {"shapes": kept + new_entries}, indent=2).encode()


def _encode_geometry(patch: Patch, size: images.Shape, shape: images.Shape) -> list[dict[str, Any]]:
    """Returns a polygon, which is easier to edit, if one is exact, and otherwise a mask."""
    if size != shape or not patch.pixels.size:  # A mask shape would need a raster of the stated `size`.
        return [_build_polygon(points) for points in trace_polygons(patch, size, shape)]
    mask, origin = images.encode_mask(patch.pixels), (patch.left, patch.top)
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=origin)
    polygon = _build_polygon(contours[0][:, 0])
    if len(contours[0]) > 2 and np.array_equal(labelme.rasterize_shape(polygon, size, shape).pixels, patch.pixels):
        return [polygon]
    corners = [origin, (patch.left + mask.shape[1] - 1, patch.top + mask.shape[0] - 1)]
    return [
        {"shape_type": "mask", "points": corners, "mask": base64.b64encode(images.encode_image(mask // 255)).decode()}
    ]


def _build_polygon(points: np.ndarray) -> dict[str, Any]:
    return {"shape_type": "polygon", "points": points.astype(float).tolist(), "mask": None}
