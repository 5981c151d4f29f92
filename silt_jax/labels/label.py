"""The source of an image's mask: an image file, or an entry in an annotation tool's file."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from silt_jax import images
from silt_jax.images.raster import apply_orientation


class MaskOptions(NamedTuple):
    """The user's mask options."""

    shadow_class: str = ""
    orientation: str = ""  # "upright" or "stored".
    prefix: str = "--"  # Of the option names in error messages.

    def format_option(self, name: str) -> str:
        return self.prefix + (name.replace("_", "-") if self.prefix == "--" else name)


@dataclasses.dataclass(frozen=True)
class Label:
    path: Path
    exif_orientation: int = dataclasses.field(default=1, kw_only=True)  # The image's, if drawn on its stored pixels.

    @property
    def min_window_size(self) -> int | None:
        """The value in a soft mask that a removal saved, and None for any other label."""
        return None

    def __str__(self) -> str:
        return str(self.path)

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that determines the mask."""
        return (self.path,)

    @property
    def ignores(self) -> bool:
        """Whether its set marks any pixels as ignored."""
        raise NotImplementedError

    def get_shape(self, image_shape: images.Shape) -> images.Shape:
        """Returns its own resolution before `exif_orientation` is applied, or `image_shape` if it has none."""
        raise NotImplementedError

    def get_unoriented_shape(self) -> images.Shape | None:
        """Returns its size, or None if it is known to be upright."""
        raise NotImplementedError

    def _read_shadow(self, image_shape: images.Shape | None) -> images.Mask:
        raise NotImplementedError

    def _read_ignored(self, image_shape: images.Shape | None) -> np.ndarray:
        raise NotImplementedError

    def read_mask(self, shape: images.Shape | None = None) -> images.Mask:
        """Returns the upright mask, with 255 as shadow, scaled to its image's `shape` if that is given."""
        return self._fit_to_image(self._read_shadow(shape), shape)

    def read_ignored(self, shape: images.Shape | None = None) -> np.ndarray | None:
        """Returns the pixels that count in no loss and no score, or None if its set marks none."""
        if not self.ignores:
            return None
        return images.is_shadow(self._fit_to_image(images.encode_mask(self._read_ignored(shape)), shape))

    def _fit_to_image(self, mask: images.Mask, shape: images.Shape | None) -> images.Mask:
        return scale_mask(np.ascontiguousarray(apply_orientation(mask, self.exif_orientation)), shape, self)


def scale_mask(mask: images.Mask, shape: images.Shape | None, name: object) -> images.Mask:
    """Scales `mask` to `shape`, which must have its aspect ratio. `name` identifies it in errors."""
    if shape is None or mask.shape == shape[:2]:
        return mask
    return images.encode_mask(images.is_shadow(images.resize_to_match(mask, shape, name)))
