"""Corrupts true masks in several ways, to check that label tuning is not fitted to one kind of noise.

python benchmarks/label_noise.py TRUE_MASKS OUT               writes OUT/{left_out,too_large,empty,stray_blobs}
python benchmarks/label_noise.py TRUE_MASKS OUT --images DIR  and OUT/{dark_regions,weak_detector}
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.host import storage
from silt_jax.images import discovery
from silt_jax.labels.sets import read_mask


def drop_components(random: np.random.Generator, mask: images.Mask) -> images.Mask:
    """Omits each connected component with probability 0.25."""
    count, components = cv2.connectedComponents(mask)
    return mask * (random.random(count) >= 0.25)[components]


def dilate_mask(random: np.random.Generator, mask: images.Mask) -> images.Mask:
    """Moves the contour outward by 2 to 5% of the shorter side."""
    diameter = 2 * round(random.uniform(0.02, 0.05) * min(mask.shape)) + 1
    return cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter)))


def clear_mask(random: np.random.Generator, mask: images.Mask) -> images.Mask:
    """Empties the mask with probability 0.2."""
    return mask * (random.random() >= 0.2)


def add_blobs(random: np.random.Generator, mask: images.Mask) -> images.Mask:
    """Adds one to three ellipses at random positions, with semi-axes of 4 to 15% of the shorter side."""
    mask = mask.copy()
    for _ in range(random.integers(1, 4)):
        center, axes = random.random(2) * mask.shape[::-1], random.uniform(0.04, 0.15, 2) * min(mask.shape)
        cv2.ellipse(mask, (center.tolist(), (2 * axes).tolist(), random.uniform(0, 180)), 255, cv2.FILLED)
    return mask


def add_dark_regions(random: np.random.Generator, mask: images.Mask, gray: np.ndarray) -> images.Mask:
    """With probability 0.5, adds the darkest 30% of the lit pixels, after a blur of 1% of the shorter side."""
    blurred, is_lit = cv2.GaussianBlur(np.float32(gray), (0, 0), 0.01 * min(mask.shape)), mask == 0
    if random.random() >= 0.5 or not is_lit.any():
        return mask
    return mask | images.encode_mask(blurred <= np.quantile(blurred[is_lit], 0.3))


def predict_by_threshold(random: np.random.Generator, mask: images.Mask, gray: np.ndarray) -> images.Mask:
    """A weak detector: Otsu's threshold on the image, blurred by 2% of the shorter side."""
    blurred = cv2.GaussianBlur(gray, (0, 0), 0.02 * min(mask.shape))
    return cv2.threshold(blurred, 0, 255, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1]


# By output directory.
MASK_NOISES = {"left_out": drop_components, "too_large": dilate_mask, "empty": clear_mask, "stray_blobs": add_blobs}
IMAGE_NOISES = {"dark_regions": add_dark_regions, "weak_detector": predict_by_threshold}


def write_noisy_masks(mask_directory: Path, output_directory: Path, image_directory: Path | None) -> None:
    image_paths = discovery.find_images(image_directory, ErrorCollector()) if image_directory else {}
    noises: dict[str, Callable[..., images.Mask]] = MASK_NOISES | (IMAGE_NOISES if image_directory else {})
    generators = {kind: np.random.default_rng([1, index]) for index, kind in enumerate(noises)}
    for name, path in discovery.find_images(mask_directory, ErrorCollector()).items():
        mask = images.encode_mask(images.is_shadow(read_mask(path)))
        for kind, add_noise in noises.items():
            inputs = [images.convert_to_gray(images.read_photo(image_paths[name]))] if kind in IMAGE_NOISES else []
            noisy_mask = add_noise(generators[kind], mask, *inputs)
            storage.write_bytes(output_directory / kind / f"{name}.png", images.encode_image(noisy_mask))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mask_directory", type=Path, metavar="TRUE_MASKS")
    parser.add_argument("output_directory", type=Path, metavar="OUT")
    parser.add_argument("--images", type=Path, dest="image_directory", metavar="DIR")
    write_noisy_masks(**vars(parser.parse_args()))
