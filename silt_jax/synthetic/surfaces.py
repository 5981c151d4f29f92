"""Procedural shadow-free surfaces, with the dark regions that a detector mistakes for shadow."""

import string
from collections.abc import Sequence

import cv2
import numpy as np

from silt_jax import images
from silt_jax.synthetic.transforms import (
    blur_array,
    draw_log_uniform,
    draw_perspective,
    draw_smooth_noise,
    underexpose_image,
)

_FONTS = (cv2.FONT_HERSHEY_SIMPLEX, cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_COMPLEX, cv2.FONT_HERSHEY_TRIPLEX)
_CHARACTERS = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 24)


def draw_wall(rng: np.random.Generator, size: int) -> images.RgbImage:
    """Draws a plain wall: one pale color, with gradual falloff and fine texture."""
    color = rng.uniform(0.5, 0.95) * np.exp(rng.normal(0, rng.uniform(0, 0.15), 3))
    texture = blur_array(rng.standard_normal((size, size), np.float32), rng.uniform(0.4, 1.2))
    shading = 1 + rng.uniform(0, 0.07) * draw_smooth_noise(rng, (size, size), 2) + rng.uniform(0, 0.06) * texture
    return images.to_bytes(shading[..., None] * color.astype(np.float32))


def draw_page(rng: np.random.Generator, table: images.RgbImage, figure: images.RgbImage) -> images.RgbImage:
    """Draws a page of text, with `figure` and solid boxes printed on it, lying on the square image `table`."""
    size = len(table)
    side, line_height = 2 * size, round(2 * size * draw_log_uniform(rng, 0.02, 0.08))
    page, font = np.full((side, side, 3), 255, np.uint8), _FONTS[rng.integers(len(_FONTS))]
    ink = rng.integers(0, 90, 3).tolist()
    for y in range(side // 12, side * 11 // 12, line_height):
        text = "".join(rng.choice(_CHARACTERS, round(rng.choice([0, 1, 1.7, 1.7, 1.7]) * side / line_height)))
        cv2.putText(page, text, (side // 12, y), font, line_height / 42, ink, 1 + line_height // 24, cv2.LINE_AA)
    for _ in range(rng.integers(4)):
        (top, left), (height, width) = rng.integers(0, side * 2 // 3, 2), rng.integers(side // 16, side // 3, 2)
        content = images.resize_image(figure, (height, width)) if rng.random() < 0.5 else rng.integers(0, 220, 3)
        page[top : top + height, left : left + width] = content
    paper = cv2.multiply(images.resize_image(page, (size, size)), draw_wall(rng, size), scale=1 / 235)
    homography = draw_perspective(rng, size, max_angle=15)
    scene = cv2.warpPerspective(paper, homography, (size, size), dst=table.copy(), borderMode=cv2.BORDER_TRANSPARENT)
    return np.asarray(scene, np.uint8)


def draw_paving(rng: np.random.Generator, textures: Sequence[images.RgbImage]) -> images.RgbImage:
    """Draws tiles, bricks or painted bands in perspective. Each has one of the square `textures`, randomly tinted."""
    size = len(textures[0])
    rows, columns = np.indices((size, size), np.float32)
    points = cv2.perspectiveTransform(np.dstack([columns, rows]), draw_perspective(rng, size))
    tile_height = size * draw_log_uniform(rng, 0.07, 0.9)
    tile_size = np.array([tile_height * rng.choice([1, 1, 2, 30]), tile_height], np.float32)
    u, v = np.moveaxis(points / tile_size + rng.random(2, np.float32), -1, 0)
    u += rng.choice([0, 0.5]) * np.floor(v)  # A running bond.
    tile_indices = (np.floor(u).astype(int) * 7 + np.floor(v).astype(int) * 31) % 256

    albedos = np.stack([_tint_texture(rng, texture) for texture in textures])
    albedo_indices = rng.choice(len(albedos), 256, p=rng.dirichlet([2] * len(albedos)))[tile_indices]
    paving = np.take_along_axis(albedos, albedo_indices[None, ..., None], 0)[0]
    paving *= np.exp(rng.normal(0, rng.uniform(0, 0.15), 256), dtype=np.float32)[tile_indices][..., None]
    distance_to_joint = np.minimum(np.abs(u - np.rint(u)) * tile_size[0], np.abs(v - np.rint(v)) * tile_size[1])
    joint_width = min(draw_log_uniform(rng, 0.001, 0.02) * size, tile_height / 20)
    joints = np.clip(joint_width + 0.5 - distance_to_joint, 0, 1)[..., None]
    joint_color = 0.85 if joint_width > 0.008 * size else rng.uniform(0.15, 0.8)  # A wide one is a painted line.
    return images.to_bytes(blur_array(paving + joints * (joint_color - paving), 0.5))


def paste_flat_objects(rng: np.random.Generator, image: images.RgbImage, texture: images.RgbImage) -> images.RgbImage:
    """Pastes dark ellipses and rectangles, like lids, mats and labels. Unlike a shadow, they hide the surface."""
    size = len(image)
    for _ in range(rng.integers(1, 5)):
        mask, length = np.zeros((size, size), np.uint8), size * draw_log_uniform(rng, 0.06, 0.4)
        box = tuple(rng.uniform(0, size, 2)), (length, length * rng.uniform(0.3, 1)), rng.uniform(0, 180)
        if rng.random() < 0.6:
            cv2.ellipse(mask, box, 255, -1, cv2.LINE_AA)
        else:
            cv2.fillConvexPoly(mask, np.rint(cv2.boxPoints(box)).astype(np.int32), 255, cv2.LINE_AA)
        color = draw_log_uniform(rng, 0.08, 0.45) * np.exp(rng.normal(0, 0.4, 3), dtype=np.float32)
        shading = ((texture + np.float32(1)) / texture.mean()) ** max(0.0, rng.uniform(-0.7, 0.7))
        alpha = blur_array(mask / np.float32(255), rng.uniform(0.4, 1.3))
        image = np.asarray(cv2.blendLinear(images.to_bytes(shading * color), image, alpha, 1 - alpha), np.uint8)
    return image


def compose_portrait(
    rng: np.random.Generator, face: images.RgbImage, backdrop: images.RgbImage
) -> tuple[images.RgbImage, np.ndarray]:
    """Turns a centered studio portrait into a close-up in directional light, in front of the square `backdrop`.

    Returns the image, and the fraction of each pixel that the person covers.
    """
    size, side = len(backdrop), round(len(face) * rng.uniform(0.42, 0.7))
    top, left = np.rint((len(face) - side) * rng.uniform(0.35, 0.65, 2)).astype(int)
    rows, columns = (np.indices((size, size), np.float32) * side / size + [[[top]], [[left]]]) / len(face) - 0.5
    crop = images.resize_image(face[top : top + side, left : left + side], (size, size))
    is_studio = (crop.min(axis=-1) > 160) & (np.ptp(crop, axis=-1) < 22) & (np.hypot(rows / 1.3, columns) > 0.13)
    alpha = blur_array(cv2.erode((~is_studio).astype(np.float32), np.ones((3, 3))), 1)
    angle = rng.uniform(-0.3, np.pi + 0.3)  # The side that faces away from the light is shaded, and stays so.
    shaded = np.tanh((np.sin(angle) * rows + np.cos(angle) * columns - rng.uniform(0.06, 0.2)) / rng.uniform(0.02, 0.1))
    shading = (1 - rng.uniform(0, 0.35) * (1 + shaded)).astype(np.float32)
    person = (crop / np.float32(220)) ** rng.uniform(1, 1.8) * rng.uniform(0.75, 1) * shading[..., None]
    scene = cv2.blendLinear(images.to_bytes(person), underexpose_image(rng, backdrop), alpha, 1 - alpha)
    return np.asarray(scene, np.uint8), alpha


def _tint_texture(rng: np.random.Generator, texture: images.RgbImage) -> np.ndarray:
    """Returns `texture` in [0, 1] with a random albedo, or with the color of a saturated paint."""
    values = texture / np.float32(255)
    if rng.random() < 0.3:
        gray = values.mean(axis=-1, keepdims=True)
        return (gray / (gray.mean() + 1e-3)) ** 0.5 * rng.uniform(0.08, 0.85, 3).astype(np.float32)
    return values * np.float32(draw_log_uniform(rng, 0.4, 1.25))
