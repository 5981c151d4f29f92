"""Runs the network over a stream of images on every device, with one compilation for all image sizes."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from silt_jax import images
from silt_jax.detection.embeddings import Embeddings
from silt_jax.detection.scales import Views
from silt_jax.detection.spec import Spec
from silt_jax.devices import hardware, streaming
from silt_jax.devices.device_model import DeviceModel
from silt_jax.devices.parallel import ParallelFunction
from silt_jax.images import guided_filter, tiles
from silt_jax.models.unet import UNet
from silt_jax.models.weights import Variables
from silt_jax.ops.arrays import Image, Probability, check_batch, scale_from_bytes
from silt_jax.ops.views import merge_views, split_views

Arrays = dict[str, Any]


class Job(NamedTuple):
    """One image, cut into the network's inputs."""

    gray: np.ndarray  # At full size.
    layout: list[tiles.Tile]
    inputs: list[Arrays]  # One for each tile, then optionally one for the whole image.
    context: Any  # Passed through for the caller.
    valid: np.ndarray | None = None  # The validity mask. The prediction is 0 where it is False.

    def assemble_tiles(self, predictions: Iterable[np.ndarray], *, follow_edges: bool = True) -> np.ndarray:
        """Merges one prediction `[size, size]` for each input into one at the image's size."""

        def upsample_prediction(prediction: np.ndarray, gray: np.ndarray) -> np.ndarray:
            return (
                guided_filter.upsample_guided(prediction, gray)
                if follow_edges
                else images.resize_image(prediction, gray.shape)
            )

        predictions = iter(predictions)
        upsampled = (upsample_prediction(next(predictions), self.gray[tile.box]) for tile in self.layout)
        assembled = tiles.stitch_tiles(upsampled, self.layout, self.gray.shape, np.float32)
        for overview in predictions:  # A tile inside a shadow has no lit pixels to compare with.
            np.maximum(assembled, upsample_prediction(overview, self.gray), out=assembled)
        return assembled if self.valid is None else np.multiply(assembled, self.valid, out=assembled)


def compute_probabilities(network: UNet, variables: Variables, images: Image, *embedding: Array) -> Probability:
    """The forward pass of every command, and of `Detector.get_apply_fn`."""
    check_batch(images, network.size)
    return jax.nn.sigmoid(jnp.asarray(network.apply(variables, images, None, *embedding)))


class Predictor(DeviceModel):
    def __init__(self, spec: Spec, precision: str = "auto", embeddings: Embeddings | None = None) -> None:
        super().__init__(functools.partial(Predictor, spec, precision, embeddings))
        self.spec, self._embeddings = spec, embeddings
        self._per_device_batch_size = streaming.get_per_device_batch_size(spec.image_size)
        self.batch_size = self._per_device_batch_size * jax.local_device_count()
        self.forward = ParallelFunction(self.create_apply_fn(precision), "forward", precision, identity=spec.identity)
        self._scale = ParallelFunction(scale_from_bytes, "scale")
        self._split = ParallelFunction(lambda image: jnp.unstack(split_views(image), axis=1), "split views")
        self._merge = ParallelFunction(lambda views: merge_views(jnp.stack(views, axis=1)), "merge views")

    def create_apply_fn(self, precision: str) -> Callable[..., Probability]:
        return functools.partial(compute_probabilities, self.spec.create_network(hardware.get_compute_dtype(precision)))

    def create_job(
        self, raster: images.Raster, context: Any = None, *, views: Views | None = None, **masks: images.Mask
    ) -> Job:
        """Cuts the image and `masks` into `views`, by default those of training."""
        image = raster.filled_rgb
        layout, overview = (views or Views(self.spec.tile_size)).plan_tiles(image.shape)
        inputs = tiles.cut_tile_sets({"image": image, **masks}, layout + overview, self.spec.image_size)
        if self._embeddings:
            inputs = [tile | {"embedding": self._embeddings(tile["image"])} for tile in inputs]
        return Job(images.convert_to_gray(image), layout, inputs, context, raster.valid)

    def stream_results(
        self, jobs: Iterable[Job], postprocess_fn: Callable[[Arrays], Arrays], *, local_view: bool
    ) -> Iterator[tuple[Job, list[Arrays]]]:
        """Yields each job with a result for each of its tiles.

        Args:
            jobs: The images.
            postprocess_fn: Maps a batch's inputs, with `global_view` added, to its results.
            local_view: Whether to add `local_view` too, which takes four more passes.
        """
        run_network = functools.partial(self.forward, self.replicated_variables)

        def predict_batch(batch: Arrays) -> Arrays:
            embedding = [batch.pop("embedding")] if self._embeddings else []
            batch = jax.tree.map(self._scale, batch)
            batch["global_view"] = run_network(batch["image"], *embedding)
            if local_view:
                batch["local_view"] = self._merge([run_network(view) for view in self._split(batch["image"])])
            return postprocess_fn(batch)

        return streaming.map_groups(predict_batch, ((job, job.inputs) for job in jobs), self._per_device_batch_size)
