"""ICC profiles. An RGB profile is kept as metadata. CMYK and gray profiles are applied, as the result is RGB."""

import contextlib
import io

import numpy as np
from PIL import Image, ImageCms


def get_color_space(profile: object) -> bytes:
    return profile[16:20].strip() if isinstance(profile, bytes) else b""


def convert_to_rgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Converts CMYK or gray to sRGB. As in viewers, a corrupt `profile` or one for another color space is ignored."""
    with contextlib.suppress(ImageCms.PyCMSError):
        srgb = ImageCms.createProfile("sRGB")
        if profile and (converted := ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")):
            return converted
    return image.convert("RGB")


def convert_gray_to_srgb(values: np.ndarray, white: float, profile: bytes) -> np.ndarray:
    curve = np.asarray(convert_to_rgb(Image.linear_gradient("L").crop((0, 0, 1, 256)), profile))[:, 0, 1]
    if values.dtype == np.uint8:
        return curve[values]
    return np.interp(values, np.linspace(0, white, 256), curve * (white / 255)).astype(values.dtype)
