"""Synthetic shadows on real images.

`render_penumbra` and `apply_occlusion` are the image formation model, on NumPy or JAX arrays. The other functions draw
its parameters on the host. removal/augmentation.py draws them on the device.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from silt_jax import images
from silt_jax.synthetic.transforms import (
    ArrayT,
    blur_array,
    compress_as_jpeg,
    draw_smooth_noise,
    jitter_colors,
    scale_saturation,
)

Occluder = tuple[images.RgbImage, images.Mask]  # An image, and the mask of an object in it.

_GAMMA = 2.2  # Approximates the conversion from sRGB values to linear light.
_LINEAR_LEVELS = np.linspace(0, 1, 256, dtype=np.float32) ** _GAMMA
_AMBIENT_SHAPE = (64, 64)  # The ambient light is smooth, so it is drawn at this size.
_DARK_THRESHOLD = 80  # In 8-bit levels. Black fur and paint stay under it in daylight.
SKY_CHROMA = np.array([-1.0, 0, 1.2])  # The direction of skylight's color relative to sunlight's, in log RGB.


class Pair(NamedTuple):
    image: images.RgbImage
    shadow_free: images.RgbImage
    mask: images.Mask


class Style(NamedTuple):
    """The light and the image processing with which a shadow is rendered."""

    depths: tuple[float, float]  # The range of the log ratio of all light to the light in the shadow.
    sky_tints: tuple[float, float] = (-0.05, 0.17)  # The range of the factor on `SKY_CHROMA`, per unit of depth.
    min_sigma: float = 0.0012  # Of the penumbra, as a fraction of the side.
    edge_slope: float = 1  # The factor by which the penumbra is narrowed.
    edge_gamma: float = 1  # At `_GAMMA`, the penumbra is linear in sRGB values, as that of a downsampled image is.
    min_sharpening: float = 0


SUNLIGHT, INDOOR_LIGHT = Style((0.6, 3.4)), Style((0.25, 1.8))


def draw_high_contrast_style(rng: np.random.Generator) -> Style:
    """Returns the style of a deep, saturated shadow: soft as a studio's, or hard as in a downsampled, edited image."""
    style = Style(depths=(1.8, 4.4), sky_tints=(-0.15, 0.36), edge_gamma=rng.uniform(1, _GAMMA))
    if rng.random() < 0.25:
        return style._replace(min_sigma=rng.uniform(0.006, 0.018))
    return style._replace(edge_slope=max(1, rng.uniform(0.3, 3.5)), min_sharpening=max(0, rng.uniform(-0.3, 0.9)))


def render_penumbra(
    mask: ArrayT, sigmas: tuple[float, float], softness: ArrayT, *, blur_fn: Callable[[ArrayT, float], ArrayT]
) -> ArrayT:
    """Returns the fraction of direct light that `mask` blocks. `softness`, in [0, 1], blends the two blurs."""
    return (1 - softness) * blur_fn(mask, sigmas[0]) + softness * blur_fn(mask, sigmas[1])


def apply_occlusion(light: ArrayT, occlusion: ArrayT, ambient_fraction: ArrayT) -> ArrayT:
    """Scales `light` `[h, w, 3]` by 1 where `occlusion` `[h, w]` is 0, and by `ambient_fraction` where it is 1."""
    return light * (1 + occlusion[..., None] * (ambient_fraction - 1))


def cast_shadow(
    rng: np.random.Generator,
    image: images.RgbImage,
    silhouette: images.Mask,
    *,
    max_sigma: float = 0.02,
    style: Style = SUNLIGHT,
    coverage: np.ndarray | float = 1,
) -> Pair:
    """Casts the randomly transformed `silhouette` on the fraction `coverage` of each pixel.

    `max_sigma` limits the penumbra, as a fraction of the side, unless `style` needs a wider one.
    """
    mask = _transform_silhouette(rng, silhouette, image.shape[:2])
    return _render_pair(rng, image, _draw_occlusion(rng, mask, style, max_sigma) * coverage, style)


def recolor_shadow(rng: np.random.Generator, image: images.RgbImage, mask: images.Mask) -> images.RgbImage:
    """Makes the shadow that `mask` marks deeper or fainter, and usually bluer, as under a clear sky."""
    log_gain = rng.uniform(-0.7, 0.15) + rng.uniform(-0.08, 0.4) * SKY_CHROMA
    occlusion = blur_array(mask / np.float32(255), 1)
    return images.to_bytes(apply_occlusion(image / np.float32(255), occlusion, np.exp(log_gain, dtype=np.float32)))


def draw_second_shadow(
    rng: np.random.Generator, silhouette: images.Mask, shape: images.Shape
) -> tuple[np.ndarray, images.Mask]:
    """Returns the factors `[h, w, 3]` by which another lamp's shadow scales 8-bit values, and its mask."""
    occlusion = _draw_occlusion(rng, _transform_silhouette(rng, silhouette, shape), SUNLIGHT, 0.02)
    attenuation = 1 - np.exp(rng.normal(0, 0.05, 3) - rng.uniform(0.15, 0.6))
    return 1 - cv2.transform(occlusion, attenuation[:, None]), images.encode_mask(occlusion > 0.5)


def _draw_occlusion(rng: np.random.Generator, mask: np.ndarray, style: Style, max_sigma: float) -> np.ndarray:
    """Returns the fraction of direct light that is blocked. A penumbra widens with the distance from its occluder."""
    low, high = np.log([style.min_sigma, max(max_sigma, 2 * style.min_sigma)])
    near_sigma, far_sigma = np.sort(min(mask.shape) * np.exp(rng.uniform(low, high, 2)))
    distance = np.clip(0.5 + 0.5 * draw_smooth_noise(rng, mask.shape, 2), 0, 1)
    return render_penumbra(mask, (near_sigma, far_sigma), distance, blur_fn=blur_array)


def _render_pair(rng: np.random.Generator, image: images.RgbImage, occlusion: np.ndarray, style: Style) -> Pair:
    """Renders the scene with and without the shadow, through one random camera model."""
    shape = _AMBIENT_SHAPE
    occlusion = 1 - np.clip(0.5 + style.edge_slope * (0.5 - occlusion), 0, 1) ** style.edge_gamma
    # Skylight and bounced light remain, and less where the sky is hidden.
    depth = rng.uniform(*style.depths)
    chroma = depth * (rng.uniform(*style.sky_tints) * SKY_CHROMA + rng.normal(0, 0.012, 3))
    # Lamps and colored surfaces light a shadow too, unevenly.
    bounce = rng.uniform(0, 1) ** 3 * (rng.normal(0, 0.15, 3) - rng.uniform(0, 0.4) * SKY_CHROMA)
    chroma = chroma + (bounce - bounce.mean()) * (1 + 0.4 * draw_smooth_noise(rng, shape, 3))[..., None]
    sky_occlusion = images.resize_image(blur_array(images.resize_image(occlusion, (32, 32)), 2), shape) - 0.7
    depth_scale = 1 + rng.uniform(0, 0.4) * sky_occlusion + rng.uniform(0, 0.12) * draw_smooth_noise(rng, shape, 4)
    ambient_fraction = images.resize_image(
        np.exp(chroma - depth * depth_scale[..., None], dtype=np.float32), image.shape
    )

    light = cv2.LUT(image, _LINEAR_LEVELS * rng.uniform(0.8, 1.3))
    contrast, flare, saturation = rng.uniform(-0.1, 0.45), rng.uniform(0, 0.004), rng.uniform(0.9, 1.35)
    black_point = max(0.0, rng.normal(0, 0.04))  # Clips a deep shadow's weakest channel.
    sharpening = max(style.min_sharpening, rng.normal(0, 0.6))  # Leaves a halo at edges.
    sharpening_sigma = rng.uniform(0.6, 1.3)

    def apply_camera_response(light: np.ndarray) -> np.ndarray:
        values = (np.minimum(light + flare, 1) ** (1 / _GAMMA) - black_point) / (1 - black_point)
        values += contrast * values * (1 - values) * (2 * values - 1)
        values += sharpening * (values - blur_array(values, sharpening_sigma))
        return scale_saturation(values, saturation)

    shadowed = apply_camera_response(apply_occlusion(light, occlusion, ambient_fraction))
    shadowed += rng.uniform(0, 0.008) * occlusion[..., None] * rng.standard_normal(image.shape, np.float32)
    decoded = compress_as_jpeg(images.to_bytes(shadowed), quality=int(rng.integers(75, 100)))
    return Pair(decoded, images.to_bytes(apply_camera_response(light)), images.encode_mask(occlusion > 0.5))


def extract_dark_object(image: images.RgbImage) -> Occluder | None:
    """Returns the largest dark object of a shadow-free image, or None if it is too small, too large or cut off."""
    dark = images.encode_mask(blur_array(image.max(axis=-1), 1) < _DARK_THRESHOLD)
    dark = cv2.morphologyEx(cv2.morphologyEx(dark, cv2.MORPH_CLOSE, np.ones((5, 5))), cv2.MORPH_OPEN, np.ones((3, 3)))
    mask = np.zeros_like(dark)
    contours, _ = cv2.findContours(dark, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(mask, sorted(contours, key=cv2.contourArea)[-1:], -1, 255, -1)
    border_fraction = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean() / 255
    return (image, mask) if 0.06 < mask.mean() / 255 < 0.6 and border_fraction < 0.25 else None


def insert_occluder(
    rng: np.random.Generator, image: images.RgbImage, occluder: Occluder, style: Style = SUNLIGHT
) -> tuple[Pair, np.ndarray]:
    """Pastes `occluder` into `image` and casts its shadow. Returns the pair and the object's boolean mask."""
    (height, width, _), (object_image, object_mask) = image.shape, occluder
    left, top, object_width, object_height = cv2.boundingRect(object_mask)
    scale = rng.uniform(0.25, 0.6) * min(height, width) / max(object_width, object_height)
    anchor = np.array([left + object_width / 2, top + 0.8 * object_height])  # Where the object meets the ground.
    position = rng.uniform((0.25, 0.45), (0.75, 0.85)) * (width, height)

    def warp_array(array: np.ndarray, matrix: np.ndarray, shift: np.ndarray) -> np.ndarray:
        transform = np.column_stack([scale * matrix, shift - scale * matrix @ anchor])
        return cv2.warpAffine(array, transform, (width, height))

    angle, length = rng.uniform(0, 2 * np.pi), rng.uniform(0.4, 1.4)
    shear = np.array(
        [[1, length * np.cos(angle)], [0, length * np.copysign(max(abs(np.sin(angle)), 0.4), np.sin(angle))]]
    )
    shadow = warp_array(object_mask, shear, position + rng.normal(0, 0.05 * scale * object_width, 2)) / np.float32(255)
    alpha = blur_array(cv2.erode(warp_array(object_mask, np.eye(2), position), np.ones((2, 2))), 0.6) / np.float32(255)
    pasted = cv2.blendLinear(warp_array(jitter_colors(rng, object_image), np.eye(2), position), image, alpha, 1 - alpha)
    return _render_pair(rng, pasted, _draw_occlusion(rng, shadow, style, 0.008) * (1 - alpha), style), alpha > 0.5


def cast_shadow_behind(
    rng: np.random.Generator,
    image: images.RgbImage,
    silhouette: images.Mask,
    occluder: Occluder,
    style: Style = SUNLIGHT,
) -> Pair:
    """Casts a shadow that the lit `occluder` partly hides, so that part of its contour is not a shadow edge."""
    shape, (object_image, object_mask) = image.shape[:2], occluder
    alpha = blur_array(_transform_silhouette(rng, object_mask, shape), 0.6)
    pasted = cv2.blendLinear(images.resize_image(object_image, shape), image, alpha, 1 - alpha)
    occlusion = _draw_occlusion(rng, _transform_silhouette(rng, silhouette, shape), style, 0.01)
    return _render_pair(rng, pasted, occlusion * (1 - alpha), style)


def _transform_silhouette(rng: np.random.Generator, silhouette: images.Mask, shape: images.Shape) -> np.ndarray:
    """Of three random similarity transforms of `silhouette`, returns the one whose area is nearest 1/3 of `shape`."""
    (height, width), mask = shape, images.resize_image(silhouette, shape) / np.float32(255)

    def draw_candidate() -> np.ndarray:
        angle, scale = rng.uniform(0, 360), rng.uniform(0.7, 1.5)
        transform: np.ndarray = cv2.getRotationMatrix2D((width / 2, height / 2), angle, scale)
        transform[:, 2] += rng.normal(0, 0.12, 2) * (width, height)
        return cv2.warpAffine(mask, transform, (width, height), borderMode=cv2.BORDER_REFLECT)

    return min((draw_candidate() for _ in range(3)), key=lambda candidate: abs(candidate.mean() - 1 / 3))
