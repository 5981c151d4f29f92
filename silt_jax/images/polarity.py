"""Detecting a set of masks in which black is shadow. Training and removal share this check."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from silt_jax.errors import SiltError
from silt_jax.images.pixels import RgbImage, convert_to_gray
from silt_jax.images.validity import ValidityMask

T = TypeVar("T")

POLARITIES = ("auto", "white", "black")
_INVERTED_FRACTION = 0.8  # A set is inverted if at least this fraction of its masks mark the brighter region.
# Of 641 true masks from SRD, ISTD, SBU and UCF, one marks the brighter region, so a small sample decides.
_SAMPLE_SIZE = 10
_MAX_INSPECTED = 100  # Empty masks are inspected, but do not count toward the sample.


def is_brighter_region_marked(image: RgbImage, shadow: np.ndarray, valid: ValidityMask = None) -> bool | None:
    """Returns whether the valid pixels in `shadow` are brighter than the others, or None if either set is empty."""
    stride = max(1, min(shadow.shape) // 256)
    gray, inside = convert_to_gray(image[::stride, ::stride]), shadow[::stride, ::stride]
    if valid is not None:
        gray, inside = gray[valid[::stride, ::stride]], inside[valid[::stride, ::stride]]
    return bool(gray[inside].mean() > gray[~inside].mean()) if inside.any() and not inside.all() else None


def check_polarity(marks_brighter: Sequence[bool | None], source: object, option: str) -> None:
    """Raises `SiltError` if the masks in `source` look inverted. `option` is the setting for the polarity."""
    votes = [vote for vote in marks_brighter if vote is not None]
    if votes and np.mean(votes) >= _INVERTED_FRACTION:
        raise SiltError(
            f"{source}: the masks look inverted, as {sum(votes)} of {len(votes)} mark the brighter region. "
            f"If black is shadow, pass {option}=black; if white really is, {option}=white."
        )


def check_polarity_of_sample(
    items: Sequence[T], inspect_fn: Callable[[T], bool | None], source: object, option: str
) -> None:
    """Runs `check_polarity` on `inspect_fn` of evenly spaced `items`, stopping once the sample cannot be inverted."""
    step, votes = max(1, len(items) // _SAMPLE_SIZE), list[bool]()
    for index in sorted(range(len(items)), key=lambda index: index % step)[:_MAX_INSPECTED]:
        if (vote := inspect_fn(items[index])) is not None:
            votes.append(vote)
        if len(votes) == _SAMPLE_SIZE or _SAMPLE_SIZE - votes.count(False) < _INVERTED_FRACTION * _SAMPLE_SIZE:
            break
    check_polarity(votes, source, option)
