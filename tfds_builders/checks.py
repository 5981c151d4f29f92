"""Checks on the statistics of a whole set of masks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.images.polarity import check_polarity, is_brighter_region_marked
from silt_jax.images.validity import ValidityMask
from silt_jax.labels.items import Item


class MaskStatistics(NamedTuple):
    has_shadow: bool
    marks_brighter_region: bool | None


def compute_mask_statistics(image: images.RgbImage, shadow: np.ndarray, valid: ValidityMask = None) -> MaskStatistics:
    return MaskStatistics(bool(shadow.any()), is_brighter_region_marked(image, shadow, valid))


def check_mask_set(
    items: Sequence[Item],
    mask_statistics: Sequence[MaskStatistics],
    errors: ErrorCollector,
    *,
    field: str,
    polarity: str,
) -> None:
    """Adds an error if the masks are all empty, or look inverted while `data.<field>` does not state their polarity."""
    if not mask_statistics or items[0].mask is None:
        return
    directory = items[0].mask.path.parent
    if not any(statistics.has_shadow for statistics in mask_statistics):
        errors.add_error(
            f"{directory}: all {len(mask_statistics)} masks are empty. Export them with shadow as white on black."
        )
    elif polarity == "auto":
        with errors.catch_errors():
            inversion_flags = [statistics.marks_brighter_region for statistics in mask_statistics]
            check_polarity(inversion_flags, directory, f"--config.data.{field}")
