"""The augmentation inside the training step of a prior, or of a remover of formats 1 to 3, on one square example.

A resumed run must repeat its random draws, so the order and the shapes of the draws are fixed.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from silt_jax.ops.arrays import apply_gaussian_blur, scale_from_bytes
from silt_jax.removal.gain.log_gain import BLACK_LEVEL, apply_gain
from silt_jax.synthetic import shadows, transforms

SquareMask = Float[Array, "s s"]
SquareImage = Float[Array, "s s 3"]

_SYNTHETIC_PROBABILITY = 0.1  # Of replacing the real shadow with a synthetic one.
_DEEPENING_PROBABILITY = 0.35  # Many shadows in web images are far darker and bluer than any of SRD's.
_CORRUPTION_PROBABILITY = 0.4
_CONTRAST_PIVOT = 0.55  # The value that a change of contrast preserves.


def reorient_square(key: PRNGKeyArray, x: Float[Array, "s s ..."]) -> Float[Array, "s s ..."]:
    """Applies one of the eight rotations and reflections of a square."""
    flips_rows, flips_columns, transposes = jax.random.bernoulli(key, shape=(3,))
    rows, columns = jnp.indices(x.shape[:2])
    rows, columns = jnp.where(flips_rows, rows[::-1], rows), jnp.where(flips_columns, columns[:, ::-1], columns)
    # One gather. To select among flipped copies, XLA would recompute `x` for each.
    return x.at[jnp.where(transposes, columns, rows), jnp.where(transposes, rows, columns)].get(
        mode="promise_in_bounds"
    )


def _draw_smooth_noise(key: PRNGKeyArray, size: int, grid_size: int) -> SquareMask:
    return jax.image.resize(jax.random.normal(key, (grid_size, grid_size)), (size, size), "linear")


def synthesize_shadow(key: PRNGKeyArray, target: SquareImage, mask: SquareMask) -> tuple[SquareImage, SquareMask]:
    """Casts the reoriented `mask` on `target` as an uneven, bluish shadow. Returns the image and its mask."""
    orientation_key, parameter_key, noise_key = jax.random.split(key, 3)
    mask = reorient_square(orientation_key, mask)
    softness, depth, blueness = jax.random.uniform(parameter_key, (3,))
    occlusion = shadows.render_penumbra(mask, (1 / 256, 4 / 256), softness, blur_fn=apply_gaussian_blur)
    log_attenuation = (0.3 + 0.9 * depth) * (1 + 0.3 * blueness * jnp.array([0.6, 0, -1]))
    log_attenuation *= 1 + 0.1 * _draw_smooth_noise(noise_key, len(mask), 3)[..., None]
    shadowed = shadows.apply_occlusion(target + BLACK_LEVEL, occlusion, jnp.exp(-log_attenuation))
    return jnp.maximum(shadowed - BLACK_LEVEL, 0), mask


def corrupt_mask(key: PRNGKeyArray, mask: SquareMask) -> SquareMask:
    """Simulates a detector's errors: a displaced contour, lost thin parts, filled gaps, and added or dropped blobs."""
    parameter_key, threshold_key, blob_key = jax.random.split(key, 3)
    blur_draw, threshold_draw, blob_draw = jax.random.uniform(parameter_key, (3,))
    blurred = apply_gaussian_blur(mask, 7 / 256)
    threshold = jnp.clip(0.2 + 0.4 * threshold_draw + 0.15 * _draw_smooth_noise(threshold_key, len(mask), 12), 0.1, 0.9)
    displaced = jnp.where(blur_draw < 0.4, blurred, apply_gaussian_blur(mask, 2 / 256)) > threshold
    blobs = _draw_smooth_noise(blob_key, len(mask), 10)
    added, dropped = blobs + 1.5 * jnp.minimum(8 * blurred, 1) > 2.3 + blob_draw, (blobs < -1.3) & (blurred < 0.9)
    return ((displaced | added) & ~dropped).astype(mask.dtype)


def match_exposure(image: SquareImage, target: SquareImage, mask: SquareMask) -> SquareImage:
    """Scales `target` to the lit pixels of `image`. Sunlight and camera settings drift between a pair's exposures."""
    is_lit = (apply_gaussian_blur(1 - mask[::4, ::4], 10 / 256) > 0.99)[..., None]
    image_sum, target_sum = ((x[::4, ::4] * is_lit).sum(axis=(0, 1)) + 10 for x in (image, target))
    return target * image_sum / target_sum


def deepen_shadow(key: PRNGKeyArray, image: SquareImage, target: SquareImage, mask: SquareMask) -> SquareImage:
    """Makes the shadow darker, down to black, and more strongly colored, as under a lower sun or a colored lamp."""
    parameter_key, noise_key = jax.random.split(key)
    depth, blueness, greenness, noise_level = jax.random.uniform(parameter_key, (4,))
    shadowed, lit = apply_gaussian_blur(jnp.stack([image, target]).mean(axis=-1), 0.6 / 256) + BLACK_LEVEL
    log_attenuation = jnp.clip(jnp.log(lit / shadowed), 0, 1.2) * jnp.minimum(
        4 * apply_gaussian_blur(mask, 2.5 / 256), 1
    )
    channel_factors = (
        0.9 * depth**2
        + (0.85 * blueness - 0.25) * jnp.array([1, 0, -1])
        + 0.16 * (greenness - 0.5) * jnp.array([0, 1, 0])
    )
    deepened = apply_gain(image, -log_attenuation[..., None] * channel_factors)
    noise = jax.image.resize(jax.random.uniform(noise_key, (len(mask) // 4,) * 2 + (3,)) - 0.5, image.shape, "nearest")
    return jnp.clip(deepened + 0.012 * noise_level * log_attenuation[..., None] * noise, 0, 1)


def jitter_colors(key: PRNGKeyArray, image: SquareImage) -> SquareImage:
    """Varies contrast, exposure, white balance and saturation. Contrast tends to rise, as it is high in web images."""
    strength_key, parameter_key = jax.random.split(key)
    strength = jax.random.uniform(strength_key)
    draws = jax.random.normal(parameter_key, (6,)) * strength
    adjusted = transforms.adjust_colors(
        (image + 1e-3) / _CONTRAST_PIVOT,
        gamma=jnp.exp(0.25 * draws[0] + 0.15 * strength),
        channel_gains=_CONTRAST_PIVOT * jnp.exp(0.15 * draws[1] + 0.07 * draws[2:5]),
        saturation=jnp.exp(0.3 * draws[5]),
    )
    return jnp.clip(adjusted, 0, 1)


def augment_pair(
    key: PRNGKeyArray, image: Array, target: Array, mask: Array
) -> tuple[SquareImage, SquareImage, SquareMask]:
    """Returns the augmented image, target and mask in [0, 1]. The arguments are uint8, which is cheaper to reorient."""
    orientation_key, shadow_key, deepening_key, corruption_key, color_key, choice_key = jax.random.split(key, 6)
    probabilities = jnp.array([_SYNTHETIC_PROBABILITY, _DEEPENING_PROBABILITY, _CORRUPTION_PROBABILITY])
    is_synthetic, is_deepened, is_corrupted = jax.random.uniform(choice_key, (4,))[:3] < probabilities
    image, target, mask = (scale_from_bytes(reorient_square(orientation_key, x)) for x in (image, target, mask))
    target = match_exposure(image, target, mask)
    synthetic_image, synthetic_mask = synthesize_shadow(shadow_key, target, mask)
    image, mask = jnp.where(is_synthetic, synthetic_image, image), jnp.where(is_synthetic, synthetic_mask, mask)
    image = jnp.where(is_deepened, deepen_shadow(deepening_key, image, target, mask), image)
    mask = jnp.where(is_corrupted, corrupt_mask(corruption_key, mask), mask)
    return jitter_colors(color_key, image), jitter_colors(color_key, target), mask


def augment_target(key: PRNGKeyArray, image: SquareImage) -> SquareImage:
    """Reorients a shadow-free image, zooms in by up to a third, and scales its exposure."""
    orientation_key, parameter_key = jax.random.split(key)
    draws = jax.random.uniform(parameter_key, (4,))
    zoom = 1 + draws[0] / 3
    shift = draws[1:3] * (1 - zoom) * len(image)
    image = jax.image.scale_and_translate(image, image.shape, (0, 1), jnp.full(2, zoom), shift, "linear")
    return jnp.clip(reorient_square(orientation_key, image) * (0.85 + 0.3 * draws[3]), 0, 1)
