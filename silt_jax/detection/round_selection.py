"""Selects the round to publish, without clean labels unless the user has some. Round 0 is the starting model."""

from collections.abc import Sequence
from typing import Any

Entry = dict[str, Any]  # One of `summary["rounds"]`, or `summary["start"]`.

# Fractions, tuned on SRD's training masks, noisy and true.
_TOLERANCE = 0.02
_MIN_GAIN = 0.05
_MIN_CHANGE = 0.08  # Of the shadow.
# The same, if a starting model was not preferred to the masks: it then adds its own definition of shadow to theirs.
# Set on UCF's true masks, which omit the shaded sides of objects.
_MIN_CHANGE_AGAINST_TEACHER = 0.16
_MAX_CONSENSUS_BER = 1.0  # Tuned on sbu-dev, with networks that were trained on sbu-train's predicted masks.


def select_round(rounds: Sequence[Entry], start: Entry | None = None) -> tuple[int, str]:
    """Returns the round whose network is published, and the reason.

    A further round either is selected or changes nothing, so no earlier round's network has to be kept.
    """
    candidates = [start, *rounds] if start else rounds
    if all(entry["validation"] and entry["validation"]["ber"] is not None for entry in candidates):
        best = min(reversed(candidates), key=lambda entry: entry["validation"]["ber"])
        return best["round"], "its network has the lowest BER on the validation set"
    if not (rounds := [entry for entry in rounds if not _has_declined(entry)]):
        return 0, "each trained network errs where the starting model and the masks agree"
    return select_by_edge_contrast(rounds), (
        f"it is the latest whose masks follow the images' edges within {_TOLERANCE:.0%} of the best"
    )


def select_by_edge_contrast(rounds: Sequence[Entry]) -> int:
    """Returns the round with the best masks. A near tie goes to the later one, whose network has trained longer."""
    contrasts = [entry["tuning"]["edge_contrast"] or 0 for entry in rounds]
    threshold = max(contrasts) - _TOLERANCE * abs(max(contrasts))
    return max(entry["round"] for entry, contrast in zip(rounds, contrasts, strict=True) if contrast >= threshold)


def _has_declined(entry: Entry) -> bool:
    """Returns whether the network errs where the starting model and the original masks agree."""
    return (entry.get("consensus", {}).get("ber") or 0) > _MAX_CONSENSUS_BER


def compute_edge_gain(tuning: Entry) -> float | None:
    """Returns the fraction by which a round's masks follow the images' edges better than the original ones.

    Contours that moved onto edges raise the contrast, and recovered shadows raise the total.
    """
    pairs = [(tuning.get(name), tuning.get(f"original_{name}")) for name in ("edge_contrast", "edge_total")]
    return max(((new - old) / abs(old) for new, old in pairs if new is not None and old), default=None)


def has_tuning_improved(tuning: Entry, start: Entry | None = None) -> bool:
    """A dark object has edges too, so the change must also exceed what a network's own errors would cause."""
    if (gain := compute_edge_gain(tuning)) is None:
        return True
    min_change = _MIN_CHANGE_AGAINST_TEACHER if start and not start["is_preferred"] else _MIN_CHANGE
    return gain > _MIN_GAIN and tuning["added"] + tuning["removed"] > min_change * tuning["shadow"]
