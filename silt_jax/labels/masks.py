"""Masks that are image files."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from silt_jax import images
from silt_jax.errors import ErrorCollector, SiltError
from silt_jax.host.progress import log_notice
from silt_jax.host.threads import map_in_threads
from silt_jax.images import discovery, mask_decoding, pairing
from silt_jax.images.reading import read_header
from silt_jax.labels import encodings, label_map
from silt_jax.labels.encodings import WHITE_ON_BLACK, Encoding
from silt_jax.labels.label import Label, MaskOptions


@dataclasses.dataclass(frozen=True)
class MaskFile(Label):
    encoding: Encoding = WHITE_ON_BLACK
    directory: Path | None = dataclasses.field(default=None, compare=False, repr=False)  # That holds its whole set.

    @property
    def ignores(self) -> bool:
        return bool(self.encoding.ignored)

    def get_shape(self, image_shape: images.Shape) -> images.Shape:
        return read_header(self.path).upright_shape

    def get_unoriented_shape(self) -> images.Shape | None:
        header = read_header(self.path)
        return header.shape if header.orientation == 1 else None

    def _read_shadow(self, image_shape: images.Shape | None) -> images.Mask:
        return self.encoding.decode_mask(mask_decoding.read_mask_values(self.path))

    def _read_ignored(self, image_shape: images.Shape | None) -> np.ndarray:
        return self.encoding.decode_ignored(mask_decoding.read_mask_values(self.path))


def _read_statistics(paths: list[Path], errors: ErrorCollector) -> dict[Path, mask_decoding.ClassStatistics]:
    def read_file(path: Path) -> mask_decoding.ClassStatistics | None:
        with errors.catch_errors():
            return mask_decoding.compute_class_statistics(mask_decoding.read_mask_values(path))
        return None

    return {path: result for path, result in zip(paths, map_in_threads(read_file, paths), strict=True) if result}


def _read_unpaired_statistics(directory: Path, paired: set[Path]) -> dict[Path, mask_decoding.ClassStatistics]:
    """Reads the set's other class masks. Soft and lossy files are excluded, as they may be the images themselves."""
    paths = discovery.find_images(directory, ErrorCollector())
    others = [
        path for name, path in paths.items() if path not in paired and not pairing.is_auxiliary_output(name, paths)
    ]
    return {
        path: result for path, result in _read_statistics(others, ErrorCollector()).items() if not result.is_approximate
    }


def resolve_encoding(files: list[MaskFile], options: MaskOptions, errors: ErrorCollector) -> list[MaskFile]:
    """Infers what the values of a set mean, unless a label map declares it. Unreadable files go to `errors`."""
    paths = list(dict.fromkeys(file.path for file in files))
    statistics = _read_statistics(paths, errors)
    directory = files[0].directory or Path(os.path.commonpath([path.absolute().parent for path in paths]))
    try:
        if not (encoding := label_map.read_encoding(directory, statistics, options)):
            # The only class in these files may be one of several in their set. Binary masks skip the check.
            colors = {color for result in statistics.values() for color in result.classes}
            if files[0].directory and not colors <= {mask_decoding.BLACK, mask_decoding.WHITE}:
                statistics |= _read_unpaired_statistics(directory, set(paths))
            encoding = encodings.infer_encoding(statistics, options)
    except SiltError as error:
        errors.add_error(f"{directory}: {error}")
        errors.raise_errors()
        raise
    if encoding != WHITE_ON_BLACK:
        log_notice(f"Reading the masks in {directory} as {encoding}.")
    return [dataclasses.replace(file, encoding=encoding) for file in files]
