"""The soft mask that a removal used, as a PNG file that reproduces the result.

A text chunk marks the file, so that its values are not inferred, binarized or eroded as a painted mask's are. The chunk
also holds the one other input that the detector gave to the removal: the smallest window size.
"""

import contextlib
import dataclasses
import re
from pathlib import Path

from silt_jax import images
from silt_jax.images import png
from silt_jax.labels.label import Label
from silt_jax.labels.masks import MaskFile

_TEXT_PREFIX = b"silt_jax soft mask\0min_window_size="
_TEXT = re.compile(re.escape(_TEXT_PREFIX) + rb"(\d{1,9})")


@dataclasses.dataclass(frozen=True)
class SoftMaskFile(MaskFile):
    stored_window_size: int = 0

    @property
    def min_window_size(self) -> int:
        return self.stored_window_size

    def get_unoriented_shape(self) -> None:
        return None


def wrap_soft_mask(mask: images.Mask, min_window_size: int) -> images.Raster:
    """Returns the raster to write as a PNG."""
    return images.Raster(mask[..., None], png_chunks=((b"tEXt", _TEXT_PREFIX + b"%d" % min_window_size),))


def read_min_window_size(path: Path) -> int | None:
    """Returns the value that `wrap_soft_mask` stored in `path`, or None for any other file."""
    with contextlib.suppress(OSError), path.open("rb") as file:  # The reader of the pixels reports an unreadable file.
        if file.read(len(png.SIGNATURE)) == png.SIGNATURE:
            return next((int(match[1]) for _, data in png.read_chunks(file) if (match := _TEXT.fullmatch(data))), None)
    return None


def recognize_soft_mask(label: Label) -> Label:
    """Returns a `SoftMaskFile` if `label` is a marked file, and otherwise `label`."""
    if isinstance(label, MaskFile) and (min_window_size := read_min_window_size(label.path)) is not None:
        return SoftMaskFile(label.path, directory=label.directory, stored_window_size=min_window_size)
    return label


def exclude_results(paths: dict[str, Path]) -> dict[str, Path]:
    """Returns `paths`, by identity, without each `NAME` that has a soft mask `NAME_mask` beside it."""
    return {
        identity: path
        for identity, path in paths.items()
        if f"{identity}_mask" not in paths or read_min_window_size(paths[f"{identity}_mask"]) is None
    }
