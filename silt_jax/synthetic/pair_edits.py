"""Changes the shadow or the image quality of a pair, whether it is real or synthetic."""

import cv2
import numpy as np

from silt_jax import images
from silt_jax.synthetic.shadows import SKY_CHROMA, Pair
from silt_jax.synthetic.transforms import blur_array, compress_as_jpeg, draw_log_uniform, draw_smooth_noise


def measure_attenuation(pair: Pair, sigma: float) -> np.ndarray:
    """Returns the log ratio of the target's brightness to the image's, after blurring both by `sigma` pixels."""
    shadowed, lit = (blur_array(images.convert_to_gray(each) + np.float32(5), sigma) for each in pair[:2])
    return np.log(lit / shadowed)


def _measure_attenuation_near_mask(pair: Pair) -> np.ndarray:
    proximity = np.minimum(cv2.blur(pair.mask, (len(pair.mask) // 28 | 1,) * 2) / np.float32(64), 1)
    return measure_attenuation(pair, 0.8).clip(0, 1.2) * proximity


def _scale_image(pair: Pair, log_attenuation: np.ndarray, channel_factors: np.ndarray) -> Pair:
    gains = cv2.exp(cv2.transform(log_attenuation, -channel_factors[:, None]))
    return pair._replace(image=np.asarray(cv2.multiply(pair.image, gains, dtype=cv2.CV_8U), np.uint8))


def deepen_shadow(rng: np.random.Generator, pair: Pair) -> Pair:
    """Makes a shadow darker and more strongly colored, in proportion to its measured attenuation."""
    factors = 0.9 * rng.random() ** 2 - rng.uniform(-0.2, 0.5) * SKY_CHROMA + [0, rng.uniform(-0.08, 0.08), 0]
    return _scale_image(pair, _measure_attenuation_near_mask(pair), factors)


def vary_shadow_depth(rng: np.random.Generator, pair: Pair) -> Pair:
    """Darkens parts of a shadow smoothly, as an occluder does where it is near enough to block the ambient light."""
    noise = draw_smooth_noise(rng, pair.mask.shape, int(rng.integers(2, 6)))
    factors = rng.uniform(0.2, 0.9) * (1 + rng.uniform(-0.1, 0.3) * SKY_CHROMA)
    return _scale_image(pair, _measure_attenuation_near_mask(pair) * noise.clip(0, 2), factors)


def reduce_resolution(rng: np.random.Generator, pair: Pair) -> Pair:
    """Enlarges a small JPEG of the image, whose chroma bleeds across the contour. The target is only resized."""
    shape = pair.mask.shape
    small_shape = (round(shape[0] * rng.uniform(0.4, 0.85)),) * 2
    image, target = (images.resize_image(each, small_shape) for each in pair[:2])
    image = compress_as_jpeg(image, quality=int(rng.integers(60, 93)))
    return Pair(images.resize_image(image, shape), images.resize_image(target, shape), pair.mask)


def underexpose_shadow(rng: np.random.Generator, pair: Pair) -> Pair:
    """Darkens a shadow until sensor noise, the black point and JPEG compression compete with its texture."""
    attenuation, shape = _measure_attenuation_near_mask(pair), pair.mask.shape
    darkened = _scale_image(pair, attenuation, np.full(3, rng.uniform(0.2, 1.1))).image
    noise = rng.uniform(0.3, 2) * rng.standard_normal(shape, np.float32)[..., None]
    # A camera's denoising leaves blotches of color, several pixels wide.
    blotch_shape = (round(shape[0] / draw_log_uniform(rng, 1.5, 12)),) * 2
    blotches = cv2.resize(rng.standard_normal((*blotch_shape, 3), np.float32), shape[::-1])
    offsets = noise + rng.uniform(0, 1.8) * blotches + rng.normal(rng.uniform(-5, 2), 1, 3).astype(np.float32)
    noisy = images.to_bytes(darkened + offsets * attenuation[..., None], white=255)
    return pair._replace(image=compress_as_jpeg(noisy, quality=int(rng.integers(70, 98))))


def add_uneven_light(rng: np.random.Generator, pair: Pair) -> Pair:
    """Adds the broad, faint shadows that a hand or a phone casts on a page under several lamps."""
    noise = draw_smooth_noise(rng, pair.mask.shape, int(rng.integers(2, 6)))
    occlusion = 0.5 + 0.5 * np.tanh((noise - np.float32(rng.uniform(-0.3, 0.7))) * draw_log_uniform(rng, 0.6, 3))
    factors = rng.uniform(0.08, 0.5) * (1 + rng.uniform(-0.25, 0.1) * SKY_CHROMA)
    shaded = _scale_image(pair, occlusion - occlusion.min(), factors)
    return shaded._replace(mask=pair.mask | images.encode_mask(occlusion > 0.5))
