"""The balanced error rate (BER), from pixel counts pooled over a set."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

# For each protocol, the level above which a ground-truth pixel is shadow.
TRUTH_THRESHOLDS = {"default": 127, "silt": 0}


class Counts(NamedTuple):
    """The confusion matrix, with shadow as positive. Python integers cannot overflow on a large set."""

    tp: int = 0
    fn: int = 0
    tn: int = 0
    fp: int = 0


def count_pixels(
    predicted: Bool[np.ndarray, "h w"],
    truth: UInt8[np.ndarray, "h w"],
    ignored: np.ndarray | None = None,
    *,
    protocol: str = "default",
) -> Counts:
    """Returns the confusion matrix of the pixels that are not `ignored`."""
    if ignored is not None:
        predicted, truth = predicted[~ignored], truth[~ignored]
    shadow = truth > TRUTH_THRESHOLDS[protocol]
    tp = int(np.count_nonzero(predicted & shadow))
    fn, fp = int(np.count_nonzero(shadow)) - tp, int(np.count_nonzero(predicted)) - tp
    return Counts(tp=tp, fn=fn, tn=shadow.size - tp - fn - fp, fp=fp)


def sum_counts(counts: Iterable[Sequence[int]]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


def compute_error_rates(counts: Counts) -> dict[str, float | None]:
    """Returns the false-negative rate, the false-positive rate and their mean, the BER, in percent.

    A rate over no pixels is None, and so is the BER then.
    """
    fn_rate = 100 * counts.fn / (counts.tp + counts.fn) if counts.tp + counts.fn else None
    fp_rate = 100 * counts.fp / (counts.tn + counts.fp) if counts.tn + counts.fp else None
    ber = None if fn_rate is None or fp_rate is None else (fn_rate + fp_rate) / 2
    return {"ber": ber, "ber_shadow": fn_rate, "ber_non_shadow": fp_rate}
