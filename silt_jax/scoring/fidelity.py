"""PSNR, SSIM and the mean absolute error in CIELAB, by region, as papers report them, and the boundary error."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from silt_jax.images import RgbImage

STANDARD_SIZE = 256
MAX_PSNR = 100.0  # The score of identical images, so that a mean stays finite.
SSIM_WINDOW = 11
_BOUNDARY_RADIUS, _BOUNDARY_SIGMAS = 4, (1.5, 8)  # In pixels of the target, at its own size.

# Linear sRGB to XYZ, adapted to D50 by Bradford's method, as in an ICC profile and MATLAB's `makecform`.
_TO_XYZ = np.array(
    [[0.4360747, 0.3850649, 0.1430804], [0.2225045, 0.7168786, 0.0606169], [0.0139322, 0.0971045, 0.7141733]]
)


class Protocol(NamedTuple):
    mask_threshold: int = 127  # Above this, the scaled mask is shadow.
    rounds_to_bytes: bool = True  # Whether scaled images are rounded to 8 bits.
    is_volume: bool = False  # Whether SSIM's window also runs along the channels.


# "papers" is the `measure_shadow.m` that papers on removal share.
PROTOCOLS = {"default": Protocol(), "papers": Protocol(0, rounds_to_bytes=False, is_volume=True)}


class RegionScores(NamedTuple):
    """One image's scores in one region."""

    psnr: float
    ssim: float
    error_sum: float  # Summed over the region's pixels and CIELAB's channels.
    pixel_count: int


def resize_to_standard(image: np.ndarray) -> np.ndarray:
    """Resizes to `STANDARD_SIZE` squared. Pillow's bicubic kernel is MATLAB's, antialiasing included."""
    if image.ndim == 3 and image.dtype.kind == "f":  # Pillow has floats only for one channel.
        return np.dstack([resize_to_standard(channel) for channel in cv2.split(image)])
    return np.asarray(Image.fromarray(image).resize((STANDARD_SIZE, STANDARD_SIZE), Image.Resampling.BICUBIC))


def compute_psnr(result: RgbImage, target: RgbImage) -> float:
    return min(cv2.PSNR(result, target), MAX_PSNR)


def compute_ssim(result: RgbImage, target: RgbImage, *, is_volume: bool = False) -> float:
    """Returns the SSIM (Wang et al. 2004), averaged over the channels and the windows inside the image.

    With `is_volume`, as in MATLAB, the Gaussian window spans the channels too, and the borders are replicated.
    """

    def compute_local_mean(values: np.ndarray) -> np.ndarray:
        blurred = cv2.GaussianBlur(values, (SSIM_WINDOW, SSIM_WINDOW), 1.5, borderType=cv2.BORDER_REPLICATE)
        if is_volume:
            return blurred @ cv2.GaussianBlur(np.eye(3), (1, SSIM_WINDOW), 1.5, borderType=cv2.BORDER_REPLICATE).T
        border = SSIM_WINDOW // 2
        return blurred[border:-border, border:-border]

    means = []
    for channels in [slice(None)] if is_volume else range(3):
        x, y = (image[..., channels] / np.float64(255) for image in (result, target))
        mean_x, mean_y = compute_local_mean(x), compute_local_mean(y)
        product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
        covariance, variance_sum = compute_local_mean(x * y) - product, compute_local_mean(x * x + y * y) - squares
        structure = (2 * covariance + 0.03**2) / (variance_sum + 0.03**2)
        means.append(((2 * product + 0.01**2) / (squares + 0.01**2) * structure).mean())
    return float(np.mean(means))


def compute_boundary_error(
    result: RgbImage, target: RgbImage, shadow: np.ndarray, ignored: np.ndarray | None = None
) -> float | None:
    """Returns the RMS of the band-pass error near the contour of the boolean `shadow`, in 8-bit levels.

    The band excludes noise and a uniform error in brightness, which leaves the line that a viewer sees. The result is
    None if no pixel that is not `ignored` lies near a contour.
    """
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _BOUNDARY_RADIUS + 1,) * 2)
    is_near = cv2.morphologyEx(shadow.astype(np.uint8), cv2.MORPH_GRADIENT, kernel) > 0
    if not (is_near := is_near if ignored is None else is_near & ~ignored).any():
        return None
    error = result.mean(axis=-1, dtype=np.float32) - target.mean(axis=-1, dtype=np.float32)
    fine, coarse = (cv2.GaussianBlur(error, (0, 0), sigma)[is_near] for sigma in _BOUNDARY_SIGMAS)
    return float(np.sqrt(np.square(fine - coarse).mean()))


def _linearize_srgb(levels: np.ndarray) -> np.ndarray:
    values = np.clip(levels / 255, 0, 1)
    return np.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92).astype(np.float32)


def convert_to_lab(image: RgbImage) -> np.ndarray:
    """Converts `[h, w, 3]` sRGB in [0, 255] to CIELAB with a D50 white point."""
    linear = cv2.LUT(image, _linearize_srgb(np.arange(256))) if image.dtype == np.uint8 else _linearize_srgb(image)
    xyz = cv2.transform(linear, _TO_XYZ / _TO_XYZ.sum(axis=1, keepdims=True))
    compressed = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz / (3 * (6 / 29) ** 2) + 4 / 29)
    return cv2.transform(compressed, np.array([[0.0, 116, 0, -16], [500, -500, 0, 0], [0, 200, -200, 0]]))


def score_regions(
    result: RgbImage, target: RgbImage, regions: dict[str, np.ndarray], protocol: Protocol
) -> dict[str, RegionScores]:
    """Returns the scores of "all" and of each non-empty region. PSNR and SSIM are of both images times its mask."""
    error = np.abs(convert_to_lab(result) - convert_to_lab(target)).sum(axis=-1, dtype=np.float64)
    scores = {}
    for name, region in {"all": np.ones(error.shape, bool), **regions}.items():
        if region.any():
            pair = result * region[..., None], target * region[..., None]
            scores[name] = RegionScores(
                compute_psnr(*pair),
                compute_ssim(*pair, is_volume=protocol.is_volume),
                float(error[region].sum()),
                int(region.sum()),
            )
    return scores


def average_scores(regions: Sequence[RegionScores]) -> dict[str, float]:
    """PSNR and SSIM are averaged over images, and the error over pixels."""
    return {
        "psnr": statistics.fmean(region.psnr for region in regions),
        "ssim": statistics.fmean(region.ssim for region in regions),
        "mae": sum(region.error_sum for region in regions) / sum(region.pixel_count for region in regions),
    }
