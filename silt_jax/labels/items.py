"""An image with its mask and its target: pairing their files, and reading them."""

import dataclasses
from pathlib import Path

import cv2
import numpy as np

from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.images.discovery import exclude_masks, find_images, find_paired_images
from silt_jax.labels.label import Label, MaskOptions
from silt_jax.labels.sets import find_labels, resolve_labels

MODEL_LABELED = "model-labelled"  # The subdirectory for such masks, in each directory of `labels/`.
_MIN_DARKENING = 0.08 * 255  # Otsu's method would split even a pair that differs only by noise.


@dataclasses.dataclass(frozen=True)
class Item:
    """An image and its labels. With neither a mask nor a target, it has no shadow."""

    id: str
    image: Path
    mask: Label | None = None
    target: Path | None = None  # The same scene without the shadow.
    inverted: bool = False  # Whether the mask marks what is not shadow.
    unlabelled: bool = False  # Whether its mask is yet to come from the model.


def pair_directories(images: Path, masks: Path | None, errors: ErrorCollector) -> list[Item]:
    image_paths = find_images(images, errors)
    if masks is None:
        return [Item(identity, path) for identity, path in image_paths.items()]
    image_paths = exclude_masks(image_paths, masks)
    labels = find_labels(image_paths, masks, errors)
    return [Item(identity, image_paths[identity], label) for identity, label in labels.items()]


def find_unlabeled_items(directory: Path, errors: ErrorCollector) -> list[Item]:
    image_paths = find_images(directory, errors)
    return [Item(f"{MODEL_LABELED}/{identity}", path, unlabelled=True) for identity, path in image_paths.items()]


def attach_targets(items: list[Item], targets: Path, errors: ErrorCollector) -> list[Item]:
    paths = find_paired_images({item.id: item.image for item in items}, targets, errors, kind="shadow-free target")
    return [dataclasses.replace(item, target=paths[item.id]) for item in items if item.id in paths]


def attach_encoding(items: list[Item], options: MaskOptions, errors: ErrorCollector) -> list[Item]:
    """Infers how to read the masks of a set."""
    labels = iter(resolve_labels(((item.image, item.mask) for item in items if item.mask), options, errors))
    return [dataclasses.replace(item, mask=next(labels)) if item.mask else item for item in items]


def read_label(item: Item, shape: images.Shape) -> images.Mask:
    """Returns the item's mask at its image's `shape`, with 255 as shadow."""
    if item.mask is None:
        return np.zeros(shape[:2], np.uint8)
    return ~item.mask.read_mask(shape) if item.inverted else item.mask.read_mask(shape)


def read_ignored(item: Item, shape: images.Shape) -> np.ndarray | None:
    return item.mask.read_ignored(shape) if item.mask else None


def derive_mask(image: images.RgbImage, target: images.RgbImage) -> images.Mask:
    """Marks where `image` is darker than `target`, by Otsu's threshold on the darkening."""
    sigma = min(image.shape[:2]) / 256
    dark, lit = (
        cv2.GaussianBlur(images.convert_to_gray(each), (0, 0), sigma) + np.float32(5) for each in (image, target)
    )
    darkening = images.to_bytes(1 - dark / lit)
    threshold, _ = cv2.threshold(darkening, 0, 255, cv2.THRESH_OTSU)
    return images.encode_mask(darkening > max(threshold, _MIN_DARKENING))


def read_example(item: Item, errors: ErrorCollector) -> dict[str, np.ndarray]:
    """Returns the `image`, its `mask`, and its `target` if it has one; or nothing, with every error in `errors`."""
    example: dict[str, np.ndarray] = {}
    with errors.catch_errors():
        example["image"] = images.read_photo(item.image)
    if not example:
        with errors.catch_errors():
            if item.target:
                images.read_photo(item.target)
        return {}
    image = example["image"]
    with errors.catch_errors():
        example["mask"] = read_label(item, image.shape)
    with errors.catch_errors():
        if item.target:
            example["target"] = images.resize_to_match(images.read_photo(item.target), image.shape, item.target)
            if item.mask is None:
                example["mask"] = derive_mask(image, example["target"])
    return example if len(example) == 2 + bool(item.target) else {}
