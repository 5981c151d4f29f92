"""The orientation of masks. Some tools show an image with its EXIF orientation applied, and others as stored."""

import dataclasses
from pathlib import Path

import numpy as np

from silt_jax import images
from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.host.progress import log_notice
from silt_jax.host.threads import map_in_threads
from silt_jax.images import contours
from silt_jax.images.raster import apply_orientation
from silt_jax.images.reading import read_header
from silt_jax.labels.label import Label, MaskOptions

_MIN_CONTRAST_RATIO = 2  # An orientation fits if its contour has this many times the other's edge contrast,
_MIN_CONTRAST = 0.1  # and at least this much.


def orient_labels(pairs: list[tuple[Path | None, Label]], options: MaskOptions, errors: ErrorCollector) -> list[Label]:
    """Returns each label, oriented to fit its image. One that fits both orientations follows the rest of its set."""

    def detect_pair(pair: tuple[Path | None, Label]) -> tuple[int, str | None]:
        try:
            return _detect_orientation(*pair, options.orientation)
        except SiltError:  # It is reported when the file is read.
            return 1, None

    results = list(map_in_threads(detect_pair, pairs))
    detected = {result for _, result in results if result in ("upright", "stored")}
    labels = []
    for (image_path, label), (exif_orientation, result) in zip(pairs, results, strict=True):
        if result == "ambiguous" and len(detected) != 1:
            errors.add_error(
                f"{label}: may have been drawn on {image_path} as a viewer shows it, or as it is stored (EXIF "
                f"orientation {exif_orientation}). Pass {options.format_option('mask_orientation')}=upright or =stored."
            )
        is_stored = result == "stored" or (result == "ambiguous" and detected == {"stored"})
        labels.append(dataclasses.replace(label, exif_orientation=exif_orientation) if is_stored else label)
    if count := sum(label.exif_orientation != 1 for label in labels):
        log_notice(f"Rotating {count} masks that were drawn on their images as stored.")
    return labels


def _detect_orientation(image_path: Path | None, label: Label, requested: str) -> tuple[int, str | None]:
    """Returns the image's EXIF orientation, and "upright", "stored", "ambiguous", or None if both are equivalent."""
    if image_path is None or not 2 <= (header := read_header(image_path)).orientation <= 8:
        return 1, None
    exif_orientation, label_shape = header.orientation, label.get_unoriented_shape()
    if label_shape is None:
        return exif_orientation, None
    if exif_orientation > 4 and header.shape[0] != header.shape[1]:
        is_stored = (label_shape[0] > label_shape[1]) == (header.shape[0] > header.shape[1])
        return exif_orientation, "stored" if is_stored else "upright"
    if requested:
        return exif_orientation, requested
    shape = images.limit_longest_side(header.shape, 256)
    gray = images.resize_image(images.convert_to_gray(images.read_photo(image_path)), shape)
    shadow = images.is_shadow(images.resize_image(label.read_mask(), shape))
    masks = {"upright": shadow, "stored": np.ascontiguousarray(apply_orientation(shadow, exif_orientation))}
    if np.count_nonzero(masks["upright"] != masks["stored"]) <= 0.02 * np.count_nonzero(shadow):
        return exif_orientation, None
    (worst, _), (best, name) = sorted(
        (abs(contours.measure_edge_fit(gray, mask).contrast or 0), key) for key, mask in masks.items()
    )
    return exif_orientation, name if best > max(_MIN_CONTRAST_RATIO * worst, _MIN_CONTRAST) else "ambiguous"
