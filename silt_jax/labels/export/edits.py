"""The difference between a label and a new mask, and how it changes each of the label's regions."""

from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np

from silt_jax import images
from silt_jax.images.raster import invert_orientation
from silt_jax.labels.annotations.base import Annotation
from silt_jax.labels.annotations.patches import Patch, crop_patch
from silt_jax.labels.items import Item

Files = Iterator[tuple[str, bytes]]  # The relative path and the content of each.
MaskReader = Callable[[Item], np.ndarray]  # Returns an item's new mask, as booleans at its image's upright shape.


def compute_edit(item: Item, shadow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the added and the removed pixels, at the label's own resolution and orientation.

    The comparison is at the image's resolution, so that scaling alone changes nothing. Ignored pixels never change.
    """
    label, shadow = item.mask, shadow ^ item.inverted
    assert label is not None
    changed = shadow != images.is_shadow(label.read_mask(shadow.shape))
    if (ignored := label.read_ignored(shadow.shape)) is not None:
        changed &= ~ignored
    shape = invert_orientation(np.broadcast_to(False, label.get_shape(shadow.shape)), label.exif_orientation).shape
    before = images.is_shadow(label.read_mask(shape))
    changed, after = (
        images.is_shadow(images.resize_image(images.encode_mask(each), shape)) for each in (changed, shadow)
    )
    layers = changed & after & ~before, changed & before & ~after
    added, removed = (np.ascontiguousarray(invert_orientation(layer, label.exif_orientation)) for layer in layers)
    return added, removed


def get_annotation(item: Item, format_name: str) -> Annotation | None:
    return item.mask if isinstance(item.mask, Annotation) and item.mask.format_name == format_name else None


def revise_entries(
    item: Item, annotation: Annotation | None, shadow: np.ndarray, entries: list[dict[str, Any]]
) -> tuple[images.Shape, list[tuple[dict[str, Any] | None, Patch]]]:
    """Finds the regions that differ under the new mask `shadow`. Added shadow joins a region that it touches.

    Args:
        item: The image.
        annotation: Its label, or None if that is not in the output's format.
        shadow: The new mask.
        entries: The file's entry for each of `annotation.regions`.

    Returns:
        The raster's shape, and each changed entry with its new pixels, which may be none. A new region has no entry.
    """
    added, removed = compute_edit(item, shadow) if annotation else (shadow, shadow)
    count, components, boxes, _ = cv2.connectedComponentsWithStats(images.encode_mask(added))
    is_unassigned, changes = np.arange(count) > 0, list[tuple[dict[str, Any] | None, Patch]]()

    def get_component(index: int) -> Patch:
        left, top, width, height = boxes[index, :4].tolist()
        return Patch(components[top : top + height, left : left + width] == index, top, left)

    is_covered = np.zeros(count, bool)  # By a later layer, which would hide it if it joined this region.
    for entry, region in reversed(list(zip(entries, annotation.regions if annotation else (), strict=True))):
        assert annotation is not None
        if region.class_name in annotation.roles.shadow:
            before = annotation.rasterize_region(region, added.shape)
            kept = before._replace(pixels=before.pixels & ~removed[before.window])
            neighbors = _find_neighbors(kept, components)
            joined = neighbors[is_unassigned[neighbors] & ~is_covered[neighbors]]
            is_unassigned[joined] = False
            if len(joined) or not np.array_equal(kept.pixels, before.pixels):
                changes.append((entry, _merge_patches([kept, *map(get_component, joined)])))
        elif annotation.is_layered and region.rasterize:
            layer = annotation.rasterize_region(region, added.shape)
            is_covered[components[layer.window][layer.pixels]] = True
    return added.shape, changes + [(None, get_component(index)) for index in np.flatnonzero(is_unassigned).tolist()]


def _find_neighbors(patch: Patch, components: np.ndarray) -> np.ndarray:
    """Returns the indices of the `components` that overlap or touch `patch`."""
    top, left = max(patch.top - 1, 0), max(patch.left - 1, 0)
    dilated = cv2.dilate(np.pad(images.encode_mask(patch.pixels), 1), np.ones((3, 3))) > 0
    dilated = dilated[top - patch.top + 1 :, left - patch.left + 1 :]
    window = components[Patch(dilated, top, left).window]
    return np.unique(window[dilated[: window.shape[0], : window.shape[1]]])


def _merge_patches(patches: list[Patch]) -> Patch:
    top, left = (min(patch.window[axis].start for patch in patches) for axis in (0, 1))
    bottom, right = (max(patch.window[axis].stop for patch in patches) for axis in (0, 1))
    pixels = np.zeros((bottom - top, right - left), bool)
    for patch in patches:
        pixels[Patch(patch.pixels, patch.top - top, patch.left - left).window] |= patch.pixels
    return crop_patch(pixels, top, left)


def trace_polygons(patch: Patch, size: images.Shape, shape: images.Shape) -> list[np.ndarray]:
    """Returns one polygon for each connected component, along its pixels' edges, scaled from `shape` to `size`.

    A hole is joined to the outer contour by a cut of zero width, so that COCO's rasterization gives `patch` exactly.
    """
    if not patch.pixels.size:
        return []
    # At twice the resolution, a contour's pixel centers round to the corners of the original pixels.
    upsampled = images.encode_mask(patch.pixels).repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(upsampled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings: dict[int, list[np.ndarray]] = {}  # By the outer contour's index: it, and then its holes.
    for index, parent in sorted(enumerate(hierarchy[0, :, 3].tolist()), key=lambda pair: pair[1]):
        corners = (contours[index][:, 0] + 1) // 2 + (patch.left, patch.top)
        rings.setdefault(index if parent < 0 else parent, []).append(
            corners[(corners != np.roll(corners, 1, 0)).any(1)]
        )
    return [_join_holes(*each) * np.divide(size[::-1], shape[::-1]) for each in rings.values()]


def _join_holes(outer: np.ndarray, *holes: np.ndarray) -> np.ndarray:
    if not holes:
        return outer
    from scipy.spatial import KDTree  # Its import takes as long as a small export.

    _, nearest = KDTree(outer).query([hole[0] for hole in holes])
    parts, start = [], 0
    for index in np.argsort(nearest):
        parts += [outer[start : nearest[index] + 1], holes[index], holes[index][:1]]
        start = nearest[index]
    return np.concatenate([*parts, outer[start:]])
