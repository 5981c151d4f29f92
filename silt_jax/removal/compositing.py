"""Application of low-resolution results to an image at its full size and bit depth, one strip of rows at a time."""

import dataclasses
from collections.abc import Callable, Iterable

import cv2
import numpy as np
from jaxtyping import Float

from silt_jax import images
from silt_jax.images import guided_filter, tiles
from silt_jax.images.pixels import upsample_in_strips
from silt_jax.removal.gain.log_gain import BLACK_LEVEL
from silt_jax.removal.windows import Window


@dataclasses.dataclass(frozen=True)
class CompositingConstants:
    max_guide_scale: int = 4  # The guide is at most this many times the gain's size. Finer detail is texture.
    chroma_noise_size: int = 4  # The scale of a camera's chroma noise, in pixels.


_CONSTANTS = CompositingConstants()


class Compositor:
    """Edits `raster`, a copy of `source`. Each change is scaled by `strength`, and is 0 where `keep_mask` is white."""

    def __init__(self, source: images.Raster, strength: float = 1, keep_mask: images.Mask | None = None) -> None:
        self.source, self._strength, self._keep_mask = source, strength, keep_mask
        self.raster = dataclasses.replace(source, bands=source.bands.copy())

    def apply_gain(self, window: Window, gain: Float[np.ndarray, "s s 3"]) -> None:
        """Multiplies the full-size pixels, which preserves their texture. They are unchanged where `gain` is 0."""
        image, black_level = self.source.filled_rgb[window.box], np.float32(self.raster.white * BLACK_LEVEL)
        guide_shape = tuple(min(side, _CONSTANTS.max_guide_scale * len(gain)) for side in image.shape[:2])
        guide = images.resize_image(image, guide_shape)
        gray = images.convert_to_gray(guide)
        # Attenuation, like intensity, is linear in the fraction of the light that is blocked.
        attenuation = np.dstack([guided_filter.upsample_with_detail(x, gray) for x in cv2.split(np.exp(-gain))])
        increase = np.expm1(-np.log(attenuation) * window.compute_weights(guide_shape)[..., None])
        # The added light has the image's luminance detail, but not its finest chroma detail, which is noise.
        noise_shape = np.array(image.shape[:2]) // _CONSTANTS.chroma_noise_size
        chroma_shape = tuple(np.minimum(guide_shape, np.maximum(len(gain), noise_shape)).tolist())
        increase *= _estimate_chromaticity(guide, np.abs(_average_channels(increase)), chroma_shape)
        self._update_strips(window.box, increase, lambda values, x: (_average_channels(values) + black_level) * x)

    def apply_tiles(self, gains: Iterable[tuple[tiles.Region, Float[np.ndarray, "h w 3"]]]) -> None:
        """Multiplies regions by their full-size log gains."""
        black_level = np.float32(self.raster.white * BLACK_LEVEL)
        for region, gain in gains:
            with np.errstate(over="ignore", invalid="ignore"):  # Invalid pixels may hold any float.
                self._add_change(region, (self.raster.color_bands[region] + black_level) * (cv2.exp(gain) - 1))

    def paste_image(self, window: Window, generated: Float[np.ndarray, "s s 3"], mask: images.Mask | None) -> None:
        """Pastes `generated` inside `mask`, fading out within two of its pixels, or everywhere if `mask` is None."""
        alpha = np.ones(generated.shape[:2]) if mask is None else images.resize_image(mask, generated.shape) > 0
        rgba = np.dstack([generated.clip(0, 1) * self.raster.white, alpha]).astype(np.float32)
        self._update_strips(window.box, rgba, lambda values, x: x[..., 3:] * (x[..., :3] - values))

    def _update_strips(
        self, box: tiles.Region, low_res: np.ndarray, compute_change: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> None:
        """Adds `compute_change(values, upsampled)` to each strip of `box` in which `low_res` is not 0."""
        height, width = self.raster.bands[box].shape[:2]
        for rows, strip in upsample_in_strips(low_res, (height, width)):
            if np.abs(strip).max() > 1e-5:
                region = slice(box[0].start + rows.start, box[0].start + rows.stop), box[1]
                upsampled = images.resize_image(strip, (len(strip), width))
                with np.errstate(over="ignore", invalid="ignore"):  # Invalid pixels may hold any float.
                    self._add_change(region, compute_change(self.raster.color_bands[region], upsampled))

    def _add_change(self, region: tiles.Region, change: np.ndarray) -> None:
        source, values = self.source, self.raster.color_bands[region]
        is_float = values.dtype.kind == "f"
        change = change if values.shape[-1] == 3 else change.mean(axis=-1, keepdims=True)
        if self._keep_mask is not None:
            change *= self._strength * (1 - self._keep_mask[region][..., None] / np.float32(255))
        elif self._strength != 1:
            change *= self._strength
        if source.valid is not None:
            change[~source.valid[region]] = 0
        if values.dtype == np.uint8:
            result = cv2.add(values, change, dtype=cv2.CV_8U).reshape(values.shape)  # Rounds and clips.
        else:
            result = np.clip(values + change, np.minimum(values, 0), np.maximum(values, source.white))
            result = result if is_float else np.rint(result)
            result = np.where(np.abs(change) > 1e-5 * source.white, result, values).astype(values.dtype)
        if source.nodata is not None:  # A sample that reaches the nodata value stops one step short of it.
            is_nodata = result == source.nodata
            target, start = result[is_nodata], values[is_nodata]
            result[is_nodata] = (
                np.nextafter(target, start) if is_float else target + np.sign(start - target.astype(float))
            )
        values[...] = result


def _average_channels(colors: np.ndarray) -> np.ndarray:
    return colors @ np.full((colors.shape[-1], 1), 1 / colors.shape[-1], np.float32)


def _estimate_chromaticity(image: images.RgbImage, weights: np.ndarray, low_res_shape: images.Shape) -> np.ndarray:
    """Returns each channel divided by the channels' mean, at `low_res_shape`. `weights` exclude lit pixels."""
    weighted = (image + np.float32(255 * BLACK_LEVEL)) * (weights + 1e-3)
    smoothed = images.resize_image(images.resize_image(weighted, low_res_shape), image.shape)
    return smoothed / _average_channels(smoothed)
