"""Edge-aware upsampling of a low-resolution prediction, with the full-resolution image as the guide."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from silt_jax.images.pixels import resize_image, upsample_in_strips

_WINDOW = (7, 7)  # In low-resolution pixels.
_EPSILON = 1e-3 * 255**2  # The regularizer. A window whose guide has a lower variance has no edge to follow.
_MIN_SCALE = 1.5  # Below this factor, linear interpolation cannot misplace an edge.


def _fit_linear_model(low_res: np.ndarray, guide: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ridge regression `low_res = slope * guide + offset` in the window around each pixel."""
    guide_mean, low_res_mean = cv2.blur(guide, _WINDOW), cv2.blur(low_res, _WINDOW)
    variance = cv2.blur(guide * guide, _WINDOW) - guide_mean**2
    slope = (cv2.blur(guide * low_res, _WINDOW) - guide_mean * low_res_mean) / (variance + _EPSILON)
    return slope, low_res_mean - slope * guide_mean


def upsample_guided(low_res: Float[np.ndarray, "s s"], gray: UInt8[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    """The fast guided filter (He and Sun 2015): upsamples the local linear coefficients, and applies them to `gray`."""
    if max(np.divide(gray.shape, low_res.shape)) < _MIN_SCALE:
        return resize_image(low_res, gray.shape)
    slope, offset = _fit_linear_model(low_res, resize_image(gray, low_res.shape).astype(np.float32))
    upsampled = np.empty(gray.shape, np.float32)
    for rows, coefficients in upsample_in_strips(cv2.blur(np.dstack([slope, offset]), _WINDOW), gray.shape):
        slope, offset = (resize_image(each, gray[rows].shape) for each in cv2.split(coefficients))
        upsampled[rows] = slope * gray[rows] + offset
    return upsampled


def upsample_with_detail(low_res: Float[np.ndarray, "s s"], gray: UInt8[np.ndarray, "h w"]) -> Float[np.ndarray, "h w"]:
    """Upsamples `low_res` linearly, and adds the high frequencies of `gray` times the guided filter's slope.

    The detail is limited by the curvature of `low_res`, as on a linear ramp it would only be the image's texture. The
    result is clipped to the 3x3 range of `low_res`, which prevents halos.
    """
    guide, kernel = resize_image(gray, low_res.shape).astype(np.float32), np.ones((3, 3))
    slope, _ = _fit_linear_model(low_res, guide)
    limit = resize_image(2 * cv2.dilate(np.abs(low_res - cv2.blur(low_res, (3, 3))), kernel), gray.shape)
    detail = np.clip(resize_image(slope, gray.shape) * (gray - resize_image(guide, gray.shape)), -limit, limit)
    low, high = (resize_image(filter_fn(low_res, kernel), gray.shape) for filter_fn in (cv2.erode, cv2.dilate))
    return np.clip(resize_image(low_res, gray.shape) + detail, low, high)
