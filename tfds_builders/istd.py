"""ISTD (Wang, Li and Yang, CVPR 2018), and ISTD+ (Le and Samaras, ICCV 2019)."""

from pathlib import Path

from ml_collections import ConfigDict

from silt_jax.errors import ErrorCollector
from silt_jax.labels.items import Item, attach_targets
from silt_jax.tfds_builders import archives
from silt_jax.tfds_builders.base import ShadowBuilder, create_manual_download_error
from silt_jax.tfds_builders.sources import Sources


class Istd(ShadowBuilder):
    """ISTD, by Wang, Li and Yang (CVPR 2018). For non-commercial research."""

    TITLE = "ISTD"

    def locate_sources(self, data: ConfigDict, errors: ErrorCollector) -> Sources:
        root = archives.get_data_root(data.dir)

        def find_items(name: str) -> list[Item]:
            items = archives.find_pairs(root, f"{name}_A", f"{name}_B", errors)
            return (
                attach_targets(items, self._find_target_directory(root, name), errors)
                if root and items and "targets" in data
                else items
            )

        sources = Sources(train=find_items("train"), test=find_items("test"), test_name=f"{self.TITLE} test")
        if not (sources.get_splits() or errors.messages):
            raise create_manual_download_error(
                "ISTD", "https://github.com/DeepInsight-PCALab/ST-CGAN", "train/train_A and train/train_B"
            )
        return sources

    def _find_target_directory(self, root: Path, split: str) -> Path:
        return archives.find_path(root, f"{split}_C") or root / split / f"{split}_C"


class IstdPlus(Istd):
    """ISTD with the color-corrected targets of Le and Samaras (ICCV 2019)."""

    TITLE = "ISTD+"

    def _find_target_directory(self, root: Path, split: str) -> Path:
        for name in (f"{split}_C_fixed_official", f"{split}_C_fixed_ours"):
            if directory := archives.find_path(root, name):
                return directory
        raise create_manual_download_error(
            "ISTD+", "https://github.com/cvlab-stonybrook/SID", f"ISTD and {split}_C_fixed_official"
        )
