"""The built-in remover's source images. docs/built-in-remover.md lists the origin of each part."""

from ml_collections import ConfigDict

from silt_jax.errors import ErrorCollector
from silt_jax.labels.items import Item, pair_directories
from silt_jax.tfds_builders import mixture
from silt_jax.tfds_builders.base import ShadowBuilder
from silt_jax.tfds_builders.sources import Sources

_SCENES, _EVERYDAY = "sample-images/docs", "unlabelled/everyday"
_SUBDIRECTORIES = ("srd", mixture.FULL_SRD, mixture.FACES, mixture.RECEIPTS, _SCENES, _EVERYDAY)


class PairMixture(ShadowBuilder):
    """SRD's pairs, and images that serve as their own targets under synthetic shadows. For research use."""

    def locate_sources(self, data: ConfigDict, errors: ErrorCollector) -> Sources:
        root = mixture.find_data_root(data.dir, _SUBDIRECTORIES, "built-in-remover.md")

        def find_backgrounds(directory: str) -> list[Item]:
            return pair_directories(root / directory, None, errors)

        parts = {
            "pair": mixture.find_srd_training_pairs(root, errors),
            "scene": find_backgrounds(_SCENES)[::2],
            "dark": [item for item in find_backgrounds(_EVERYDAY) if item.id in mixture.SELECTED["dark"]],
            "face": find_backgrounds(mixture.FACES),
            "receipt": find_backgrounds(mixture.RECEIPTS)[::10],
        }
        return Sources(train=mixture.join_parts(parts), needs_targets=False)
