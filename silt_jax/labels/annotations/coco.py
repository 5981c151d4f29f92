"""COCO's JSON: polygons and run-length masks."""

import collections
import functools
from pathlib import Path
from typing import Any

from silt_jax import images
from silt_jax.images.pairing import report_unused
from silt_jax.labels.annotations import patches
from silt_jax.labels.annotations.base import Annotation, Region, explain_errors, parse_annotation, parse_size, read_json

NAME = "COCO"


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and {"images", "annotations"} <= content.keys()


def normalize_id(value: object) -> str:
    """Converters write the same id as 1, 1.0 or "1"."""
    return str(value).removesuffix(".0")


def group_by_image(content: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    entries = collections.defaultdict(list)
    for entry in content["annotations"]:
        entries[normalize_id(entry["image_id"])].append(entry)
    return entries


def rasterize_segmentation(segmentation: Any, size: images.Shape, shape: images.Shape) -> patches.Patch:
    if isinstance(segmentation, list):
        return patches.rasterize_polygons(segmentation, size, shape)
    if tuple(segmentation["size"]) != size:
        raise ValueError(f"its size is {segmentation['size']}, but its image's is {list(size)}")
    return patches.decode_counts(segmentation["counts"], size, shape)


def parse_categories(content: dict[str, Any]) -> dict[str, str]:
    """Returns the names by id. Roboflow also lists the supercategory, which no annotation has and is not a class."""
    categories = content.get("categories") or []
    used_ids = {normalize_id(entry.get("category_id")) for entry in content["annotations"]}
    parents = {each.get("supercategory") for each in categories if each.get("supercategory") != each["name"]}
    names = {normalize_id(category["id"]): str(category["name"]) for category in categories}
    if len(names) < len({(normalize_id(category["id"]), category["name"]) for category in categories}):
        raise ValueError("two categories have the same id")
    return {key: name for key, name in names.items() if key in used_ids or name not in parents}


def _parse_image(image: dict[str, Any], entries: list[dict[str, Any]], names: dict[str, str]) -> dict[str, Any]:
    regions = []
    for entry in entries:
        category_id, segmentation = normalize_id(entry["category_id"]), entry.get("segmentation")
        if names and category_id not in names:
            raise ValueError(f"annotation {entry.get('id')} has category {category_id}, which is not declared")
        rasterize = (
            functools.partial(rasterize_segmentation, segmentation) if segmentation and any(segmentation) else None
        )
        regions.append(Region(names.get(category_id, category_id), f"annotation {entry.get('id')}", rasterize))
    return {"size": parse_size(image.get("height"), image.get("width")), "regions": tuple(regions)}


def read_annotations(paths: list[Path], _: Path) -> list[Annotation]:
    """Reads one file. An image's regions are in the order of its entries in `annotations`."""
    content = read_json(path := paths[0])
    with explain_errors(path, NAME):
        names, entries = parse_categories(content), group_by_image(content)
        images_by_id = {normalize_id(image["id"]): image for image in content["images"]}
        if len(images_by_id) < len(content["images"]):
            raise ValueError("two images have the same id")
        orphans = (
            f"annotation {each.get('id')}" for key in entries if key not in images_by_id for each in entries[key]
        )
        report_unused(orphans, f"{path} has no image with that image_id")
        classes = tuple((name, key) for key, name in names.items())
        return [
            parse_annotation(
                Annotation(path, NAME, str(image["file_name"]), classes=classes),
                functools.partial(_parse_image, image, entries[key], names),
            )
            for key, image in images_by_id.items()
        ]
