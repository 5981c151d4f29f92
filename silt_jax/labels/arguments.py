"""What the Python API accepts as images and masks: a path, an array, a Pillow image, or a batch of them."""

import collections
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from silt_jax import images
from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.images import arrays, discovery, mask_decoding, reading
from silt_jax.labels import encodings, formats, sets
from silt_jax.labels.label import Label, MaskOptions, scale_mask
from silt_jax.labels.masks import MaskFile

Source = images.PathLike | np.ndarray | Image.Image


class MaskReader(NamedTuple):
    read_fn: Callable[[images.Shape], images.Mask]
    min_window_size: int | None = None  # As in `Label`.

    def __call__(self, shape: images.Shape) -> images.Mask:
        return self.read_fn(shape)


def read_source(source: Source) -> images.Raster:
    if isinstance(source, str | os.PathLike):
        return images.read_raster(source)
    if isinstance(source, Image.Image):
        return reading.convert_to_color_raster(reading.convert_pillow_image(source), "The image")
    return arrays.convert_to_raster(np.asarray(source))


def create_mask_readers(
    image_sources: Sequence[Any], sources: Sequence[Any], options: MaskOptions
) -> list[MaskReader | None]:
    """Returns, for each of a batch's mask `sources`, a function that reads it at a shape. The files are one set."""
    errors, labels = ErrorCollector(), dict[int, Label | None]()
    image_paths = [Path(source) if isinstance(source, str | os.PathLike) else None for source in image_sources]
    indices_by_path = collections.defaultdict(list)
    for index, source in enumerate(sources):
        if isinstance(source, str | os.PathLike):
            indices_by_path[Path(source)].append(index)
    for path, indices in indices_by_path.items():
        if path.is_dir() and not all(image_paths[index] for index in indices):
            raise SiltError(f"{path}: an array has no name to find in a directory. Pass the file that has its mask.")
        paths = [image_paths[index] or Path(f"the array at index {index}") for index in indices]
        labels |= dict(zip(indices, _find_labels(paths, path, errors), strict=True))
    errors.raise_errors()
    pairs = ((image_paths[index], label) for index, label in labels.items() if label)
    resolved = dict(zip(labels, sets.resolve_labels(pairs, options, errors), strict=True))
    errors.raise_errors()

    def build_reader(index: int, source: Any) -> MaskReader | None:
        if index in resolved:
            return MaskReader(resolved[index].read_mask, resolved[index].min_window_size)
        if source is None:
            return None
        return MaskReader(lambda shape: scale_mask(_decode_array(source, options), shape, "The mask"))

    return [build_reader(index, source) for index, source in enumerate(sources)]


def _find_labels(image_paths: list[Path], source: Path, errors: ErrorCollector) -> list[Label | None]:
    """Returns each image's label in `source`. Identities are relative to the images' deepest common directory."""
    if formats.is_mask_file(source):
        return [MaskFile(source)] * len(image_paths)
    image_paths = [path.absolute() for path in image_paths]
    index = discovery.index_by_identity(image_paths, Path(os.path.commonpath([p.parent for p in image_paths])), errors)
    labels = {index[identity]: label for identity, label in sets.find_labels(index, source, errors).items()}
    return [labels.get(path) for path in image_paths]


def _decode_array(source: Any, options: MaskOptions) -> images.Mask:
    if isinstance(source, Image.Image):
        raster = reading.convert_pillow_image(source)
    elif (array := np.asarray(source)).ndim != 2:
        raise ValueError(f"A mask must be a path or an array [h, w], not {array.shape}.")
    elif array.dtype == bool or (array.dtype.kind == "f" and array.max() < 2):  # Probabilities need no inference.
        return images.encode_mask(array > 0.5)
    else:
        raster = images.Raster(array[..., None])
    values = mask_decoding.get_mask_values(raster, "The mask")
    encoding = encodings.infer_encoding({"the array": mask_decoding.compute_class_statistics(values)}, options)
    return encoding.decode_mask(values)


def map_arguments(
    process_rows: Callable[[list[Any]], list[np.ndarray]], sources: Any, *paired_sources: Any, keeps_type: bool = False
) -> Any:
    """Passes a row `(source, *paired_sources)` for each image, and returns the results in the form of `sources`.

    Arrays in a row are NumPy's. With `keeps_type`, the result for an array is converted to that array's type.
    """

    def convert_row(*row: Any) -> tuple[Any, ...]:
        return tuple(arrays.convert_to_numpy(each) if _is_array(each) else each for each in row)

    def restore_type(result: np.ndarray, source: Any) -> Any:
        return arrays.convert_like(result, source) if keeps_type and _is_array(source) else result

    is_stacked = getattr(sources, "ndim", None) == 4
    if not (is_stacked or isinstance(sources, list | tuple)):
        (result,) = process_rows([convert_row(sources, *paired_sources)])
        return restore_type(result, sources)
    columns = convert_row(sources, *([None] * len(sources) if each is None else each for each in paired_sources))
    results = process_rows([convert_row(*row) for row in zip(*columns, strict=True)])
    return restore_type(np.array(results), sources) if is_stacked else list(map(restore_type, results, sources))


def _is_array(source: Any) -> bool:
    return hasattr(source, "__array__")
