"""An image with its validity mask and its metadata, so that a result can keep them."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from silt_jax.images.pixels import RgbImage, split_rows, to_bytes
from silt_jax.images.validity import ValidityMask, fill_invalid

if TYPE_CHECKING:
    from silt_jax.images.geo import Georeference

# For each EXIF orientation: whether rows and columns swap, and then the direction of each.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def apply_orientation(stored: np.ndarray, orientation: int) -> np.ndarray:
    """Applies the EXIF `orientation` to the `stored` pixels."""
    swapped, rows, columns = _ORIENTATIONS.get(orientation, (False, 1, 1))
    return (stored.swapaxes(0, 1) if swapped else stored)[::rows, ::columns]


def invert_orientation(displayed: np.ndarray, orientation: int) -> np.ndarray:
    return apply_orientation(displayed, {6: 8, 8: 6}.get(orientation, orientation))


@dataclasses.dataclass
class Raster:
    bands: np.ndarray  # [h, w, c], upright, in the file's data type: gray or RGB, then any others.
    white: float = 255
    # The three ways in which a file marks pixels invalid. `valid` combines them.
    alpha: int | None = None  # The index of the alpha band.
    nodata: float | None = None
    stored_mask: ValidityMask = None
    format: str = "PNG"  # Pillow's name.
    orientation: int = 1  # The file's EXIF orientation.
    profile: bytes | None = None  # An ICC profile for RGB.
    cicp: tuple[int, int] | None = None  # Color primaries and transfer characteristics, as ITU-T H.273 numbers them.
    exif: bytes | None = None
    xmp: bytes | None = None
    dpi: tuple[float, float] | None = None
    png_chunks: tuple[tuple[bytes, bytes], ...] = ()  # The type and data of each color chunk and text chunk.
    jpeg_options: dict[str, Any] = dataclasses.field(default_factory=dict)  # Pillow's, for the file's compression.
    georeference: "Georeference | None" = None

    @property
    def color_bands(self) -> np.ndarray:
        """A view of the one gray band or the three RGB bands."""
        return self.bands[..., : 3 if self.bands.shape[-1] >= 3 else 1]

    @functools.cached_property
    def rgb(self) -> RgbImage:
        """The stored colors as 8-bit RGB."""
        return self._convert_to_rgb()

    @functools.cached_property
    def filled_rgb(self) -> RgbImage:
        """The input of networks and filters: `rgb`, with invalid pixels copied from valid ones."""
        return self.rgb if self.valid is None else fill_invalid(self._convert_to_rgb(), self.valid)

    @functools.cached_property
    def valid(self) -> ValidityMask:
        """False where alpha is 0, `stored_mask` is False, or the bands hold `nodata` or NaN. None if nowhere."""
        if self.alpha is None and self.nodata is None and self.stored_mask is None and self.bands.dtype.kind != "f":
            return None
        valid = np.empty(self.bands.shape[:2], bool)
        for rows in split_rows(valid.shape):
            valid[rows] = self._compute_validity(rows)
        return None if valid.all() else valid

    def _compute_validity(self, rows: slice) -> np.ndarray:
        bands, colors = (list(np.moveaxis(array[rows], -1, 0)) for array in (self.bands, self.color_bands))
        conditions = [np.isfinite(color) for color in colors]
        if self.stored_mask is not None:
            conditions.append(self.stored_mask[rows])
        if self.alpha is not None:
            conditions.append(bands.pop(self.alpha) > 0)
        if self.nodata is not None and 0 <= self.nodata <= 65535:  # As in GDAL, one band with data is enough.
            conditions.append(np.any([band != self.nodata for band in bands], axis=0))
        elif self.nodata is not None:  # A value such as -9999 cannot be one channel of a color.
            conditions += [color != self.nodata for color in colors]
        return np.all(conditions, axis=0)

    def _convert_to_rgb(self) -> RgbImage:
        if self.bands.dtype == np.uint8 and self.bands.shape[-1] == 3:
            return np.ascontiguousarray(self.bands)
        rgb = np.empty((*self.bands.shape[:2], 3), np.uint8)
        for rows in split_rows(rgb.shape):
            colors = self.color_bands[rows]
            with np.errstate(over="ignore"):  # A float nodata value is often the most negative float.
                rgb[rows] = colors if colors.dtype == np.uint8 else to_bytes(np.nan_to_num(colors), white=self.white)
        return rgb

    def infer_white_level(self) -> float:
        """Files store 10 to 14 bits in 16 without declaring it, and floats may be on any of those scales."""
        if self.bands.dtype == np.uint8:
            return 255
        peak = 0
        for rows in split_rows(self.bands.shape):
            colors = self.color_bands[rows]
            has_data = True if self.valid is None else self.valid[rows][..., None]
            has_data = has_data if self.nodata is None else has_data & (colors != self.nodata)
            peak = max(peak, np.max(colors, where=has_data, initial=0))
        if self.bands.dtype.kind == "f" and peak <= 2:  # Reflectance may exceed 1.
            return 1
        if peak > 65535:
            raise ValueError(f"its values reach {peak:g}, beyond 16 bits")
        # A dark image may stay under 14 bits too. It has an editor's profile or format, or was scaled from 8 bits.
        is_sensor_data = self.format == "TIFF" and not self.profile and bool(peak % 257)
        return next(2**bits - 1 for bits in (8, 10, 11, 12, *(13, 14) * is_sensor_data, 16) if peak < 2**bits)

    def wrap_mask(self, mask: np.ndarray) -> "Raster":
        """Returns the 8-bit `mask` as a raster with this one's georeference and invalid pixels."""
        georeference = self.georeference and self.georeference.drop_band_metadata()
        return Raster(mask[..., None], stored_mask=self.valid, orientation=self.orientation, georeference=georeference)
