"""Writing masks as images, in the encoding of the files that they replace."""

import collections
import dataclasses
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.images import mask_decoding
from silt_jax.images.raster import apply_orientation, invert_orientation
from silt_jax.images.reading import decode_raster
from silt_jax.images.writing import EXTENSIONS
from silt_jax.labels.export.edits import Files, MaskReader, compute_edit
from silt_jax.labels.items import Item
from silt_jax.labels.label_map import find_label_map
from silt_jax.labels.masks import MaskFile


class _RawMask(NamedTuple):
    values: np.ndarray  # As the file stores them, but upright: palette indices, or every band in its data type.
    layout: Any  # Equal for files that store a class as the same value.
    encode: Callable[[np.ndarray], bytes]


def write_mask_files(items: list[Item], read_mask: MaskReader, _: Path, errors: ErrorCollector) -> Files:
    """Only the pixels that the new mask changes are written, and never those of another class."""
    files = [item.mask for item in items if isinstance(item.mask, MaskFile)]
    samples: dict[Any, dict[bool, np.ndarray]] = collections.defaultdict(dict)  # By layout.
    for file in files:
        with errors.catch_errors():
            if len(samples[(raw := _read_raw(file.path)).layout]) < 2:
                samples[raw.layout] |= _sample_values(file, raw.values)
    if files and (label_map := find_label_map(files[0].directory or files[0].path.parent)):
        yield label_map.name, label_map.read_bytes()
    names = {item.id: str(Path(item.id).with_name(item.mask.path.name)) for item in items if item.mask}
    are_names_unique = len(set(names.values())) == len(names)  # A list may give `a/mask.png` and `b/mask.png`.
    for item in items:
        with errors.catch_errors():
            if isinstance(item.mask, MaskFile):
                name = names[item.id] if are_names_unique else item.id + item.mask.path.suffix
                yield name, _revise_file(item, item.mask, read_mask(item), samples)
            else:
                yield f"{item.id}.png", images.encode_image(images.encode_mask(read_mask(item)))


def _revise_file(item: Item, file: MaskFile, shadow: np.ndarray, samples: dict[Any, dict[bool, np.ndarray]]) -> bytes:
    added, removed = compute_edit(item, shadow)
    if not (added.any() or removed.any()):
        return file.path.read_bytes()
    raw, layout, encode = _read_raw(file.path)
    colors = {True: file.encoding.shadow[0], False: file.encoding.lit[0]}
    values = {is_shadow: np.array([*color, 255])[: raw.shape[2]] for is_shadow, color in colors.items()}
    values |= samples[layout] | _sample_values(file, raw)
    raw[added & file.encoding.decode_background(mask_decoding.read_mask_values(file.path))] = values[True]
    raw[removed] = values[False]
    return encode(raw)


def _sample_values(file: MaskFile, raw: np.ndarray) -> dict[bool, np.ndarray]:
    """Returns the file's `raw` values for shadow (True) and background (False), of those that it has."""
    values = mask_decoding.read_mask_values(file.path)
    mask = file.encoding.decode_mask(values)
    regions = {True: mask == 255, False: (mask == 0) & file.encoding.decode_background(values)}
    return {key: raw[np.unravel_index(each.argmax(), each.shape)].copy() for key, each in regions.items() if each.any()}


def _read_raw(path: Path) -> _RawMask:
    raster, palette = decode_raster(path)
    if not palette:
        layout = raster.format, raster.bands.dtype, raster.bands.shape[2]
        return _RawMask(raster.bands.copy(), layout, lambda raw: _encode_raster(dataclasses.replace(raster, bands=raw)))
    with Image.open(path) as image:
        indices, info = np.array(image)[..., None], {str(name): value for name, value in image.info.items()}

    def encode_indices(raw: np.ndarray) -> bytes:
        indexed, buffer = Image.fromarray(invert_orientation(raw[..., 0], raster.orientation)), io.BytesIO()
        indexed.putpalette(palette)
        indexed.save(buffer, raster.format, **info)
        return buffer.getvalue()

    return _RawMask(apply_orientation(indices, raster.orientation), tuple(palette), encode_indices)


def _encode_raster(raster: images.Raster) -> bytes:
    if raster.format in EXTENSIONS:
        return images.encode_image(raster, EXTENSIONS[raster.format][0])
    Image.fromarray(raster.bands.squeeze()).save(buffer := io.BytesIO(), raster.format)
    return buffer.getvalue()
