"""Random crops, color changes and noise."""

from collections.abc import Mapping
from typing import Any, TypeVar

import cv2
import numpy as np

from silt_jax import images

ArrayT = TypeVar("ArrayT", bound=Any)  # A NumPy or JAX array.


def adjust_colors(image: ArrayT, *, gamma: Any, channel_gains: Any, saturation: Any) -> ArrayT:
    """Returns `image ** gamma * channel_gains`, with its chroma scaled by `saturation`. It does not clip."""
    values = image**gamma * channel_gains
    gray = values.mean(axis=-1, keepdims=True)
    return gray + saturation * (values - gray)


def scale_saturation(values: np.ndarray, saturation: float) -> np.ndarray:
    return cv2.transform(values, saturation * np.eye(3) + (1 - saturation) / 3)


def crop_and_flip(rng: np.random.Generator, *arrays: np.ndarray, min_fraction: float = 0.5) -> list[np.ndarray]:
    """Returns one random crop of all `arrays`, at least `min_fraction` of each side, mirrored with probability 0.5."""
    shape = np.array(arrays[0].shape[:2])
    fractions = np.clip(rng.uniform(min_fraction, 1) * rng.uniform(0.85, 1.15, 2), min_fraction, 1)
    size = np.ceil(shape * fractions).astype(int)
    (top, left), stride = rng.integers(shape - size + 1), rng.choice([-1, 1])
    return [np.ascontiguousarray(array[top : top + size[0], left : left + size[1]][:, ::stride]) for array in arrays]


def jitter_colors(rng: np.random.Generator, image: images.RgbImage) -> images.RgbImage:
    """Varies contrast, exposure, white balance and saturation, as `adjust_colors` does."""
    gamma, gains = np.exp(rng.normal(0, 0.15)), np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.04, 3))
    saturation, levels = rng.uniform(0.6, 1.3), np.linspace(0, 1, 256)[:, None, None]
    values = cv2.LUT(image, (levels**gamma * gains).astype(np.float32))
    return images.to_bytes(scale_saturation(values, saturation))


def underexpose_image(rng: np.random.Generator, image: images.RgbImage) -> images.RgbImage:
    """Returns a low-key image, which has large dark regions that are not shadow."""
    amount = rng.uniform(0.2, 1)
    return images.to_bytes((image / np.float32(255)) ** (1 + 0.7 * amount) * (1 - rng.uniform(0, 0.4) * amount))


def match_exposure(image: images.RgbImage, target: images.RgbImage, mask: images.Mask) -> images.RgbImage:
    """Scales `target` to the lit pixels of `image`. Sunlight and camera settings drift between a pair's exposures."""
    step = max(1, len(mask) // 64)
    is_lit = cv2.dilate(mask[::step, ::step], np.ones((9, 9))) == 0
    image_sum, target_sum = (each[::step, ::step][is_lit].sum(axis=0) + 2500 for each in (image, target))
    return np.asarray(cv2.transform(target, np.diag(image_sum / target_sum)), np.uint8)


def compress_as_jpeg(image: images.RgbImage, *, quality: int) -> images.RgbImage:
    _, jpeg = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB), np.uint8)


def blur_array(array: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(array, (0, 0), sigma)


def draw_smooth_noise(rng: np.random.Generator, shape: images.Shape, grid_size: int) -> np.ndarray:
    noise = rng.standard_normal((grid_size, grid_size), np.float32)
    return cv2.resize(noise, shape[::-1], interpolation=cv2.INTER_CUBIC)


def draw_name(rng: np.random.Generator, weights: Mapping[str, float]) -> str:
    return str(rng.choice(list(weights), p=np.array(list(weights.values())) / sum(weights.values())))


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_perspective(rng: np.random.Generator, size: int, *, max_angle: float = 180) -> np.ndarray:
    """Returns the homography of a tilted plane that is rotated by up to `max_angle` degrees about the image center."""
    angle, (tilt_x, tilt_y) = np.radians(rng.uniform(-max_angle, max_angle)), rng.uniform(-0.45, 0.45, 2) / size
    centered = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [tilt_x, tilt_y, 1]])
    translation = np.array([[1, 0, size / 2], [0, 1, size / 2], [0, 0, 1]])
    return translation @ centered @ np.linalg.inv(translation)
