"""Writing masks as one COCO file."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.labels.annotations import coco
from silt_jax.labels.annotations.base import explain_errors, limit_shape, parse_size, read_json
from silt_jax.labels.annotations.patches import Patch
from silt_jax.labels.export.edits import Files, MaskReader, get_annotation, revise_entries, trace_polygons
from silt_jax.labels.items import Item

Json = dict[str, Any]


def write_coco(
    items: list[Item], read_mask: MaskReader, _: Path, errors: ErrorCollector, *, polygons_only: bool = False
) -> Files:
    """Revises the items' COCO file, or starts one. What does not change is kept, except RLE with `polygons_only`."""
    source = next(filter(None, (get_annotation(item, coco.NAME) for item in items)), None)
    content: Json = read_json(source.path) if source else {"info": {}, "licenses": [], "images": [], "annotations": []}
    category_id = _get_category_id(content, (source and source.roles.shadow) or ("shadow",))
    image_ids, annotation_ids = _generate_ids(content["images"]), _generate_ids(content["annotations"])
    entries_by_image, deleted = coco.group_by_image(content), set()
    images_by_name = {str(image["file_name"]): image for image in content["images"]}
    for item in items:
        with errors.catch_errors():
            annotation, shadow = get_annotation(item, coco.NAME), read_mask(item)
            if annotation:
                image = images_by_name[annotation.image_name]
            else:
                content["images"].append(image := {"id": next(image_ids), "file_name": item.id + item.image.suffix})
            entries = entries_by_image[coco.normalize_id(image["id"])] if annotation else []
            shape, changes = revise_entries(item, annotation, shadow, entries)
            image["height"], image["width"] = size = (annotation and annotation.size) or shape
            for entry, patch in changes:
                if entry is None:
                    entry = {"id": next(annotation_ids), "image_id": image["id"], "category_id": category_id}
                    entry["iscrowd"] = 0
                    content["annotations"].append(entry)
                if patch.pixels.size:
                    entry |= _encode_geometry(patch, size, shape, as_polygons=polygons_only or size != shape)
                else:
                    deleted.add(id(entry))
    content["annotations"] = [entry for entry in content["annotations"] if id(entry) not in deleted]
    for entry in content["annotations"] if source and polygons_only else ():
        with (
            errors.catch_errors(),
            explain_errors(f"{source and source.path}, annotation {entry.get('id')}", coco.NAME),
        ):
            if isinstance(rle := entry.get("segmentation"), dict) and (rle_size := parse_size(*rle["size"])):
                patch = coco.rasterize_segmentation(rle, rle_size, shape := limit_shape(rle_size))
                entry |= _encode_geometry(patch, rle_size, shape, as_polygons=True)
    yield source.path.name if source else "annotations.json", json.dumps(content).encode()


def _generate_ids(entries: list[Json]) -> Iterator[int]:
    ids = (coco.normalize_id(entry.get("id")) for entry in entries)
    return itertools.count(1 + max((int(each) for each in ids if each.isdecimal()), default=0))


def _get_category_id(content: Json, shadow_names: tuple[str, ...]) -> Any:
    """Returns the id for new annotations, and declares the category if `content` lacks it."""
    if not content.get("categories"):  # Its classes are known only by id.
        used_ids = dict.fromkeys(entry["category_id"] for entry in content["annotations"])
        content["categories"] = [{"id": each, "name": coco.normalize_id(each)} for each in used_ids]
    categories = content["categories"]
    if ids := [key for key, name in coco.parse_categories(content).items() if name in shadow_names]:
        return next(category["id"] for category in categories if coco.normalize_id(category["id"]) == ids[0])
    categories.append({"id": next(_generate_ids(categories)), "name": shadow_names[0], "supercategory": ""})
    return categories[-1]["id"]


def _encode_geometry(patch: Patch, size: images.Shape, shape: images.Shape, *, as_polygons: bool) -> Json:
    """Returns the fields for `patch`, which is on a raster of `shape`. RLE needs that to be the image's `size`."""
    scale = np.divide(size[::-1], shape[::-1])
    box = np.array([[patch.left, patch.top], patch.pixels.shape[::-1]]) * scale
    fields = {"area": round(np.count_nonzero(patch.pixels) * scale.prod()), "bbox": box.ravel().tolist()}
    if as_polygons:
        polygons = [points.ravel().tolist() for points in trace_polygons(patch, size, shape)]
        return fields | {"segmentation": polygons, "iscrowd": 0}  # A crowd must be RLE.
    columns, rows = np.nonzero(np.diff(patch.pixels.T, prepend=False, append=False))
    boundaries, counts = np.unique((columns + patch.left) * size[0] + rows + patch.top, return_counts=True)
    # A run that continues into the next column has no boundary there.
    lengths = np.diff(boundaries[counts == 1], prepend=0, append=size[0] * size[1])
    rle = coco_mask.frPyObjects({"size": size, "counts": np.trim_zeros(lengths, "b").tolist()}, *size)
    return fields | {"segmentation": {"size": list(size), "counts": rle["counts"].decode()}}
