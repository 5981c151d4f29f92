"""LabelMe's JSON, one file for each image. As in LabelMe's `shapes_to_label`, each shape overwrites earlier ones."""

import base64
import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from silt_jax import images
from silt_jax.images.mask_decoding import read_mask_values
from silt_jax.labels.annotations.base import Annotation, Region, parse_annotation, parse_size, read_json
from silt_jax.labels.annotations.patches import Patch, crop_patch

NAME = "LabelMe"
_LINE_WIDTH, _POINT_RADIUS = 10, 5  # LabelMe's.
_MAX_COORDINATE = 2**20  # Pillow's time grows with a circle's radius.
_SHAPE_TYPES = ("polygon", "oriented_rectangle", "rectangle", "circle", "point", "line", "linestrip", "mask")


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content


def rasterize_shape(entry: dict[str, Any], size: images.Shape, shape: images.Shape) -> Patch:
    scale, shape_type = max(shape) / max(size), entry.get("shape_type") or "polygon"
    points = np.array([(x, y) for x, y in entry["points"]], float) * scale
    if not (np.abs(points) < _MAX_COORDINATE).all():
        raise ValueError("a coordinate is not a number, or far outside the image")
    if len(points) < (1 if shape_type in ("point", "mask") else 2):
        return Patch()
    radius = math.dist(*points) if shape_type == "circle" else _POINT_RADIUS * scale
    # Only the rows that it spans are drawn. A horizontal offset would change Pillow's rounding.
    top = int(np.clip(points[:, 1].min() - radius - _LINE_WIDTH, 0, shape[0]))
    bottom = int(np.clip(points[:, 1].max() + radius + _LINE_WIDTH, top, shape[0]))
    strip = Image.new("L", (shape[1], bottom - top))
    draw, vertices = ImageDraw.Draw(strip), [(x, y - top) for x, y in points.tolist()]
    (x, y), corners = vertices[0], [*np.min(vertices, axis=0), *np.max(vertices, axis=0)]
    match shape_type:
        case "rectangle":
            draw.rectangle(corners, 1, 1)
        case "circle" | "point":
            draw.ellipse([x - radius, y - radius, x + radius, y + radius], 1, 1)
        case "line" | "linestrip":
            draw.line(vertices, 1, math.ceil(_LINE_WIDTH * scale))
        case "mask":
            values = read_mask_values("A mask shape", base64.b64decode(entry["mask"])).values[..., 0]
            scaled_shape = images.limit_longest_side(values.shape, round(max(values.shape) * scale))
            pixels = images.is_shadow(images.resize_image(images.encode_mask(values > 0), scaled_shape))
            strip.paste(Image.fromarray(pixels), (int(x), int(y)))
        case _:
            draw.polygon(vertices, 1, 1)
    return crop_patch(np.asarray(strip) > 0, top)


def _parse_file(path: Path) -> dict[str, Any]:
    content, regions = read_json(path), []
    for number, entry in enumerate(content["shapes"], start=1):
        is_supported = (entry.get("shape_type") or "polygon") in _SHAPE_TYPES
        rasterize = functools.partial(rasterize_shape, entry) if is_supported else None
        regions.append(Region(str(entry["label"]), f"shape {number}", rasterize))
    return {"size": parse_size(content.get("imageHeight"), content.get("imageWidth")), "regions": tuple(regions)}


def read_annotations(paths: list[Path], _: Path) -> list[Annotation]:
    """A file's regions are in the order of its `shapes`."""
    return [
        parse_annotation(Annotation(path, NAME, is_upright=True, is_layered=True), functools.partial(_parse_file, path))
        for path in paths
    ]
