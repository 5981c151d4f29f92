"""Pairing a set of labels in any format with its images, and inferring how to read it."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.host.progress import log_warning
from silt_jax.images import pairing
from silt_jax.labels.annotations.base import Annotation, resolve_classes
from silt_jax.labels.formats import is_mask_file, read_label_set
from silt_jax.labels.label import Label, MaskOptions
from silt_jax.labels.masks import MaskFile, resolve_encoding
from silt_jax.labels.orientation import orient_labels
from silt_jax.labels.soft_masks import SoftMaskFile, recognize_soft_mask


def find_labels(
    image_paths: Mapping[str, Path],
    source: Path,
    errors: ErrorCollector,
    *,
    kind: str = "mask",
    is_optional: bool = False,
) -> dict[str, Label]:
    """Returns each image's label in `source`. An image without one is an error, or a warning if `is_optional`."""
    label_set = read_label_set(source, errors, image_paths)
    labels, format_ = label_set.get_labels(image_paths, image_paths.values()), label_set.format
    if len(image_paths) == 1 and source.is_file() and (format_ is None or format_.has_file_per_image):
        if format_ and labels.keys() != image_paths.keys():
            log_warning(f"Using {source} for {next(iter(image_paths.values()))}, whose name differs.")
        return dict.fromkeys(image_paths, *labels.values())
    return pairing.pair_files(
        image_paths,
        labels,
        None if is_optional else errors,
        source=source,
        kind="annotations" if format_ else kind,
        ignore_leading_directories=bool(format_),
    )


def resolve_labels(
    pairs: Iterable[tuple[Path | None, Label]], options: MaskOptions, errors: ErrorCollector
) -> list[Label]:
    """Returns the label of each `(image_path, label)` pair, with its classes and its orientation resolved."""
    pairs = [(path, recognize_soft_mask(label)) for path, label in pairs]
    files = [label for _, label in pairs if type(label) is MaskFile]
    annotations = [label for _, label in pairs if isinstance(label, Annotation)]
    resolved: dict[type, Iterator[Label]] = {
        MaskFile: iter(files and resolve_encoding(files, options, errors)),
        SoftMaskFile: (label for _, label in pairs if type(label) is SoftMaskFile),
        Annotation: iter(annotations and resolve_classes(annotations, options)),
    }
    return orient_labels([(path, next(resolved[type(label)])) for path, label in pairs], options, errors)


def learn_labels(
    image_paths: Mapping[str, Path],
    source: Path,
    options: MaskOptions,
    errors: ErrorCollector,
    *,
    is_optional: bool = False,
) -> dict[str, Label]:
    """`find_labels`, then `resolve_labels`. Unless labels are optional, one mask image applies to every image."""
    if source.is_file() and is_mask_file(source) and not is_optional:
        labels: dict[str, Label] = dict.fromkeys(image_paths, MaskFile(source))
    else:
        labels = find_labels(image_paths, source, errors, is_optional=is_optional)
    pairs = ((image_paths[identity], label) for identity, label in labels.items())
    return dict(zip(labels, resolve_labels(pairs, options, errors), strict=True))


def read_mask(path: images.PathLike) -> images.Mask:
    """Reads one mask image as a set of its own."""
    errors = ErrorCollector()
    (label,) = resolve_labels([(None, MaskFile(Path(path)))], MaskOptions(), errors)
    errors.raise_errors()
    return label.read_mask()
