import jax
import numpy as np

from silt_jax.models.folding import INPUT_MEAN, Affine, fold_layer_norm
from silt_jax.models.layers import apply_convolution, standardize_features


def test_folded_kernel_matches_layer_norm_and_convolution_in_value_and_gradient():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 4, 4, 6), np.float32)
    norm, layer = (
        Affine(*(rng.standard_normal(array_shape, np.float32) for array_shape in (shape, shape[-1])))
        for shape in ((6,), (2, 2, 6, 5))
    )

    def compute_unfolded_loss(norm, layer):
        return jax.numpy.sin(
            apply_convolution(standardize_features(x) * norm.weight + norm.bias, layer.weight, 2) + layer.bias
        ).sum()

    def compute_folded_loss(norm, layer):
        return jax.numpy.sin(
            apply_convolution(standardize_features(x, mean=INPUT_MEAN), fold_layer_norm(norm, layer), 2)
        ).sum()

    expected, actual = (
        jax.tree.leaves(jax.jit(jax.value_and_grad(loss_fn, (0, 1)))(norm, layer))
        for loss_fn in (compute_unfolded_loss, compute_folded_loss)
    )
    for actual_leaf, expected_leaf in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_leaf, expected_leaf, atol=1e-3)
