"""Replacing invalid pixels with valid ones, so that no filter or network reads their stored values."""

import itertools

import cv2
import numpy as np
from jaxtyping import Bool

ValidityMask = Bool[np.ndarray, "h w"] | None  # True where a pixel has data. None if every pixel has.

_MAX_SEARCH_PIXELS = 2**20  # The exact search takes 20 bytes a pixel, so a larger image is searched at a lower scale.


def fill_invalid(array: np.ndarray, valid: ValidityMask) -> np.ndarray:
    """Returns `array` with each invalid pixel copied from the nearest valid one, or 0 if there is none.

    The source of a pixel depends only on `valid`, so an image and its shadow mask stay aligned. A constant fill would
    add an edge and a flat region, which look like a shadow or like a lit surface.
    """
    if valid is None:
        return array
    if not valid.any():
        return np.zeros_like(array)
    if valid.size <= _MAX_SEARCH_PIXELS:
        _, labels = cv2.distanceTransformWithLabels(
            (~valid).astype(np.uint8, order="C"), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        return array[valid][labels.astype(np.intp) - 1]  # OpenCV labels the valid pixels from 1, in row-major order.

    # Each 2x2 block is represented by one of its valid pixels.
    low_res, low_res_valid = array[::2, ::2].copy(), valid[::2, ::2].copy()
    phases = [np.s_[row::2, column::2] for row, column in itertools.product((0, 1), repeat=2)]
    for phase in phases[1:]:
        extent = tuple(map(slice, valid[phase].shape))
        added = valid[phase] & ~low_res_valid[extent]
        low_res[extent][added] = array[phase][added]
        low_res_valid[extent] |= added
    low_res, filled = fill_invalid(low_res, low_res_valid), array.copy()
    for phase in phases:
        invalid = ~valid[phase] if array.ndim == 2 else ~valid[phase][..., None]
        np.copyto(filled[phase], low_res[tuple(map(slice, valid[phase].shape))], where=invalid)
    return filled


def clear_invalid(array: np.ndarray, valid: ValidityMask) -> np.ndarray:
    """Returns the finite `array` with 0 at each invalid pixel."""
    return array if valid is None else array * (valid if array.ndim == 2 else valid[..., None])


def add_invalid(ignored: np.ndarray | None, valid: ValidityMask) -> np.ndarray | None:
    """Returns the union of the `ignored` pixels and the invalid ones, or None if there are neither."""
    if valid is None:
        return ignored
    return ~valid if ignored is None else ignored | ~valid
