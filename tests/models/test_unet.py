import jax
import numpy as np

from silt_jax.detection.spec import Spec, merge_adapters
from silt_jax.models import adapter, initialization
from silt_jax.models.unet import GuidedHead


def test_guided_head_resolves_a_line_of_one_pixel():
    image = np.full((1, 32, 32, 3), 0.8, np.float32)
    image[:, :, 13] = 0.2
    coefficients = {"weight": np.zeros((1, 1, 2, 4), np.float32), "bias": np.float32([-2, -1, 0, 0])}
    logits = GuidedHead().apply({"params": {"coefficients": coefficients}}, np.zeros((1, 8, 8, 2), np.float32), image)
    np.testing.assert_array_equal(logits > 0, image[..., 0] < 0.5)


def test_adapters_start_as_the_identity_and_merge_into_the_weights():
    spec = Spec("dinov2_small", 32, encoder_options={"depth": 2, "width": 64, "adapter_rank": 4})
    image = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)

    def create_variables(zero):
        variables = initialization.create_random_variables(spec.create_network(), 0, zero=zero)
        variables["params"]["encoder"]["blocks.1"] |= {
            name: np.ones(64, np.float32) for name in ("ls1.gamma", "ls2.gamma")
        }
        return variables

    def embed_image(spec, variables):
        return jax.jit(lambda: spec.create_network().apply(variables, image, method="embed"))()

    trained, initial = create_variables(()), create_variables(adapter.ZERO_INITIALIZED_LAYERS)
    merged_spec, merged = merge_adapters(spec, trained)
    assert "adapters" not in merged["params"]["encoder"]
    np.testing.assert_allclose(embed_image(merged_spec, merged), embed_image(spec, trained), atol=1e-4)
    assert np.abs(embed_image(merged_spec, trained) - embed_image(spec, trained)).max() > 0.05
    np.testing.assert_equal(
        merge_adapters(spec, initial)[1]["params"]["encoder"]["blocks.1"], initial["params"]["encoder"]["blocks.1"]
    )
