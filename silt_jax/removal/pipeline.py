"""The removal pipeline, from a full-size image to its result. The command, the Python API and training all call it."""

import collections
import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import cv2
import numpy as np
from jaxtyping import Array

from silt_jax import images
from silt_jax.detection.detector import Detector, load_detector
from silt_jax.devices import hardware, parallel, streaming
from silt_jax.devices.device_model import DeviceModel
from silt_jax.errors import SiltError
from silt_jax.host.grouping import group_by_size
from silt_jax.host.threads import map_in_threads
from silt_jax.images.polarity import check_polarity_of_sample, is_brighter_region_marked
from silt_jax.images.tiles import Region
from silt_jax.images.validity import fill_invalid
from silt_jax.models.weights import Variables
from silt_jax.ops.arrays import scale_from_bytes
from silt_jax.removal import masks
from silt_jax.removal.batch_cache import BatchCache
from silt_jax.removal.cascade.pyramid import TILE_SIZE
from silt_jax.removal.compositing import Compositor
from silt_jax.removal.methods import Method, WindowBatch, WindowResults
from silt_jax.removal.windows import Window

T = TypeVar("T")
U = TypeVar("U")


class RemovalInputs(NamedTuple):
    raster: images.Raster
    mask: images.Mask | None = None  # At the raster's size, as is `keep_mask`. Where None, the detector's is used.
    keep_mask: images.Mask | None = None
    reference: images.RgbImage | None = None
    # Given with a soft mask from a `Detection` or a `RemovalOutput`, which is then neither binarized nor eroded.
    min_window_size: int | None = None


class Detection(NamedTuple):
    """The detector's output for one image, from which `masks.convert_to_soft_mask` gives a mask at any threshold."""

    probability_bytes: np.ndarray
    min_window_size: int


@dataclasses.dataclass
class RemovalRequest(Generic[T]):
    """One image to process. The pipeline loads it, so that it controls how many images are in memory."""

    context: T  # Returned with the result.
    load_fn: Callable[[], RemovalInputs]
    shape: images.Shape  # Of the image, in either orientation.
    path: images.PathLike | None = None  # Names the image in error messages.
    polarity: str = "white"  # The color of shadow in the mask. "auto" is white, and subject to `check_polarity`.
    threshold: float | None = None  # Of the detector, by default its own.
    is_draft: bool = False  # Whether a cascade only upsamples its last level, which has most of the tiles.
    region: Region | None = None  # If set, the result may be incomplete outside it.
    check_fn: Callable[[], None] = lambda: None  # Called after each tile. It may raise, to cancel the call.
    preloaded_inputs: RemovalInputs | None = dataclasses.field(default=None, init=False)

    def load_inputs(self) -> RemovalInputs:
        inputs, self.preloaded_inputs = self.preloaded_inputs or self.load_fn(), None
        return inputs


class RemovalOptions(NamedTuple):
    """Which shadows are removed, and how strongly. The digests of `silt remove` depend on the order of the fields."""

    strength: float = 1
    points: Sequence[Sequence[int]] = ()
    boxes: Sequence[Sequence[int]] = ()

    @property
    def selects_components(self) -> bool:
        return bool(self.points or self.boxes)

    def validate_values(self) -> None:
        if not 0 <= self.strength <= 1:
            raise SiltError(f"strength must be from 0 to 1, not {self.strength}.")
        for name, values, length in (("at", self.points, 2), ("box", self.boxes, 4)):
            for coordinates in values:
                if len(coordinates) != length:
                    raise SiltError(
                        f"{name}={tuple(coordinates)} needs {length} coordinates. "
                        "A point is X,Y and a box is LEFT,TOP,RIGHT,BOTTOM, in pixels from the top left."
                    )


class RemovalOutput(NamedTuple):
    raster: images.Raster  # The result, with the bit depth and metadata of `source`.
    source: images.Raster
    mask: images.Mask | None  # The one that the method received.
    min_window_size: int

    @property
    def has_empty_mask(self) -> bool:
        return self.mask is not None and not self.mask.any()


@dataclasses.dataclass(frozen=True)
class RemovalResult(Generic[T]):
    context: T
    outcome: RemovalOutput | SiltError

    def get_output(self) -> RemovalOutput:
        """Returns the output, or raises the request's `SiltError`."""
        if isinstance(self.outcome, SiltError):
            raise self.outcome
        return self.outcome


@dataclasses.dataclass
class _Job(Generic[T]):
    """A loaded request, which the stages update."""

    request: RemovalRequest[T]
    inputs: RemovalInputs
    windows: list[Window] = dataclasses.field(default_factory=list)
    filled_mask: images.Mask | None = None  # The mask that the method sees. It is set with `windows`.

    @property
    def min_window_size(self) -> int:
        return self.inputs.min_window_size or 0

    def set_mask(self, mask: images.Mask) -> None:
        self.inputs = self.inputs._replace(mask=mask)


class RemovalPipeline(DeviceModel):
    """Prepares masks, plans windows, runs `method` on the devices, and composites its results at full size.

    Args:
        method: The removal method, with its model's spec.
        detector: Detects the masks that requests lack. By default the built-in one, if a mask is required.
        precision: That of the network, as in `config.precision`.
    """

    def __init__(self, method: Method, *, detector: Detector | None = None, precision: str = "auto") -> None:
        super().__init__(functools.partial(RemovalPipeline, method, detector=detector, precision=precision))
        self.method, self._custom_detector = method, detector
        dtype = hardware.get_compute_dtype(precision)
        network: Any = method.spec and method.spec.create_network(dtype)

        def process_batch(variables: Variables, batch: dict[str, Array]) -> Array:
            reference = scale_from_bytes(batch["reference"]) if "reference" in batch else None
            image, mask = scale_from_bytes(batch["image"]), scale_from_bytes(batch["mask"])
            windows = WindowBatch(image, mask, reference, batch["seed"])
            return method.process_batch(
                lambda *inputs, **options: network.apply(variables, *inputs, **options), windows
            )

        def refine_tiles(variables: Variables, batch: dict[str, Array]) -> Array:
            image, mask = scale_from_bytes(batch["image"]), scale_from_bytes(batch["mask"])
            return network.apply(variables, image, mask, batch["estimate"], method="refine_detail")

        self._process_batch = parallel.ParallelFunction(process_batch, method.name, precision, identity=method.identity)
        self._refine_tiles = parallel.ParallelFunction(
            refine_tiles, "refine tiles", precision, identity=method.identity
        )

    @functools.cached_property
    def _detector(self) -> Detector:
        return self._custom_detector or load_detector()

    @property
    def default_threshold(self) -> float:
        return self._detector.get_protocol().threshold

    def check_reference_support(self) -> None:
        if not self.method.takes_reference:
            raise SiltError(
                f"The {self.method.name} sampler takes no reference. Choose the sampler ilvr, or omit the reference."
            )

    def check_polarity(self, requests: Iterable[RemovalRequest[T]], source: object, option: str) -> None:
        """Raises `SiltError` if a sample of the masks with polarity "auto" looks inverted.

        Args:
            requests: The whole set. The first one sampled stays loaded, so that a single image is decoded once.
            source: The masks' file or directory, for the message.
            option: The caller's name for the polarity, for the message.
        """
        candidates = [request for request in requests if request.polarity == "auto"]

        def inspect_mask(request: RemovalRequest[T]) -> bool | None:
            try:
                raster, mask, *_ = inputs = request.load_inputs()
            except SiltError:  # `remove_shadows` reports it.
                return None
            if request is candidates[0]:
                request.preloaded_inputs = inputs
            if mask is None or inputs.min_window_size is not None:
                return None
            return is_brighter_region_marked(raster.filled_rgb, images.is_shadow(mask), raster.valid)

        if not self.method.inpaints:
            check_polarity_of_sample(candidates, inspect_mask, source, option)

    def detects_masks(self, options: RemovalOptions, threshold: float | None) -> bool:
        """Returns whether a request without a mask gets the detector's. Some samplers also run without one."""
        is_requested = self._custom_detector is not None or threshold is not None or options.selects_components
        return self.method.needs_mask or is_requested

    def detect_shadows(self, rasters: Iterable[tuple[images.Raster, U]]) -> Iterator[tuple[Detection, U]]:
        """Yields the detection of each raster, with the context that it was paired with."""
        detector = self._detector
        jobs = map_in_threads(lambda pair: detector.create_job(*pair), rasters)
        for job, predictions in detector.stream_results(jobs, detector.get_protocol()):
            min_window_size = max(job.gray[job.layout[0].box].shape) // masks.MASKS.max_upsampling
            yield Detection(cv2.convertScaleAbs(predictions.pop(), alpha=255), min_window_size), job.context

    def remove_shadows(
        self,
        requests: Iterable[RemovalRequest[T]],
        options: RemovalOptions,
        consume_fn: Callable[[RemovalResult[T]], U],
        *,
        cache: BatchCache | None = None,
    ) -> Iterator[U]:
        """Yields `consume_fn` of each request's result.

        Outputs keep the order of `requests`. A `SiltError` in one request becomes its result, which may precede earlier
        outputs, and does not stop the others.

        Args:
            requests: The images. One over 16 megapixels is loaded, processed and consumed alone.
            options: Applied to every request.
            consume_fn: Saves, converts or scores a result. It runs in worker threads.
            cache: Holds the method's recent results, so that only windows whose pixels or mask changed are processed.
        """
        options.validate_values()
        for group in group_by_size(requests, lambda request: request.shape):
            yield from map_in_threads(consume_fn, self._process_group(group, options, cache))

    def _process_group(
        self, requests: list[RemovalRequest[T]], options: RemovalOptions, cache: BatchCache | None
    ) -> Iterator[RemovalResult[T]]:
        failures: collections.deque[RemovalResult[T]] = collections.deque()

        def record_failure(request: RemovalRequest[T], message: str) -> None:
            # A new exception, since the original's traceback would keep the image in memory.
            failures.append(RemovalResult(request.context, SiltError(message)))

        def load_job(request: RemovalRequest[T]) -> _Job[T] | None:
            try:
                return self._load_job(request)
            except SiltError as error:
                record_failure(request, str(error))
                return None

        def select_shadows(job: _Job[T]) -> _Job[T] | None:
            try:
                if options.selects_components and job.inputs.mask is not None:
                    job.set_mask(masks.select_components(job.inputs.mask, options.points, options.boxes))
                return job
            except SiltError as error:
                record_failure(job.request, f"{job.request.path}: {error}" if job.request.path else str(error))
                return None

        jobs = self._detect_missing_masks(filter(None, map_in_threads(load_job, requests)), options)
        for result in self._run_method(filter(None, map(select_shadows, jobs)), options.strength, cache):
            while failures:
                yield failures.popleft()
            yield result
        yield from failures

    def _load_job(self, request: RemovalRequest[T]) -> _Job[T]:
        job = _Job(request, request.load_inputs())
        if job.inputs.reference is not None:
            self.check_reference_support()
        if (mask := job.inputs.mask) is None:
            return job
        mask = ~mask if request.polarity == "black" else mask
        if job.inputs.min_window_size is None:
            job.set_mask(masks.prepare_given_mask(job.inputs.raster, mask, erodes_margin=self.method.erodes_margin))
        else:
            self._set_soft_mask(job, mask)
        return job

    def _set_soft_mask(self, job: _Job[T], mask: images.Mask) -> None:
        job.set_mask(mask if self.method.takes_soft_mask else images.encode_mask(images.is_shadow(mask)))

    def _detect_missing_masks(self, jobs: Iterable[_Job[T]], options: RemovalOptions) -> Iterator[_Job[T]]:
        def is_mask_missing(job: _Job[T]) -> bool:
            return job.inputs.mask is None and self.detects_masks(options, job.request.threshold)

        for is_missing, group in itertools.groupby(jobs, is_mask_missing):
            if is_missing:
                yield from self._detect_masks(group)
            else:
                yield from group

    def _detect_masks(self, jobs: Iterable[_Job[T]]) -> Iterator[_Job[T]]:
        for detection, job in self.detect_shadows((job.inputs.raster, job) for job in jobs):
            threshold = job.request.threshold or self.default_threshold
            job.inputs = job.inputs._replace(min_window_size=detection.min_window_size)
            self._set_soft_mask(job, masks.convert_to_soft_mask(detection.probability_bytes, threshold))
            del detection  # It would stay in memory while the job is processed.
            yield job

    def _run_method(
        self, jobs: Iterable[_Job[T]], strength: float, cache: BatchCache | None
    ) -> Iterator[RemovalResult[T]]:
        process_batch = functools.partial(self._process_batch, self.replicated_variables)
        if cache:
            process_batch = functools.partial(cache.get_result, process_batch)
        predictions = streaming.map_groups(
            process_batch, map_in_threads(self._extract_windows, jobs), self.method.get_batch_size()
        )
        return map_in_threads(lambda prediction: self._composite_windows(*prediction, strength), predictions)

    def _extract_windows(self, job: _Job[T]) -> tuple[_Job[T], list[dict[str, Any]]]:
        """Plans the job's windows, and returns it with the arrays of each window at the method's size."""
        (raster, mask, _, reference, _), shape = job.inputs, (self.method.image_size, self.method.image_size)
        job.windows = self.method.plan_windows(raster.bands.shape, mask, job.min_window_size)
        # The mask is filled as the image is, or a shadow would appear to end where the valid pixels do.
        job.filled_mask = mask = None if mask is None else fill_invalid(mask, raster.valid)

        def extract_window(window: Window) -> dict[str, Any]:
            image = images.resize_image(raster.filled_rgb[window.box], shape)
            arrays = {
                "image": image,
                "mask": np.zeros(shape, np.uint8) if mask is None else images.resize_image(mask[window.box], shape),
                "seed": np.uint32(zlib.crc32(image.tobytes())),  # Independent of the image's name and batch index.
            }
            return arrays if reference is None else arrays | {"reference": images.resize_image(reference, shape)}

        return job, [extract_window(window) for window in job.windows]

    def _map_tiles(
        self, check_fn: Callable[[], None], tiles: Iterable[tuple[U, dict[str, np.ndarray]]]
    ) -> Iterator[tuple[U, np.ndarray]]:
        refine_fn = functools.partial(self._refine_tiles, self.replicated_variables)
        for tile, estimate in streaming.map_examples(refine_fn, tiles, streaming.get_per_device_batch_size(TILE_SIZE)):
            check_fn()
            yield tile, estimate

    def _composite_windows(self, job: _Job[T], results: list[np.ndarray], strength: float) -> RemovalResult[T]:
        source, mask, keep_mask, *_ = job.inputs
        compositor = Compositor(source, strength, keep_mask)
        windows = list(zip(job.windows, results, strict=True))
        self.method.composite_results(
            compositor,
            WindowResults(
                windows,
                job.filled_mask,
                functools.partial(self._map_tiles, job.request.check_fn),
                job.request.region,
                job.request.is_draft,
            ),
        )
        return RemovalResult(job.request.context, RemovalOutput(compositor.raster, source, mask, job.min_window_size))
