"""SRD (Qu, Tian, He, Tang and Lau, CVPR 2017)."""

from ml_collections import ConfigDict

from silt_jax.errors import ErrorCollector
from silt_jax.host.progress import log_message
from silt_jax.labels.items import Item, attach_targets, pair_directories
from silt_jax.tfds_builders import archives
from silt_jax.tfds_builders.base import ShadowBuilder, create_manual_download_error
from silt_jax.tfds_builders.sources import Sources


class Srd(ShadowBuilder):
    """SRD, by Qu, Tian, He, Tang and Lau (CVPR 2017). It has no masks; a `masks` directory is used if it exists."""

    def locate_sources(self, data: ConfigDict, errors: ErrorCollector) -> Sources:
        root = archives.get_data_root(data.dir)
        root = root and (archives.find_path(root, "srd") or root)

        def find_items(name: str) -> list[Item]:
            candidates = (root and archives.find_path(root, name + suffix) for suffix in ("_data", ""))
            if not (parent := next((path for path in candidates if path and (path / "shadow").is_dir()), None)):
                return []
            items = pair_directories(
                parent / "shadow", parent / "masks" if (parent / "masks").is_dir() else None, errors
            )
            return attach_targets(items, parent / "shadow_free", errors)

        sources = Sources(train=find_items("train"), test=find_items("test"), test_name="SRD test")
        if not (sources.get_splits() or errors.messages):
            raise create_manual_download_error(
                "SRD", "https://github.com/Liangqiong/DeShadowNet", "train/shadow and train/shadow_free"
            )
        if not (sources.test or data.test_images or data.holdout):
            log_message(f"{data.dir}: contains no test/shadow or test_data/shadow, so this run has no test set.")
        return sources
