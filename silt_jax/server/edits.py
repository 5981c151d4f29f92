"""The edits that the page sends, and their effect on a mask. Coordinates are in pixels of the full-size image."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import cv2
import numpy as np
import pydantic
from pydantic import Field

from silt_jax import images
from silt_jax.images import snapping

_Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
_Point = tuple[_Coordinate, _Coordinate]

_LABEL_MAP_SIZE = 1024  # Connected components are labeled at up to this many pixels a side.
_CLICK_RADIUS = 0.01  # As a fraction of the image's longer side.
_MAX_CACHED_STROKES = 128


class BrushStroke(pydantic.BaseModel, frozen=True):
    type: Literal["add", "erase"]
    points: tuple[_Point, ...] = Field(min_length=1, max_length=20_000)
    radius: float = Field(gt=0, le=10_000)
    snaps: bool = False


class Click(pydantic.BaseModel, frozen=True):
    """Keeps the shadow at `point` in the image, or removes it."""

    type: Literal["keep", "remove"]
    point: _Point


class Threshold(pydantic.BaseModel, frozen=True):
    type: Literal["threshold"]
    value: float = Field(gt=0, lt=1)


class Strength(pydantic.BaseModel, frozen=True):
    type: Literal["strength"]
    value: float = Field(ge=0, le=1)


MaskEdit = BrushStroke | Click
Edit = Annotated[MaskEdit | Threshold | Strength, Field(discriminator="type")]


class History(pydantic.BaseModel):
    """An image's edits. Those from `position` on were undone."""

    edits: list[Edit] = []
    position: pydantic.NonNegativeInt = 0
    revision: int = 0  # It increases with each change, so that a delayed request does not replace a later one.


class Settings(NamedTuple):
    """What a sequence of edits amounts to. The mask edits apply to the detected mask at the last threshold."""

    threshold: float | None
    strength: float
    mask_edits: tuple[MaskEdit, ...]


def reduce_edits(edits: Sequence[Edit]) -> Settings:
    values = {edit.type: edit.value for edit in edits if isinstance(edit, Threshold | Strength)}
    mask_edits = tuple(edit for edit in edits if isinstance(edit, BrushStroke | Click))
    return Settings(values.get("threshold"), values.get("strength", 1), mask_edits)


class MaskLayers(NamedTuple):
    selected: images.Mask  # The shadows to remove.
    kept: images.Mask  # The soft values of the shadows that a click excluded, for another click to restore.


class MaskEditor:
    """Applies edits to the masks of the image `gray`."""

    def __init__(self, gray: np.ndarray) -> None:
        self._shape = gray.shape
        self._snap_stroke = functools.lru_cache(_MAX_CACHED_STROKES)(functools.partial(snapping.snap_stroke, gray))

    def apply_edits(self, layers: MaskLayers, edits: Sequence[MaskEdit]) -> MaskLayers:
        """Returns an edited copy of `layers`."""
        layers = MaskLayers(layers.selected.copy(), layers.kept.copy())
        for edit in edits:
            if isinstance(edit, BrushStroke):
                stroke = snapping.Stroke(edit.points, edit.radius)
                selection = (edit.snaps and self._snap_stroke(stroke)) or snapping.select_stroke(stroke, self._shape)
                _paint_selection(layers, selection, 255 if edit.type == "add" else 0)
            elif edit.type == "keep":
                _move_component(layers.selected, layers.kept, edit.point)
            elif not _move_component(layers.kept, layers.selected, edit.point):
                self._add_undetected_shadow(layers, edit.point)
        return layers

    def _add_undetected_shadow(self, layers: MaskLayers, point: tuple[float, float]) -> None:
        if selection := self._snap_stroke(snapping.Stroke((point,), _CLICK_RADIUS * max(self._shape))):
            _paint_selection(layers, selection, 255)


def _paint_selection(layers: MaskLayers, selection: snapping.Selection, value: int) -> None:
    pixels = selection.upsample_pixels()
    np.copyto(layers.selected[selection.region], value, where=pixels)
    np.copyto(layers.kept[selection.region], 0, where=pixels)


def _move_component(source: images.Mask, target: images.Mask, point: tuple[float, float]) -> bool:
    """Moves the shadow at `point` from `source` to `target`, and returns whether there is one.

    A shadow is a connected component above mid-gray, as the overlay shows it, with the fainter pixels nearest to it.
    """
    factor = math.ceil(max(source.shape) / _LABEL_MAP_SIZE)
    shape = tuple(math.ceil(side / factor) for side in source.shape)
    cores = images.resize_image(cv2.threshold(source, images.MID_GRAY, 255, cv2.THRESH_BINARY)[1], shape)
    distances, labels = cv2.distanceTransformWithLabels(images.encode_mask(cores == 0), cv2.DIST_L2, 3)
    pixel = tuple(np.clip(np.array(point[::-1]) * shape // source.shape, 0, np.subtract(shape, 1)).astype(int))
    if not cores.any() or distances[pixel] > _CLICK_RADIUS * max(shape):
        return False
    cell = cv2.resize(images.encode_mask(labels == labels[pixel]), source.shape[::-1], interpolation=cv2.INTER_NEAREST)
    moved = cv2.bitwise_and(source, cell)
    np.maximum(target, moved, out=target)
    source -= moved
    return True
