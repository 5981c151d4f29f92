"""Images and masks as NumPy arrays."""

from collections.abc import Iterator

import cv2
import numpy as np
from jaxtyping import UInt8

from silt_jax.errors import SiltError

RgbImage = UInt8[np.ndarray, "h w 3"]  # RGB, upright.
Mask = UInt8[np.ndarray, "h w"]  # 255 is shadow, 0 is lit, and soft masks have values between.
Shape = tuple[int, ...]  # Begins with height and width.

MID_GRAY = 127
_MIN_PROBABILITY = 0.1
_STRIP_PIXELS = 2**19


def format_size(shape: Shape) -> str:
    """Returns "WIDTHxHEIGHT", the order that image viewers use."""
    return f"{shape[1]}x{shape[0]}"


def is_shadow(mask: Mask) -> np.ndarray:
    return mask > MID_GRAY


def encode_mask(shadow: np.ndarray) -> Mask:
    return np.multiply(shadow, 255, dtype=np.uint8, casting="unsafe")


def encode_soft_mask(probability: np.ndarray) -> Mask:
    """Sets a low probability to 0, so that a remover leaves most of an image unchanged."""
    return to_bytes(probability * (probability > _MIN_PROBABILITY))


def convert_to_gray(image: RgbImage) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def resize_image(image: np.ndarray, shape: Shape) -> np.ndarray:
    """Resizes to `shape`, by area averaging along a downsampled axis and linearly along an upsampled one."""
    height, width = shape[:2]
    downsampled_size = min(width, image.shape[1]), min(height, image.shape[0])
    if downsampled_size != image.shape[1::-1]:
        image = cv2.resize(image, downsampled_size, interpolation=cv2.INTER_AREA)
    if downsampled_size != (width, height):
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return image


def resize_to_match(image: np.ndarray, shape: Shape, path: object) -> np.ndarray:
    """Resizes the mask or target read from `path` to its image's `shape`, which must have its aspect ratio."""
    (height, width), (expected_height, expected_width) = image.shape[:2], shape[:2]
    tolerance = max(height, width, expected_height, expected_width)  # One pixel of rounding in the smaller image.
    if abs(height * expected_width - width * expected_height) > tolerance:
        raise SiltError(
            f"{path}: is {format_size(image.shape)} but its image is {format_size(shape)}. "
            "Rotate or crop it to match the image as a viewer shows it."
        )
    return resize_image(image, shape)


def to_bytes(values: np.ndarray, *, white: float = 1) -> np.ndarray:
    """Rounds values from 0 to `white` to 8 bits, clipping any beyond.

    Example:
        >>> silt_jax.images.to_bytes(np.array([0, 0.5, 1.2]))
        array([  0, 128, 255], dtype=uint8)
    """
    if values.ndim > 1 and values.size > 4 * _STRIP_PIXELS and len(strips := split_rows(values.shape)) > 1:
        return np.concatenate([to_bytes(values[rows], white=white) for rows in strips])
    scaled = values * np.float32(255 / white)
    return np.rint(np.clip(scaled, 0, 255, out=scaled), out=scaled).astype(np.uint8)


def split_rows(shape: Shape) -> list[slice]:
    """Returns strips of at most `_STRIP_PIXELS` pixels, or of one row, which bound the size of float temporaries."""
    step = max(1, _STRIP_PIXELS // shape[1])
    return [slice(top, min(top + step, shape[0])) for top in range(0, shape[0], step)]


def limit_longest_side(shape: Shape, longest: int) -> Shape:
    """Returns the height and width of `shape`, scaled down so that neither exceeds `longest`."""
    scale = min(1, longest / max(shape[:2]))
    return tuple(max(1, round(side * scale)) for side in shape[:2])


def upsample_in_strips(low_res: np.ndarray, shape: Shape) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields the rows and values of each strip of the float32 `low_res`, resized to `shape` only vertically."""
    low_res = resize_image(low_res, (min(len(low_res), shape[0]), low_res.shape[1]))
    positions = (np.arange(shape[0]) + 0.5) * len(low_res) / shape[0] - 0.5
    upper_rows = np.floor(positions).astype(int)
    weights = (positions - upper_rows).astype(np.float32).reshape(-1, *[1] * (low_res.ndim - 1))
    for rows in split_rows(shape):
        upper, lower = (low_res[np.clip(upper_rows[rows] + n, 0, len(low_res) - 1)] for n in (0, 1))
        yield rows, upper + weights[rows] * (lower - upper)
