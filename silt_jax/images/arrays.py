"""Images as NumPy arrays, JAX arrays or PyTorch tensors. It imports neither JAX nor PyTorch."""

from typing import Any

import numpy as np

from silt_jax.images.raster import Raster

_CHANNEL_COUNTS = (1, 2, 3, 4)  # Gray, gray with alpha, RGB and RGBA.
_FLOAT_TOLERANCE = 1e-3  # Outside [0, 1], for the rounding errors of resampling.


def _is_tensor(array: Any) -> bool:
    return hasattr(array, "new_tensor")


def convert_to_numpy(array: Any) -> np.ndarray:
    """bfloat16, which NumPy lacks, becomes float32."""
    is_bfloat16 = str(getattr(array, "dtype", "")).endswith("bfloat16")
    if _is_tensor(array):
        array = (array.float() if is_bfloat16 else array).numpy(force=True)
    return np.asarray(array, np.float32 if is_bfloat16 else None)


def convert_like(result: np.ndarray, example: Any) -> Any:
    """Returns `result` with the array type and the dtype of `example`."""
    if _is_tensor(example):
        return example.new_tensor(result)
    namespace = example.__array_namespace__() if hasattr(example, "__array_namespace__") else np
    return namespace.asarray(result, getattr(example, "dtype", None))


def convert_to_raster(array: np.ndarray) -> Raster:
    """Returns the raster that a file with these pixels would give. Raises ValueError if it is not an image."""
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[-1] not in _CHANNEL_COUNTS:
        is_channels_first = array.ndim == 3 and len(array) in _CHANNEL_COUNTS
        raise ValueError(
            f"An image must be [h, w] or [h, w, c] with 1 to 4 channels, not {array.dtype} {array.shape}. "
            + ("Move its channels to the last axis." if is_channels_first else "A batch needs the axes [n, h, w, c].")
        )
    bands = np.atleast_3d(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))
    if bands.dtype not in (np.uint8, np.uint16) and bands.dtype.kind != "f":
        raise ValueError(
            f"An image must be uint8, uint16, or floats in [0, 1], not {array.dtype} {array.shape}. Convert it."
        )
    raster = Raster(bands, alpha=bands.shape[-1] - 1 if bands.shape[-1] in (2, 4) else None)
    if bands.dtype.kind == "f":
        low, high = np.fmin.reduce(bands, axis=None), np.fmax.reduce(bands, axis=None)  # NaN marks an invalid pixel.
        if low < -_FLOAT_TOLERANCE or high > 1 + _FLOAT_TOLERANCE:
            raise ValueError(
                f"A float image must be in [0, 1], but its range is [{low:g}, {high:g}]. "
                "Divide it by 255, undo its normalization, or clip it."
            )
    raster.white = raster.infer_white_level()
    return raster
