"""The images and masks of a run under review."""

import functools
from pathlib import Path
from typing import Any

from etils import epath

from silt_jax import images
from silt_jax.data.decisions import MaskVersion
from silt_jax.data.label_store import LabelStore
from silt_jax.errors import SiltError
from silt_jax.host.progress import create_progress_bar
from silt_jax.host.threads import map_in_threads
from silt_jax.images.reading import read_header
from silt_jax.labels.items import Item, read_label
from silt_jax.report import previews
from silt_jax.server import views


class RunImages:
    """Where an image has moved since the run, its preview in `report/` takes its place.

    Attributes:
        image_paths: By item ID.
    """

    def __init__(self, run_path: Path, format_version: int) -> None:
        self._run_path, self._store = run_path, LabelStore(epath.Path(run_path))
        self.image_paths = self._store.read_image_paths() if format_version >= 3 else self._store_original_masks()
        self._read_raster = functools.lru_cache(2)(images.read_raster)

    def _store_original_masks(self) -> dict[str, Path]:
        """Adds `labels/round_0/`, which runs before format 3 lack, from the run's input masks."""
        from silt_jax.runtime.run_directory import read_recorded_sources  # It imports TFDS, which takes seconds.

        def store_original(item: Item) -> None:
            self._store.store_original(item, read_label(item, read_header(item.image).upright_shape))

        sources = read_recorded_sources(self._run_path)
        items = [item for item in sources.train if self._store.get_mask_path(1, item.id).exists()]
        pending = [item for item in items if not self._store.get_mask_path(0, item.id).exists()]
        for _ in create_progress_bar(map_in_threads(store_original, pending), "Copying masks", total=len(pending)):
            pass
        return {item.id: item.image for item in items}

    def read_mask(self, item_id: str, version: MaskVersion) -> images.Mask:
        if not (path := self._store.get_mask_path(version, item_id)).exists():
            raise SiltError(f"{path}: does not exist. Restore it, or show another round.")
        return self._store.read_saved_mask(version, item_id)

    def read_image(self, item_id: str, shape: images.Shape, *, prefers_preview: bool = False) -> images.Raster:
        """Returns the image at `shape`. With `prefers_preview`, it has any size."""
        paths = [self.image_paths[item_id], self._run_path / previews.get_image_name(item_id)]
        if prefers_preview and max(shape) > previews.PREVIEW_SIZE and paths[1].is_file():
            return images.read_raster(paths[1])
        raster = self._read_raster(next(filter(Path.is_file, paths), paths[0]))
        return raster if raster.bands.shape[:2] == shape else images.Raster(images.resize_image(raster.rgb, shape))

    def render_view(self, item_id: str, version: MaskVersion, box: views.Box | None, max_size: int) -> dict[str, Any]:
        """Returns the overview, or the detail in `box`, with the original mask as red and `version` as green."""
        masks = [self.read_mask(item_id, each) for each in (0, version)]
        shape, region = masks[0].shape, views.clip_box(box, masks[0].shape)
        raster = self.read_image(item_id, shape, prefers_preview=box is None)
        rasters = {"image": views.crop_raster(raster, views.clip_box(box, raster.bands.shape))}
        return views.encode_view(shape, region, rasters, [mask[region] for mask in masks], max_size)
