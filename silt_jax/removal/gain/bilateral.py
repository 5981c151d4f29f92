"""Bilateral averages from a small set of samples to a set of query pixels, as one matrix product."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Pairwise = Float[Array, "*batch samples queries"]


def flatten_pixels(channels: Float[Array, "*batch c h w"]) -> Float[Array, "*batch c h*w"]:
    return channels.reshape(*channels.shape[:-2], -1)


def compute_pixel_centers(height: int, width: int) -> Float[Array, "2 height*width"]:
    """Returns each pixel's row and column, as fractions of the sides."""
    return flatten_pixels((jnp.indices((height, width)) + 0.5) / jnp.array([height, width])[:, None, None])


def compute_squared_distances(
    samples: Float[Array, "*batch c samples"], queries: Float[Array, "*batch c queries"]
) -> Pairwise:
    # Without the barrier, XLA would recompute the features for each pair.
    samples, queries = jax.lax.optimization_barrier((samples, queries))
    channel_pairs = zip(jnp.unstack(samples, axis=-2), jnp.unstack(queries, axis=-2), strict=True)
    return sum((jnp.square(a[..., :, None] - b[..., None, :]) for a, b in channel_pairs), jnp.zeros(()))


def compute_spatial_kernel(sample_shape: tuple[int, int], query_shape: tuple[int, int], sigma: float) -> Pairwise:
    """Returns `(1 + d² / sigma²)⁻²` between two grids over one image. `d` and `sigma` are fractions of the side."""
    # With a batch axis, XLA fuses this kernel with a batched range kernel, which is faster on a CPU.
    samples, queries = (compute_pixel_centers(*shape)[None] for shape in (sample_shape, query_shape))
    return 1 / jnp.square(1 + compute_squared_distances(samples, queries) / sigma**2)


def compute_bilateral_average(
    values: Float[Array, "*batch c samples"],
    confidence: Float[Array, "*batch 1 samples"],
    kernel: Pairwise,
    *,
    origin: Array | float = 0.0,
    prior_weight: Array | float = 0.0,
) -> Float[Array, "*batch c queries"]:
    """Returns `sum(w * (values - origin)) / (sum(w) + prior_weight)` over the samples, with `w = confidence * kernel`.

    Args:
        values: The value of each sample.
        confidence: The weight of each sample.
        kernel: The product of the spatial and range kernels.
        origin: The value from which each query's result is measured.
        prior_weight: The weight of `origin` itself, which shrinks the result toward 0 where few samples match.
    """
    sums = jnp.concatenate([values * confidence, confidence], axis=-2) @ kernel
    weighted_sum, total_weight = sums[..., :-1, :], sums[..., -1:, :]
    return (weighted_sum - total_weight * origin) / (total_weight + prior_weight)
