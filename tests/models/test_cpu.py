import functools

import jax
import numpy as np
import pytest
from helpers import compute_relative_error

from silt_jax.models.cpu.depthwise import convolve_depthwise
from silt_jax.models.cpu.winograd import convolve_winograd
from silt_jax.models.layers import apply_convolution
from silt_jax.ops.arrays import convolve_nhwc

RNG = np.random.default_rng(0)


@functools.partial(jax.jit, static_argnums=0)
def compute_output_and_gradients(convolve_fn, x, kernel):
    y, vjp_fn = jax.vjp(convolve_fn, x, kernel)
    return y, *vjp_fn(np.random.default_rng(1).standard_normal(y.shape, np.float32))


def assert_matches_xla_convolution(convolve_fn, x_shape, kernel_shape, stride, padding):
    x, kernel = (RNG.standard_normal(shape, np.float32) for shape in (x_shape, kernel_shape))

    def convolve_with_xla(x, kernel):
        layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[3] // kernel.shape[2]
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, (padding,) * 2, None, None, layout, groups)

    actual, expected = (compute_output_and_gradients(each, x, kernel) for each in (convolve_fn, convolve_with_xla))
    assert max(map(compute_relative_error, actual, expected)) < 1e-5


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 1, (1, 1)), (3, 2, (0, 1)), (5, 2, (2, 2)), (5, 2, (1, 2))]
)
def test_depthwise_convolution_and_gradients_match_xla(size, stride, padding):
    def convolve_fn(x, kernel):
        return convolve_depthwise(x, kernel, stride, (padding, padding))

    assert_matches_xla_convolution(convolve_fn, (2, 12, 9, 4), (size, size, 1, 4), stride, padding)


def test_winograd_convolution_and_gradients_match_xla():
    assert_matches_xla_convolution(convolve_winograd, (2, 12, 8, 40), (3, 3, 40, 5), 1, (1, 1))


@pytest.mark.parametrize(
    ("x_shape", "kernel_shape", "stride", "uses_bfloat16"),
    [
        ((2, 8, 8, 128), (1, 1, 128, 128), 1, True),
        ((2, 16, 16, 128), (3, 3, 128, 128), 2, True),
        ((1, 8, 8, 128), (1, 1, 128, 128), 1, False),
        ((2, 8, 8, 128), (1, 1, 128, 64), 1, False),
        ((2, 16, 16, 128), (3, 3, 128, 128), 1, False),  # Winograd's transforms would amplify the rounding tenfold.
    ],
)
def test_only_large_products_use_bfloat16_and_only_where_allowed(x_shape, kernel_shape, stride, uses_bfloat16):
    x, kernel = (RNG.standard_normal(shape, np.float32) for shape in (x_shape, kernel_shape))
    padding = ((len(kernel) // 2,) * 2,) * 2
    expected = compute_output_and_gradients(lambda *inputs: convolve_nhwc(*inputs, stride, padding), x, kernel)
    for precision in (None, "bfloat16"):
        with jax.default_matmul_precision(precision):
            actual = compute_output_and_gradients(lambda *inputs: apply_convolution(*inputs, stride), x, kernel)
        *errors, kernel_gradient_error = map(compute_relative_error, actual, expected)
        minimum, maximum = (5e-4, 1e-2) if precision and uses_bfloat16 else (0, 2e-5)
        assert minimum <= min(errors) and max(errors) < maximum and kernel_gradient_error < 2e-5
