"""The built-in detector's source images. docs/built-in-detector.md lists the origin of each part."""

import dataclasses
import json
from pathlib import Path

from ml_collections import ConfigDict

from silt_jax.errors import ErrorCollector
from silt_jax.images.discovery import find_images
from silt_jax.labels.items import Item, attach_targets, pair_directories
from silt_jax.labels.masks import MaskFile
from silt_jax.tfds_builders import archives
from silt_jax.tfds_builders.base import ShadowBuilder, create_manual_download_error
from silt_jax.tfds_builders.sources import Sources

# The names of model-selected images: dark ones without shadows, overcast ones, and held-out dark ones.
SELECTED: dict[str, list[str]] = json.loads(Path(__file__).with_name("mixture.json").read_text())
FULL_SRD, FACES = "image-shadow-removal/data/SRD", "webmorphR.stim/inst/neutral_front"
RECEIPTS, _LABELS = "ICDAR-2019-SROIE/data/img", "model-labels"
_SUBDIRECTORIES = ("srd", "sbu-train", "unlabelled", "sbu-dev", "istd-dev", FULL_SRD, FACES, RECEIPTS, _LABELS)


def find_data_root(directory: str, subdirectories: tuple[str, ...], model_card: str) -> Path:
    root = archives.get_data_root(directory)
    if root is None or not all((root / name).is_dir() for name in subdirectories):
        raise create_manual_download_error(
            "The built-in model's data", f"the sources in docs/{model_card}", ", ".join(subdirectories)
        )
    return root


def find_srd_training_pairs(root: Path, errors: ErrorCollector) -> list[Item]:
    """SRD's own splits share scenes. This returns the pairs, from both, that show no test scene of `srd/`."""
    names, items = set((root / "srd/full-size-train.txt").read_text().split()), []
    for directory in (root / FULL_SRD / split for split in ("train", "test")):
        items += attach_targets(pair_directories(directory / "shadow", None, errors), directory / "shadow_free", errors)
    return [item for item in items if item.id in names]


def join_parts(parts: dict[str, list[Item]]) -> list[Item]:
    """Prefixes each item's ID with the name of its part."""
    return [dataclasses.replace(item, id=f"{name}/{item.id}") for name, items in parts.items() for item in items]


def get_part_name(item: Item) -> str:
    return item.id.partition("/")[0]


class Mixture(ShadowBuilder):
    """SRD, model-labelled images, and shadow-free images for synthetic shadows. For research use."""

    def locate_sources(self, data: ConfigDict, errors: ErrorCollector) -> Sources:
        root = find_data_root(data.dir, _SUBDIRECTORIES, "built-in-detector.md")

        def find_items(directory: str) -> list[Item]:
            return pair_directories(root / directory, None, errors)

        def find_model_labeled_items(*directories: str) -> list[Item]:
            """Only some images of each directory have a mask. The others are held out, or too ambiguous."""
            items = []
            for directory in directories:
                mask_paths = find_images(root / _LABELS / directory, errors)
                items += [
                    Item(f"{directory}/{item.id}", item.image, MaskFile(mask_paths[item.id]))
                    for item in find_items(directory)
                    if item.id in mask_paths
                ]
            return items

        srd = find_srd_training_pairs(root, errors)
        everyday = {item.id: item for item in find_items("unlabelled/everyday")}
        parts = {
            "sbu": find_model_labeled_items("sbu-train/images"),
            "outdoor": find_model_labeled_items("unlabelled/streets", "unlabelled/everyday"),
            "close_up": find_model_labeled_items("unlabelled/surfaces", "unlabelled/phone"),
            "aerial": find_model_labeled_items("unlabelled/aerial"),
            "srd": srd,
            "ground": [Item(item.id, item.target) for item in srd[::6] if item.target],  # Neighbors share a scene.
            "dark": [everyday[name] for name in SELECTED["dark"]],
            "overcast": [everyday[name] for name in SELECTED["overcast"]],
            "face": find_items(FACES),
            "receipt": find_items(RECEIPTS)[::10],
        }
        return Sources(
            train=join_parts(parts),
            validation=archives.find_pairs(root / "sbu-dev", "ShadowImages", "ShadowMasks", errors)
            + pair_directories(root / "istd-dev/shadow", root / "istd-dev/masks", errors),
        )
