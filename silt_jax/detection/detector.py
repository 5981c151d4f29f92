"""A trained detector, for users' images."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from silt_jax import images
from silt_jax.detection import scales
from silt_jax.detection.predictor import Arrays, Job, Predictor
from silt_jax.detection.spec import Protocol, load_model, merge_adapters
from silt_jax.devices import fork_worker
from silt_jax.devices.parallel import ParallelFunction, allow_explicit_sharding
from silt_jax.errors import SiltError
from silt_jax.host.threads import map_in_threads
from silt_jax.images import tiles
from silt_jax.labels.arguments import Source, map_arguments, read_source
from silt_jax.models import custom
from silt_jax.models.store import get_packaged_directory
from silt_jax.models.weights import Variables
from silt_jax.ops.arrays import Image, Probability
from silt_jax.ops.views import fuse


def _fuse_views(batch: Arrays) -> Arrays:
    fused = {"fused": fuse(batch["global_view"], batch["local_view"])} if "local_view" in batch else {}
    return {"global": batch["global_view"], **fused}


_FUSE_VIEWS = ParallelFunction(_fuse_views, "fuse")  # Shared, so that a new `Detector` compiles nothing.


def validate_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold < 1:
        raise SiltError(f"The threshold must lie between 0 and 1, not {threshold}.")


class Detector:
    """Finds shadows in a file, an image array such as `[h, w, 3]`, or a batch: an array `[n, h, w, c]` or a list.

    Each result is a NumPy array of its image's size. An array batch gives an array, and a list gives a list. A detector
    can be pickled, and called from threads and worker processes: see docs/library.md.

    Example:
        >>> silt_jax.load_detector("run").probabilities(np.zeros((2, 48, 64, 3), np.uint8)).shape
        (2, 48, 64)
    """

    def __init__(self, predictor: Predictor, *, threshold: float | None = None, tile_size: int | None = None) -> None:
        validate_threshold(threshold)
        if tile_size and tile_size < tiles.MIN_TILE_SIZE:
            raise SiltError(
                f"The tile size must be at least {tiles.MIN_TILE_SIZE}, or 0 for no tiles, not {tile_size}."
            )
        self.predictor, self._tile_size = predictor, tile_size
        self._protocol = dataclasses.replace(
            predictor.spec.protocol, threshold=threshold or predictor.spec.protocol.threshold
        )

    def __call__(self, photos: Source | Sequence[Source], *, fusion: bool | None = None) -> Any:
        """Returns boolean masks, True for shadow. `fusion` selects five views or one, over the model's default."""
        return self._predict_sources(photos, self.get_protocol(fusion), is_binary=True)

    def probabilities(self, photos: Source | Sequence[Source], *, fusion: bool | None = None) -> Any:
        """Returns float32 probabilities of shadow."""
        return self._predict_sources(photos, self.get_protocol(fusion), is_binary=False)

    @property
    def image_size(self) -> int:
        """The height and the width of the network's input."""
        return self.predictor.spec.image_size

    def get_apply_fn(self, *, precision: str = "auto") -> tuple[Callable[[Variables, Image], Probability], Variables]:
        """Returns the network as a pure function, for `jax.jit`, `vmap`, `grad` and sharding.

        Args:
            precision: The network's data type: "auto", "float32", "bfloat16" or "float16".

        Returns:
            `(apply_fn, variables)`. `apply_fn(variables, images)` maps RGB floats `[n, image_size, image_size, 3]` in
            [0, 1] to float32 probabilities `[n, image_size, image_size]`.
        """
        apply_fn = allow_explicit_sharding(self.predictor.create_apply_fn(precision))
        return apply_fn, jax.device_put(self.predictor.variables)

    def get_protocol(self, fusion: bool | None = None) -> Protocol:
        return self._protocol if fusion is None else dataclasses.replace(self._protocol, fusion=fusion)

    def create_job(self, image: images.Raster | images.RgbImage, context: Any = None) -> Job:
        """Tiles `image`. A raster's invalid pixels are hidden from the network, and get probability 0."""
        raster = image if isinstance(image, images.Raster) else images.Raster(image)
        return self.predictor.create_job(raster, context, views=self._choose_views(raster))

    def _choose_views(self, raster: images.Raster) -> scales.Views:
        spec = self.predictor.spec
        if self._tile_size is not None or spec.tile_size:
            return scales.Views(spec.tile_size if self._tile_size is None else self._tile_size, not spec.tile_size)
        if self._protocol.auto_scale:
            is_map = raster.georeference is not None
            return scales.choose_views_by_content(raster.filled_rgb, spec.image_size, is_map=is_map)
        return scales.choose_views_by_size(raster.bands.shape, spec.image_size)

    def stream_results(self, jobs: Iterable[Job], *protocols: Protocol) -> Iterator[tuple[Job, list[np.ndarray]]]:
        """Yields each job with its full-size probabilities under each protocol."""

        def assemble_probabilities(predicted: tuple[Job, list[Arrays]]) -> tuple[Job, list[np.ndarray]]:
            job, results = predicted
            probabilities = []
            for protocol in protocols:
                low_res = [result["fused" if protocol.fusion else "global"] for result in results]
                probability = job.assemble_tiles(low_res, follow_edges=protocol.follow_edges)
                probabilities.append(np.clip(probability, 0, 1, out=probability))
            return job, probabilities

        local_view = any(protocol.fusion for protocol in protocols)
        return map_in_threads(
            assemble_probabilities, self.predictor.stream_results(jobs, _FUSE_VIEWS, local_view=local_view)
        )

    def stream_masks(self, jobs: Iterable[Job]) -> Iterator[tuple[Any, np.ndarray]]:
        """Yields each job's context with its boolean mask."""
        for job, probabilities in self.stream_results(jobs, self._protocol):
            yield job.context, probabilities.pop() > self._protocol.threshold

    def _predict_sources(self, sources: Any, protocol: Protocol, *, is_binary: bool) -> Any:
        return map_arguments(
            lambda rows: fork_worker.call_method(Detector._predict_rows, self, rows, protocol, is_binary), sources
        )

    def _predict_rows(self, rows: list[tuple[Source]], protocol: Protocol, is_binary: bool) -> Iterator[np.ndarray]:
        jobs = map_in_threads(lambda row: self.create_job(read_source(*row)), rows)
        for _, (probability,) in self.stream_results(jobs, protocol):
            yield probability > protocol.threshold if is_binary else probability


def load_detector(
    path: images.PathLike | None = None,
    *,
    encoder: nn.Module | type[nn.Module] | None = None,
    threshold: float | None = None,
    tile_size: int | None = None,
) -> Detector:
    """Loads a detector.

    Args:
        path: A run directory, a model directory, or a Hugging Face repository such as `user/name`. By default the
            built-in detector, whose encoder is downloaded once.
        encoder: Your own encoder, if the model was trained with one that is not installed.
        threshold: The probability above which a pixel is shadow. By default the model's.
        tile_size: Also predicts on tiles of this many pixels; 0 disables tiles. By default as the model was trained,
            or as the image needs: see docs/detection.md.

    Returns:
        The detector.

    Example:
        >>> silt_jax.load_detector("run")("photos/scene_012.png").shape
        (120, 160)
    """
    source = get_packaged_directory("detector") if path is None else path
    spec, variables = merge_adapters(*load_model(source, custom.instantiate_optional_module(encoder, "encoder")))
    predictor = Predictor(spec)
    predictor.set_weights(variables)
    return Detector(predictor, threshold=threshold, tile_size=tile_size)
