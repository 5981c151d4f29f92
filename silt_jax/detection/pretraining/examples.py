"""Draws training examples from the parts of the `mixture` dataset: augmented real shadows, and synthetic ones."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from silt_jax import images
from silt_jax.data.dataset import Dataset
from silt_jax.synthetic import shadows, silhouettes, surfaces, transforms
from silt_jax.tfds_builders.mixture import get_part_name

# The relative frequency of each kind of example, and of each background of a synthetic shadow. Set by judgment.
EXAMPLE_WEIGHTS = {"sbu": 40, "outdoor": 7, "close_up": 7, "aerial": 4, "srd": 14, "dark": 7, "synthetic": 21}
# The last rounds have more dark regions that are not shadow, against the false positives that the others leave.
FINAL_EXAMPLE_WEIGHTS = EXAMPLE_WEIGHTS | {"dark": 10, "flat_objects": 10}
_BACKGROUND_WEIGHTS = {
    "paving": 36,
    "ground": 16,
    "overcast": 10,
    "dark": 4,
    "wall": 8,
    "page": 10,
    "receipt": 4,
    "face": 8,
}
_TOP_DOWN_PARTS = ("aerial", "srd", "ground")  # These have no upright orientation.
_MIN_CROP_FRACTION = 0.55


class Example(NamedTuple):
    image: images.RgbImage
    mask: images.Mask
    ignored: images.Mask


class ExampleGenerator:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._indices = dataset, collections.defaultdict(list)
        for index, prepared in enumerate(dataset.train):
            self._indices[get_part_name(prepared.item)].append(index)
        dark_objects = (shadows.extract_dark_object(dataset[index]["image"]) for index in self._indices["dark"])
        self._occluders = list(filter(None, dark_objects))

    def draw_example(self, rng: np.random.Generator, size: int, weights: Mapping[str, float]) -> Example:
        kind = transforms.draw_name(rng, weights)
        generators = {"synthetic": self._draw_synthetic, "flat_objects": self._draw_flat_objects}
        example = generators[kind](rng, size) if kind in generators else self._draw_crop(rng, size, kind)
        if kind == "srd" and rng.random() < 0.4:  # Only SRD's masks are exact enough for this.
            example = example._replace(image=shadows.recolor_shadow(rng, example.image, example.mask))
        if kind in ("srd", "synthetic") and rng.random() < 0.2:
            example = self._insert_dark_object(rng, example)
        image = transforms.jitter_colors(rng, example.image)
        if rng.random() < (0.5 if kind == "dark" else 0.08):
            image = transforms.underexpose_image(rng, image)
        return example._replace(image=image)

    def _draw_crop(self, rng: np.random.Generator, size: int, part: str) -> Example:
        record = self._dataset[int(rng.choice(self._indices[part]))]
        arrays = (record[name] for name in Example._fields)
        crops = transforms.crop_and_flip(rng, *arrays, min_fraction=1 if rng.random() < 0.25 else _MIN_CROP_FRACTION)
        quarter_turns = int(rng.integers(4)) if part in _TOP_DOWN_PARTS else 0
        return Example(*(np.rot90(images.resize_image(crop, (size, size)), quarter_turns).copy() for crop in crops))

    def _draw_synthetic(self, rng: np.random.Generator, size: int) -> Example:
        return self._cast_shadow(rng, self._draw_background(rng, size))

    def _draw_flat_objects(self, rng: np.random.Generator, size: int) -> Example:
        background, texture = self._draw_background(rng, size), self._draw_crop(rng, size, "ground").image
        image = surfaces.paste_flat_objects(rng, background, texture)
        return self._cast_shadow(rng, image) if rng.random() < 0.45 else _create_lit_example(image)

    def _cast_shadow(self, rng: np.random.Generator, background: images.RgbImage) -> Example:
        size, shape_draw = len(background), rng.random()
        if shape_draw < 0.08:
            return _create_lit_example(background)
        if shape_draw < 0.33:
            silhouette, max_sigma = silhouettes.draw_thin_silhouette(rng, size), 0.003
        elif shape_draw < 0.5:
            silhouette, max_sigma = silhouettes.draw_silhouette(rng, size), 0.012
        else:
            silhouette, max_sigma = self._draw_crop(rng, size, rng.choice(["sbu", "srd"])).mask, 0.03
        image, _, mask = shadows.cast_shadow(rng, background, silhouette, max_sigma=max_sigma)
        return Example(image, mask, np.zeros_like(mask))

    def _draw_background(self, rng: np.random.Generator, size: int) -> images.RgbImage:
        def draw_image(part: str) -> images.RgbImage:
            return self._draw_crop(rng, size, part).image

        generators: dict[str, Callable[[], images.RgbImage]] = {
            "paving": lambda: surfaces.draw_paving(rng, [draw_image("ground") for _ in range(rng.integers(2, 4))]),
            "wall": lambda: surfaces.draw_wall(rng, size),
            "page": lambda: surfaces.draw_page(rng, draw_image("ground"), draw_image("dark")),
        }
        kind = transforms.draw_name(rng, _BACKGROUND_WEIGHTS)
        return generators.get(kind, functools.partial(draw_image, kind))()

    def _insert_dark_object(self, rng: np.random.Generator, example: Example) -> Example:
        """Pastes a lit dark object and casts its shadow. Where the object covers a shadow, it is ignored."""
        occluder = self._occluders[rng.integers(len(self._occluders))]
        pair, is_object = shadows.insert_occluder(rng, example.image, occluder)
        object_mask = images.encode_mask(is_object)
        mask = np.asarray(cv2.max(example.mask, pair.mask), np.uint8) & ~object_mask
        return Example(pair.image, mask, example.ignored | (example.mask & object_mask))


def _create_lit_example(image: images.RgbImage) -> Example:
    return Example(image, *np.zeros((2, *image.shape[:2]), np.uint8))
