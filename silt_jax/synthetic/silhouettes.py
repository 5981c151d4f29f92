"""Procedural masks of the shapes that are rare in the data sets."""

import cv2
import numpy as np

from silt_jax import images
from silt_jax.synthetic.transforms import draw_log_uniform, draw_perspective, draw_smooth_noise


def draw_silhouette(rng: np.random.Generator, size: int) -> images.Mask:
    """Draws foliage, poles, branches and straight-sided buildings."""
    mask = np.zeros((size, size), np.uint8)
    if rng.random() < 0.5:
        foliage = sum(draw_smooth_noise(rng, mask.shape, 3 << n) * rng.uniform(0.4, 0.8) ** n for n in range(5))
        mask = images.encode_mask(np.asarray(foliage) > rng.uniform(-0.3, 1))
    elif rng.random() < 0.7:
        cv2.fillPoly(mask, [rng.integers(-size // 3, 4 * size // 3, (rng.integers(3, 7), 2))], 255)
    for _ in range(rng.integers(not mask.any(), 5)):
        start, end = rng.integers(0, size, (2, 2)).tolist()
        cv2.line(mask, start, end, 255, int(size * np.exp(rng.uniform(-4.8, -2.5))) + 1, cv2.LINE_AA)
    return mask


def draw_thin_silhouette(rng: np.random.Generator, size: int) -> images.Mask:
    """Draws a railing, wheels or a bare tree, with lines of 1 to 6 pixels for a `size` of 256."""
    canvas = np.zeros((2 * size, 2 * size), np.uint8)  # Supersampled, for lines of fractional width.
    draw_fn = (_draw_railing, _draw_wheels, _draw_tree)[rng.integers(3)]
    draw_fn(rng, canvas, draw_log_uniform(rng, 0.004, 0.022) * len(canvas))
    return cv2.warpPerspective(images.resize_image(canvas, (size, size)), draw_perspective(rng, size), (size, size))


def _draw_segment(canvas: images.Mask, start: complex, end: complex, width: float) -> None:
    """`start` and `end` are x + iy, as fractions of the side."""
    first, second = ((round(point.real * len(canvas)), round(point.imag * len(canvas))) for point in (start, end))
    cv2.line(canvas, first, second, 255, max(1, round(width)))


def _draw_railing(rng: np.random.Generator, canvas: images.Mask, width: float) -> None:
    top, bottom, slant = rng.uniform(0, 0.4), rng.uniform(0.55, 1), rng.uniform(-0.4, 0.4)
    for x in np.arange(-0.4, 1.4, rng.uniform(3, 10) * width / len(canvas)):
        _draw_segment(canvas, complex(x, top), complex(x + slant, bottom), width)
    for y in np.linspace(top, bottom, rng.integers(2, 7)):
        _draw_segment(canvas, complex(0, y), complex(1, y), width * rng.uniform(1, 2.5))


def _draw_wheels(rng: np.random.Generator, canvas: images.Mask, width: float) -> None:
    centers, radius = rng.uniform(0.15, 0.85, (rng.integers(2, 4), 2)) @ [1, 1j], rng.uniform(0.1, 0.25)
    directions = np.exp(2j * np.pi * np.linspace(0, 1, 33))
    for center in centers:
        rim = center + radius * (directions.real + 1j * rng.uniform(0.5, 1) * directions.imag)
        for index, point in enumerate(rim[1:]):
            _draw_segment(canvas, rim[index], point, 1.5 * width)
        for point in rim[:: rng.integers(2, 9)]:
            _draw_segment(canvas, center, point, width / 2)
        _draw_segment(canvas, center, centers.mean() - 0.2j, 2 * width)


def _draw_tree(rng: np.random.Generator, canvas: images.Mask, width: float) -> None:
    def draw_branch(start: complex, direction: complex, width: float, depth: int) -> None:
        _draw_segment(canvas, start, start + direction, width)
        for _ in range(rng.integers(2, 4) if depth else 0):
            rotation = rng.uniform(0.6, 0.85) * np.exp(1j * rng.normal(0, 0.6))
            draw_branch(start + direction * rng.uniform(0.6, 1), direction * rotation, 0.62 * width, depth - 1)

    draw_branch(complex(rng.uniform(0.3, 0.7), 1), -0.4j, 4 * width, int(rng.integers(2, 5)))
