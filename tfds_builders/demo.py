"""Generated scenes, written as files so that they use the same loading code as any other dataset."""

from pathlib import Path

from ml_collections import ConfigDict

from silt_jax import images, scenes
from silt_jax.errors import ErrorCollector
from silt_jax.host import cache, storage
from silt_jax.labels.items import Item, attach_targets, pair_directories
from silt_jax.tfds_builders.base import ShadowBuilder
from silt_jax.tfds_builders.sources import Sources

DEFAULT_SCENE_COUNT = 240


def write_scenes(folder: Path, count: int) -> None:
    """Writes `count` train and `count // 4` test scenes to `folder/{train,test}/{images,masks,true_masks,targets}`."""
    for split, seeds in {"train": range(count), "test": range(count, count + count // 4)}.items():
        for seed in seeds:
            scene = scenes.generate(seed)
            for name, image in zip(("images", "targets", "true_masks", "masks"), scene, strict=True):
                storage.write_bytes(folder / split / name / f"scene_{seed:03d}.png", images.encode_image(image))


class Demo(ShadowBuilder):
    """Generated scenes with soft shadows, dark objects and incomplete masks."""

    def locate_sources(self, data: ConfigDict, errors: ErrorCollector) -> Sources:
        count = data.get("scenes", DEFAULT_SCENE_COUNT)
        root = cache.get_cache_directory() / "demo" / f"{self.VERSION}-{count}"
        with cache.lock_entry(f"demo-{root.name}"):
            if not root.exists():
                with storage.replace_directory(root) as temporary_path:
                    write_scenes(Path(temporary_path), count)

        def find_items(split: str, masks: str) -> list[Item]:
            items = pair_directories(root / split / "images", root / split / masks, errors)
            return attach_targets(items, root / split / "targets", errors) if "targets" in data else items

        test, truth = find_items("test", "true_masks"), find_items("train", "true_masks")
        if "targets" in data:
            return Sources(train=truth, test=test, test_name="demo test scenes")
        return Sources(train=find_items("train", "masks"), truth=truth, test=test, test_name="demo test scenes")
