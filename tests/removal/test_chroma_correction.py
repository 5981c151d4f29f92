import jax
import numpy as np

from silt_jax.removal.gain.chroma_correction import ChromaCorrection
from silt_jax.removal.gain.log_gain import compute_chroma

SAND, RED = np.log([0.8, 0.7, 0.55]), np.log([0.7, 0.1, 0.1])


def fill_region(color, region):
    return (np.reshape(color, (1, 3, 1, 1)) * region).astype(np.float32)


def test_color_cast_is_removed_while_real_colors_luminance_and_lit_pixels_are_preserved():
    shadow, ball = np.zeros((2, 64, 64))
    shadow[8:40, 8:40], ball[12:20, 12:20] = 1, 1
    shadow_free, darkening = fill_region(SAND, 1 - ball) + fill_region(RED, ball), fill_region([1.3, 1, 0.7], shadow)
    gain = darkening + fill_region([-0.1, 0.05, 0.05], shadow)  # Gives the sand a turquoise cast.
    offset = np.asarray(jax.jit(ChromaCorrection().compute_offset)(shadow_free - darkening, gain))
    assert np.abs(compute_chroma(gain + offset - darkening))[0, :, 30, 30].max() < 0.015
    assert np.abs(offset[0, :, 16, 16]).max() < 0.02
    assert np.abs(offset.mean(axis=1)).max() < 1e-5 and not offset[..., shadow == 0].any()


def test_offset_is_zero_if_every_pixel_is_shadow():
    shadow = np.ones((32, 32))
    assert not jax.jit(ChromaCorrection().compute_offset)(
        fill_region(SAND, shadow), fill_region([1.2, 1, 0.8], shadow)
    ).any()
