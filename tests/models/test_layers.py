import functools

import jax
import numpy as np
import pytest
from helpers import compute_relative_error

from silt_jax.devices import hardware
from silt_jax.models import initialization
from silt_jax.models.denoiser import Denoiser
from silt_jax.models.encoders import ENCODERS
from silt_jax.models.encoders.efficientnet import Block
from silt_jax.models.layers import BatchNorm, Training, rematerialize_block
from silt_jax.models.unet import DecoderLevel, UNet

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("network", "extra_inputs"),
    [
        (UNet(ENCODERS["pvt_v2_b0"].clone(depths=(1, 1, 2, 1))), ()),
        (Denoiser(32, (1, 2), attention=(2,), head_channels=32, groups=8), (np.array([3, 500]),)),
    ],
)
def test_accelerator_path_in_bfloat16_matches_cpu_path(network, extra_inputs, monkeypatch):
    variables, image = initialization.create_random_variables(network, 0), RNG.random((2, 64, 64, 3), np.float32)
    expected = jax.jit(network.apply)(variables, image, *extra_inputs)
    monkeypatch.setattr(hardware, "get_hardware", lambda: hardware.Hardware("tpu", "TPU v5e"))
    actual = jax.jit(network.clone(dtype="bfloat16").apply)(variables, image, *extra_inputs)
    assert 0 < compute_relative_error(actual, expected) < 0.05


def test_batch_norm_folding_preserves_the_output(monkeypatch):
    level, inputs = DecoderLevel(4), [RNG.standard_normal((1, side, side, 3), np.float32) for side in (2, 4)]
    shapes = jax.eval_shape(level.init, jax.random.key(0), *inputs, None)
    variables = jax.tree.map(lambda leaf: RNG.uniform(0.1, 2, leaf.shape).astype(np.float32), shapes)
    expected = jax.jit(lambda: level.apply(variables, *inputs, None))()
    monkeypatch.setattr(hardware, "get_hardware", lambda: hardware.Hardware("tpu", "TPU v5e"))
    assert compute_relative_error(jax.jit(lambda: level.apply(variables, *inputs, None))(), expected) < 1e-5


def test_batch_norm_ignores_padding():
    x = np.float32([1, 3, 100]).reshape(3, 1, 1, 1)
    training = Training(jax.random.split(jax.random.key(0), 3), np.array([1.0, 1.0, 0.0]))
    y, updated = BatchNorm().apply(BatchNorm().init(jax.random.key(0), x, None), x, training, mutable="batch_stats")
    np.testing.assert_allclose(y.ravel()[:2], [-1, 1], atol=1e-4)
    # With momentum 0.1, the statistics move from (0, 1) toward the mean, 2, and the unbiased variance, 2.
    np.testing.assert_allclose(np.concatenate(jax.tree.leaves(updated)), [0.2, 1.1], rtol=1e-6)


def test_stochastic_depth_depends_on_the_example_key_and_not_on_remat():
    x = np.broadcast_to(RNG.standard_normal((4, 4, 4), np.float32), (400, 4, 4, 4))
    keys, settings = jax.random.split(jax.random.key(0), 400), (4, 3, 1, None, False, 1e-5, 0.2)
    variables = jax.jit(Block(*settings).init)(jax.random.key(0), x, None)

    def find_dropped_examples(training):
        apply = functools.partial(rematerialize_block(Block, training)(*settings).apply, mutable="batch_stats")
        return np.asarray(jax.jit(apply)(variables, x, training)[0] == x).all(axis=(1, 2, 3))

    dropped = find_dropped_examples(Training(keys, np.ones(400)))
    assert dropped.mean() == pytest.approx(0.2, abs=0.06)
    np.testing.assert_array_equal(find_dropped_examples(Training(keys[::-1], np.ones(400), remat=True)), dropped[::-1])
