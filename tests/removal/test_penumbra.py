import numpy as np

from silt_jax.images import guided_filter
from silt_jax.removal.gain.penumbra import PenumbraSmoothing

TEXTURE = np.random.default_rng(0).normal(0, 0.04, (64, 64, 1)).astype(np.float32)
EDGE_DISTANCE = (np.indices((64, 64), np.float32) * np.float32([0.6, 0.8])[:, None, None]).sum(axis=0)[..., None] - 45


def create_edge_gain(width):
    return np.clip(0.5 + EDGE_DISTANCE / width, 0, 1) * np.float32([1.1, 1, 0.9])


def test_smoothing_removes_texture_from_the_gain_of_a_soft_edge_but_not_of_a_hard_one():
    soft, hard, on_edge = create_edge_gain(10), create_edge_gain(0.5), np.abs(EDGE_DISTANCE[..., 0]) < 2
    assert (PenumbraSmoothing()(soft - TEXTURE) - soft)[on_edge].std() < 0.5 * TEXTURE.std()
    assert np.abs(PenumbraSmoothing()(hard - TEXTURE) - (hard - TEXTURE))[on_edge].mean() < 0.001
    assert not PenumbraSmoothing()(soft)[EDGE_DISTANCE[..., 0] < -8].any()


def test_guided_upsampling_adds_no_texture_to_a_linear_ramp():
    light = np.tile(np.linspace(0.3, 1, 256, dtype=np.float32), (256, 1))
    gray = (light * np.random.default_rng(0).normal(180, 10, light.shape)).astype(np.uint8)
    low_res = light.reshape(16, 16, 16, 16).mean(axis=(1, 3))
    np.testing.assert_allclose(
        guided_filter.upsample_with_detail(low_res, gray)[:, 48:-48], light[:, 48:-48], atol=1e-3
    )
