"""Draws the cascade's training examples: real and synthetic pairs with inexact masks, cut into three levels."""

import collections
import copy
import math
from collections.abc import Callable

import cv2
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from silt_jax import images
from silt_jax.data.batches import Example
from silt_jax.data.dataset import Dataset
from silt_jax.errors import SiltError
from silt_jax.synthetic import mask_errors, pair_edits, shadows, silhouettes, surfaces, transforms
from silt_jax.synthetic.shadows import Pair
from silt_jax.tfds_builders.mixture import get_part_name

# Maps a key, an image, its target and its mask to a new image, target and mask.
PairAugmentation = Callable[[PRNGKeyArray, Array, Array, Array], tuple[Array, Array, Array]]

# The relative frequency of real pairs, and of each background of a synthetic shadow. Set by judgment. "ground" is the
# shadow-free image of a real pair. Only `PairMixture` has the images for the kinds of the second table.
_KIND_WEIGHTS = {"pair": 85, "ground": 15}
_MIXTURE_KIND_WEIGHTS = {
    **{"pair": 35, "ground": 6, "paving": 12, "scene": 10, "dark": 3},
    **{"wall": 7, "product": 6, "page": 9, "receipt": 2, "face": 10},
}
_PAPER_KINDS = ("page", "receipt")
_HIGH_CONTRAST_KINDS = ("ground", "paving", "scene", "wall", "product")
_INDOOR_KINDS = ("wall", "product", *_PAPER_KINDS)  # Their shadows are mostly faint and soft.
# The probability of each edit of a pair, in the order in which they are applied. Set by judgment.
_EDIT_PROBABILITIES = {
    pair_edits.deepen_shadow: 0.22,
    pair_edits.vary_shadow_depth: 0.12,
    pair_edits.underexpose_shadow: 0.1,
    pair_edits.reduce_resolution: 0.12,
}
_FACE_STYLE = shadows.Style(depths=(0.5, 2.6))
_SAMPLE_SIZE = 256
_SCENE_SCALES = (1.15, 2)  # The range of a scene's size, as a multiple of the model's.


class PairGenerator:
    def __init__(self, dataset: Dataset, image_size: int, *, is_mixture: bool, high_contrast: float = 0) -> None:
        """`high_contrast` is the fraction of the examples that have `shadows.draw_high_contrast_style`."""
        self._high_contrast = high_contrast
        self._dataset, self._image_size, self._indices = dataset, image_size, collections.defaultdict(list)
        self._weights = _MIXTURE_KIND_WEIGHTS if is_mixture else _KIND_WEIGHTS
        for index, prepared in enumerate(dataset.train):
            self._indices[get_part_name(prepared.item) if is_mixture else "pair"].append(index)
        dark_objects = (shadows.extract_dark_object(dataset[index]["image"]) for index in self._indices["dark"])
        self._occluders = list(filter(None, dark_objects))
        # Reading a record is slow, so secondary inputs come from a sample that stays in memory.
        pair_indices = self._indices["pair"]
        sample = [dataset[index] for index in pair_indices[:: math.ceil(len(pair_indices) / _SAMPLE_SIZE)]]
        self._textures = [record["target"] for record in sample]
        self._silhouettes = [images.resize_image(record["mask"], (image_size, image_size)) for record in sample]

    def draw_example(self, rng: np.random.Generator) -> Example:
        is_high_contrast = rng.spawn(1)[0].random() < self._high_contrast  # The other examples do not depend on it.
        draw_fn = self._draw_high_contrast_scene if is_high_contrast else self.draw_scene
        return cut_levels(rng, *draw_fn(rng), self._image_size)

    def draw_scene(self, rng: np.random.Generator) -> tuple[Pair, images.Mask]:
        """Returns a square pair with its true mask, and the mask that the network is given."""
        kind = transforms.draw_name(rng, self._weights)
        size = _draw_scene_size(rng, self._image_size)
        if kind == "face":  # A detector also marks hair, the shaded side of the face, and the background.
            pair = self._draw_portrait(rng, size)
            return pair, mask_errors.simulate_mask(rng, pair.mask, pair.shadow_free, false_positive_rate=1)
        if kind == "pair":
            pair = self._draw_real_pair(rng, size)
        else:
            background = self._draw_background(rng, size, kind)
            if rng.random() < (0.5 if kind == "dark" else 0.05):
                pair = Pair(background, background, np.zeros((size, size), np.uint8))
                return pair, mask_errors.simulate_false_positive(rng, background)
            pair = self._cast_shadows(rng, background, kind)
        if kind in _PAPER_KINDS and rng.random() < 0.45:
            pair = pair_edits.add_uneven_light(rng, pair)
            return pair, mask_errors.simulate_graded_mask(rng, pair)
        for edit_fn, probability in _EDIT_PROBABILITIES.items():
            pair = edit_fn(rng, pair) if rng.random() < probability else pair
        return pair, _simulate_given_mask(rng, pair, kind)

    def _draw_high_contrast_scene(self, rng: np.random.Generator) -> tuple[Pair, images.Mask]:
        weights = {kind: weight for kind, weight in self._weights.items() if kind in _HIGH_CONTRAST_KINDS}
        kind = transforms.draw_name(rng, weights)
        background = self._draw_background(rng, _draw_scene_size(rng, self._image_size), kind)
        pair = self._cast_shadows(rng, background, kind, shadows.draw_high_contrast_style(rng))
        return pair, _simulate_given_mask(rng, pair, kind)

    def _draw_crop(self, rng: np.random.Generator, size: int, part: str, *names: str) -> list[np.ndarray]:
        record = self._dataset[int(rng.choice(self._indices[part]))]
        crops, flip_code = (
            _crop_arrays(rng, size, *map(record.__getitem__, names)),
            rng.integers(4 if part == "pair" else 2),
        )
        return [cv2.flip(crop, 2 - int(flip_code)) if flip_code else crop for crop in crops]

    def _draw_real_pair(self, rng: np.random.Generator, size: int) -> Pair:
        image, target, mask = self._draw_crop(rng, size, "pair", "image", "target", "mask")
        pair = Pair(image, transforms.match_exposure(image, target, mask), mask)
        if rng.random() < 0.3:
            return pair
        image = transforms.jitter_colors(copy.deepcopy(rng), pair.image)  # The copy repeats the target's draws.
        return Pair(image, transforms.jitter_colors(rng, pair.shadow_free), mask)

    def _draw_portrait(self, rng: np.random.Generator, size: int) -> Pair:
        face = self._dataset[int(rng.choice(self._indices["face"]))]["image"]
        backdrop = self._draw_background(rng, size, "scene" if rng.random() < 0.7 else "ground")
        portrait, coverage = surfaces.compose_portrait(rng, face, backdrop)
        portrait, silhouette = transforms.jitter_colors(rng, portrait), self._draw_silhouette(rng, size)
        silhouette = ~silhouette if rng.random() < 0.3 else silhouette  # Often only a patch of a face is lit.
        return shadows.cast_shadow(rng, portrait, silhouette, max_sigma=0.04, style=_FACE_STYLE, coverage=coverage)

    def _draw_background(self, rng: np.random.Generator, size: int, kind: str) -> images.RgbImage:
        generators = {
            "paving": lambda: surfaces.draw_paving(rng, [self._draw_texture(rng, size) for _ in range(2)]),
            "wall": lambda: surfaces.draw_wall(rng, size),
            "product": lambda: surfaces.draw_wall(rng, size),
            "page": lambda: surfaces.draw_page(rng, *(self._draw_texture(rng, size) for _ in range(2))),
        }
        if kind in generators:
            return generators[kind]()
        (background,) = self._draw_crop(rng, size, "pair" if kind == "ground" else kind, "target")
        return transforms.jitter_colors(rng, background) if kind in ("ground", "receipt") else background

    def _draw_texture(self, rng: np.random.Generator, size: int) -> images.RgbImage:
        texture = self._textures[rng.integers(len(self._textures))]
        top, left = rng.integers(len(texture) - size + 1, size=2)
        return np.ascontiguousarray(texture[top : top + size, left : left + size])

    def _draw_silhouette(self, rng: np.random.Generator, size: int) -> images.Mask:
        if rng.random() < 0.35:
            return silhouettes.draw_silhouette(rng, size)
        return self._silhouettes[rng.integers(len(self._silhouettes))]

    def _cast_shadows(
        self, rng: np.random.Generator, background: images.RgbImage, kind: str, style: shadows.Style | None = None
    ) -> Pair:
        """Without `style`, the light is sunlight, or indoor light as often as `kind` has it."""
        size, layout_draw = len(background), rng.random()
        is_indoor = rng.random() < (0.7 if kind in _INDOOR_KINDS else 0.12)
        default_style, max_sigma = (shadows.INDOOR_LIGHT, 0.06) if is_indoor else (shadows.SUNLIGHT, 0.012)
        if self._occluders and layout_draw < (0.6 if kind == "product" else 0.06):
            occluder = self._occluders[rng.integers(len(self._occluders))]
            return shadows.insert_occluder(rng, background, occluder, style or shadows.SUNLIGHT)[0]
        if self._occluders and layout_draw < (1 if kind == "product" else 0.14):
            occluder = self._draw_texture(rng, size), self._draw_silhouette(rng, size)
            silhouette = self._draw_silhouette(rng, size)
            return shadows.cast_shadow_behind(rng, background, silhouette, occluder, style or shadows.SUNLIGHT)
        if layout_draw > 0.87:
            silhouette, max_sigma = silhouettes.draw_thin_silhouette(rng, size), 0.004
        else:
            silhouette = self._draw_silhouette(rng, size)
        pair = shadows.cast_shadow(rng, background, silhouette, max_sigma=max_sigma, style=style or default_style)
        if rng.random() > 0.15:
            return pair
        factors, second_mask = shadows.draw_second_shadow(rng, self._draw_silhouette(rng, size), (size, size))
        image, shaded_target = (np.asarray(cv2.multiply(each, factors, dtype=cv2.CV_8U)) for each in pair[:2])
        if rng.random() < 0.3:  # The user did not select it, so it stays.
            return Pair(image, shaded_target, pair.mask)
        return Pair(image, pair.shadow_free, pair.mask | second_mask)


class CustomPairGenerator:
    """Draws only real pairs, and passes each through the user's `augmentation`, on the CPU."""

    def __init__(self, dataset: Dataset, image_size: int, augmentation: PairAugmentation) -> None:
        self._dataset, self._image_size, self._augment_fn = dataset, image_size, jax.jit(augmentation)

    def draw_example(self, rng: np.random.Generator) -> Example:
        record = self._dataset[int(rng.integers(len(self._dataset)))]
        image, mask = record["image"], record["mask"]
        arrays = [
            each / np.float32(255) for each in (image, transforms.match_exposure(image, record["target"], mask), mask)
        ]
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            augmented = jax.device_get(self._augment_fn(jax.random.key(rng.integers(2**31)), *arrays))
        if (shapes := jax.tree.map(np.shape, list(augmented))) != [each.shape for each in arrays]:
            raise SiltError(
                f"The augmentation returns the shapes {shapes}. It must return the image, the target and the mask, "
                f"with their shapes, {[each.shape for each in arrays]}."
            )
        pair = Pair(*_crop_arrays(rng, _draw_scene_size(rng, self._image_size), *map(images.to_bytes, augmented)))
        return cut_levels(rng, pair, mask_errors.simulate_mask(rng, pair.mask, pair.shadow_free), self._image_size)


def _simulate_given_mask(rng: np.random.Generator, pair: Pair, kind: str) -> images.Mask:
    if kind in _INDOOR_KINDS and rng.random() < 0.15:
        return mask_errors.simulate_graded_mask(rng, pair)
    return mask_errors.simulate_mask(rng, pair.mask, pair.shadow_free)


def _draw_scene_size(rng: np.random.Generator, image_size: int) -> int:
    return round(image_size * transforms.draw_log_uniform(rng, *_SCENE_SCALES))


def _crop_arrays(rng: np.random.Generator, size: int, *arrays: np.ndarray) -> list[np.ndarray]:
    """Most crops keep the square arrays' pixels. Others show the whole scene, or are upsampled, and so blurry."""
    side = rng.choice([size, len(arrays[0]), round(size * rng.uniform(0.55, 1))], p=[0.6, 0.28, 0.12])
    top, left = rng.integers(len(arrays[0]) - side + 1, size=2)
    return [images.resize_image(array[top : top + side, left : left + side], (size, size)) for array in arrays]


def cut_levels(rng: np.random.Generator, pair: Pair, given_mask: images.Mask, image_size: int) -> Example:
    """Returns the input of each stage of a model of `image_size`, stacked, each at half that size.

    They are the whole scene, a crop of the scene at `image_size`, and a part of that crop at the scene's own size,
    usually on the shadow's contour. `transform` has the scale and the translation from each level to the next.
    """
    side, scale = image_size // 2, len(given_mask) / image_size
    is_marked = images.is_shadow(pair.mask if pair.mask.any() else given_mask)[::2, ::2]
    candidates = np.argwhere(is_marked[1:, 1:] != is_marked[:-1, :-1] if rng.random() < 0.85 else is_marked)
    center = 2 * candidates[rng.integers(len(candidates))] if len(candidates) else np.array(given_mask.shape) // 2
    fine = np.clip(center - rng.integers(side // 4, 3 * side // 4, 2), 0, len(given_mask) - side)
    middle = np.clip(np.rint((fine + side / 2) / scale - side / 2).astype(int), 0, side)

    def stack_levels(array: np.ndarray) -> np.ndarray:
        resized = images.resize_image(array, (image_size, image_size))
        crops = (each[top : top + side, left : left + side] for each, (top, left) in ((resized, middle), (array, fine)))
        return np.stack([images.resize_image(resized, (side, side)), *crops])

    arrays = {"image": pair.image, "target": pair.shadow_free, "mask": given_mask}
    transform = np.array([[2, *-middle], [scale, *(scale * middle - fine)]], np.float32)
    return {name: stack_levels(array) for name, array in arrays.items()} | {"transform": transform}
