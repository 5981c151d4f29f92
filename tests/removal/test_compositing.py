import numpy as np

from silt_jax import images
from silt_jax.removal.compositing import Compositor
from silt_jax.removal.windows import create_full_window


def test_gain_amplifies_texture_but_not_chroma_noise():
    rng, shape = np.random.default_rng(0), (512, 512)
    texture, noise = rng.integers(-8, 9, (*shape, 1)), rng.integers(-4, 5, (*shape, 1)) * [1, 0, -1]
    compositor = Compositor(images.Raster((np.array([35, 45, 55]) + texture + noise).astype(np.uint8)))
    compositor.apply_gain(create_full_window(shape), np.full((64, 64, 3), np.log(3), np.float32))
    result = compositor.raster.rgb.astype(float)
    np.testing.assert_allclose(result.mean(axis=(0, 1)), [115.2, 145.2, 175.2], atol=0.5)  # 3 (x + 5.1) - 5.1.
    np.testing.assert_allclose(result.mean(axis=-1), 145.2 + 3 * texture[..., 0], atol=1)
    assert np.mean((result - result.mean(axis=(0, 1))) * noise) < 1.2 * np.mean(noise**2)
