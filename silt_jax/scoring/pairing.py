"""Pairing a method's results with their references. An unmatched file on either side is an error."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.images import discovery, pairing
from silt_jax.labels.formats import read_label_set
from silt_jax.labels.label import Label

T = TypeVar("T")


def pair_images(results: Path, references: Path) -> dict[str, tuple[Path, Path]]:
    """Returns each result and its reference, by the result's identity."""
    if results.is_file() and references.is_file():
        return {discovery.normalize_identity(results.stem): (results, references)}
    errors = ErrorCollector()
    actual, reference = (discovery.find_images(source, errors) for source in (results, references))
    actual = _exclude_auxiliary_outputs(actual, reference)
    return _pair_all(actual, reference, errors, results, references, suffixes=pairing.TARGET_SUFFIXES)


def pair_masks(predicted: Path, truth: Path) -> list[tuple[Label, Label]]:
    """Returns each predicted label and its true label. Either side may be in any format."""
    errors = ErrorCollector()
    actual_set, reference_set = (read_label_set(source, errors) for source in (predicted, truth))
    if predicted.is_file() and truth.is_file() and len(actual_set.labels) == len(reference_set.labels) == 1:
        return list(zip(actual_set.labels.values(), reference_set.labels.values(), strict=True))
    actual = _exclude_auxiliary_outputs(actual_set.get_labels(reference_set.labels), reference_set.labels)
    is_annotated = bool(actual_set.format or reference_set.format)
    pairs = _pair_all(
        actual, reference_set.get_labels(actual), errors, predicted, truth, ignore_leading_directories=is_annotated
    )
    return list(pairs.values())


def _pair_all(
    actual: Mapping[str, T],
    reference: Mapping[str, T],
    errors: ErrorCollector,
    source: Path,
    references: Path,
    **options: Any,
) -> dict[str, tuple[T, T]]:
    pairs = pairing.pair_files(
        actual, reference, errors, source=references, kind="partner", files_source=source, **options
    )
    errors.raise_errors()
    if not pairs:
        raise SiltError(f"{source}: has nothing to score against {references}. Check the paths.")
    return {identity: (actual[identity], paired) for identity, paired in pairs.items()}


def _exclude_auxiliary_outputs(results: Mapping[str, T], references: Mapping[str, T]) -> dict[str, T]:
    return {
        name: result
        for name, result in results.items()
        if not pairing.is_auxiliary_output(name, results) or (name in references and results[name] != references[name])
    }
