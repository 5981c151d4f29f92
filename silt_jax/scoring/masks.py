"""Scoring mask files against the ground truth."""

from pathlib import Path
from typing import Any

from silt_jax import images
from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.host.progress import create_progress_bar
from silt_jax.host.threads import map_in_threads
from silt_jax.labels.annotations.base import DEFAULT_SHAPE
from silt_jax.labels.label import Label, MaskOptions
from silt_jax.labels.sets import resolve_labels
from silt_jax.scoring import ber
from silt_jax.scoring.pairing import pair_masks


def score_masks(
    predicted: images.PathLike, truth: images.PathLike, *, protocol: str = "default", shadow_class: str | int = ""
) -> dict[str, Any]:
    """Returns the balanced error rate (BER) of predicted masks, with pixel counts pooled over the set.

    Args:
        predicted: A file or a directory, of mask images or annotations.
        truth: The ground truth in the same forms, paired by name.
        protocol: With "silt", any non-zero truth is shadow.
        shadow_class: The value, color or label of shadow, where the masks have several classes.

    Returns:
        `ber`, `ber_shadow` and `ber_non_shadow` in percent, the number of `images`, and the `protocol`.

    Example:
        >>> silt_jax.scoring.score_masks("masks", "masks")["ber"]
        0.0
    """
    if protocol not in ber.TRUTH_THRESHOLDS:
        raise SiltError(f"There is no protocol {protocol!r}. Choose from {', '.join(ber.TRUTH_THRESHOLDS)}.")
    errors, options = ErrorCollector(), MaskOptions(str(shadow_class))
    pairs = pair_masks(Path(predicted), Path(truth))
    sides = (resolve_labels(((None, pair[side]) for pair in pairs), options, errors) for side in (0, 1))

    def count_errors(pair: tuple[Label, ...]) -> ber.Counts:
        actual, reference = pair
        with errors.catch_errors():
            shape = reference.get_shape(actual.get_shape(DEFAULT_SHAPE))
            mask = actual.read_mask(actual.get_shape(shape))
            if mask.shape != shape == mask.shape[::-1]:
                raise SiltError(
                    f"{actual}: is {images.format_size(mask.shape)}, rotated 90 degrees from {reference}. Rotate it."
                )
            # Methods often predict at a fixed square size. Scores use the ground truth's size.
            shadow = images.is_shadow(images.resize_image(mask, shape))
            return ber.count_pixels(
                shadow, reference.read_mask(shape), reference.read_ignored(shape), protocol=protocol
            )
        return ber.Counts()

    counts = create_progress_bar(map_in_threads(count_errors, zip(*sides, strict=True)), "Scoring", total=len(pairs))
    rates = ber.compute_error_rates(ber.sum_counts(counts))
    errors.raise_errors()
    return {**rates, "images": len(pairs), "protocol": protocol}
