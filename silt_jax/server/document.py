"""An image that is open in the editor, with the intermediate results that an edit need not compute again."""

import functools
import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from silt_jax import images
from silt_jax.images.tiles import Region
from silt_jax.images.validity import clear_invalid
from silt_jax.removal import masks
from silt_jax.removal.batch_cache import BatchCache
from silt_jax.removal.pipeline import (
    RemovalInputs,
    RemovalOptions,
    RemovalOutput,
    RemovalPipeline,
    RemovalRequest,
    RemovalResult,
)
from silt_jax.server import views
from silt_jax.server.edits import MaskEditor, MaskLayers, Settings

_MAX_OVERVIEW_SIZE = 1280  # Pixels along the longer side. The time that an edit takes grows with it.
_MAX_DETAIL_SIZE = 2560  # A larger region is rendered from a smaller copy of the image.
_MAX_MAGNIFICATION = 1.25  # Of a copy on the screen.


class _Renderer:
    """Removes the shadows from a copy of `raster` that is `factor` times smaller, and keeps the latest result."""

    def __init__(
        self, pipeline: RemovalPipeline, raster: images.Raster, min_window_size: int, factor: int, *, is_draft: bool
    ) -> None:
        self.raster = raster if factor == 1 else _downsample_raster(raster, factor)
        self._pipeline, self._min_window_size, self._is_draft = pipeline, min_window_size // factor, is_draft
        self._cache, self._lock = BatchCache(), threading.Lock()
        self._latest: tuple[tuple[Settings, Region | None], RemovalOutput] | None = None

    def remove_shadows(
        self,
        settings: Settings,
        mask: images.Mask,
        region: Region | None = None,
        check_fn: Callable[[], None] = lambda: None,
    ) -> RemovalOutput:
        """`mask` must be that of `settings`. With `region`, the result is valid only there."""
        with self._lock:
            if self._latest is None or self._latest[0] not in ((settings, None), (settings, region)):
                self._latest, shape = None, self.raster.bands.shape
                inputs = RemovalInputs(
                    self.raster, images.resize_image(mask, shape), min_window_size=self._min_window_size
                )
                request = RemovalRequest(
                    None, lambda: inputs, shape, is_draft=self._is_draft, region=region, check_fn=check_fn
                )
                options = RemovalOptions(settings.strength)
                (output,) = self._pipeline.remove_shadows(
                    [request], options, RemovalResult.get_output, cache=self._cache
                )
                self._latest = (settings, region), output
            return self._latest[1]


class Document:
    """The detector runs once. A view comes from a copy at its own scale, and files from the image itself."""

    def __init__(self, path: Path, pipeline: RemovalPipeline) -> None:
        self._raster = raster = images.read_raster(path)
        ((detection, _),) = pipeline.detect_shadows([(raster, None)])
        self._probability_bytes, self._default_threshold = detection.probability_bytes, pipeline.default_threshold
        self._mask_editor, self._mask_lock = MaskEditor(images.convert_to_gray(raster.filled_rgb)), threading.Lock()
        self._latest_layers: tuple[Settings, MaskLayers] | None = None
        self._get_renderer = functools.cache(functools.partial(_Renderer, pipeline, raster, detection.min_window_size))

    def _compute_layers(self, settings: Settings) -> MaskLayers:
        """Continues from the latest masks if `settings` only append edits to theirs."""
        with self._mask_lock:
            latest, layers = self._latest_layers or (None, None)
            done = latest.mask_edits if latest else ()
            if not (
                latest and layers and (latest.threshold, done) == (settings.threshold, settings.mask_edits[: len(done)])
            ):
                mask = masks.convert_to_soft_mask(
                    self._probability_bytes, settings.threshold or self._default_threshold
                )
                done, layers = (), MaskLayers(mask, np.zeros_like(mask))
            if pending := settings.mask_edits[len(done) :]:
                layers = self._mask_editor.apply_edits(layers, pending)
                layers = layers._replace(selected=clear_invalid(layers.selected, self._raster.valid))
            self._latest_layers = settings, layers
            return layers

    def compute_result(self, settings: Settings) -> RemovalOutput:
        """Returns the full-size result."""
        return self._get_renderer(1, is_draft=False).remove_shadows(settings, self._compute_layers(settings).selected)

    def render_view(
        self,
        settings: Settings,
        box: views.Box | None,
        *,
        includes_original: bool,
        scale: float = 1,
        check_fn: Callable[[], None] = lambda: None,
    ) -> dict[str, Any]:
        """Returns the overview, or the detail in `box` for a screen with `scale` pixels for each of the image's."""
        layers = self._compute_layers(settings)
        region = views.clip_box(box, layers.selected.shape)
        factor = _compute_factor(layers.selected.shape, _MAX_OVERVIEW_SIZE)
        is_draft = factor > 1 and not box
        if box:
            screen_factor = 1 << max(0, math.floor(math.log2(_MAX_MAGNIFICATION / scale)))
            factor = max(min(factor, screen_factor), _compute_factor(layers.selected[region].shape, _MAX_DETAIL_SIZE))
        renderer = self._get_renderer(factor, is_draft=is_draft)
        region, copy_region = _align_region(region, layers.selected.shape, renderer.raster.bands.shape)
        rasters = {
            "image": renderer.remove_shadows(settings, layers.selected, copy_region if box else None, check_fn).raster
        }
        rasters |= {"original": renderer.raster} if includes_original else {}
        rasters = {name: views.crop_raster(each, copy_region) for name, each in rasters.items()}
        view = views.encode_view(layers.selected.shape, region, rasters, [mask[region] for mask in layers])
        return view | {
            "isDraft": is_draft,
            "defaultThreshold": self._default_threshold,
            "hasShadow": bool(layers.selected.any()),
        }


def _compute_factor(shape: images.Shape, max_size: int) -> int:
    """Window sizes are powers of 2, so with such a factor a copy gets the same windows as the image."""
    return 1 << max(0, math.ceil(math.log2(max(shape) / max_size)))


def _align_region(region: Region, shape: images.Shape, copy_shape: images.Shape) -> tuple[Region, Region]:
    """Extends `region` to whole pixels of the copy. Returns it in the image's coordinates, and in the copy's."""
    spans, copy_spans = [], []
    for span, scale in zip(region, np.divide(shape[:2], copy_shape[:2]), strict=True):
        start, stop = math.floor(span.start / scale), math.ceil(span.stop / scale - 1e-6)
        spans.append(slice(round(start * scale), round(stop * scale)))
        copy_spans.append(slice(start, stop))
    return (spans[0], spans[1]), (copy_spans[0], copy_spans[1])


def _downsample_raster(raster: images.Raster, factor: int) -> images.Raster:
    shape = tuple(math.ceil(side / factor) for side in raster.bands.shape[:2])
    valid = (
        None if raster.valid is None else images.is_shadow(images.resize_image(images.encode_mask(raster.valid), shape))
    )
    pixels = images.resize_image(raster.filled_rgb, shape)
    return images.Raster(pixels, stored_mask=valid, profile=raster.profile, cicp=raster.cicp)
