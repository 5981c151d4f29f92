"""The Python API of shadow removal."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array
from PIL import Image

from silt_jax import images
from silt_jax.detection.detector import Detector, load_detector, validate_threshold
from silt_jax.devices import fork_worker, hardware
from silt_jax.devices.parallel import allow_explicit_sharding
from silt_jax.errors import SiltError
from silt_jax.images.polarity import POLARITIES
from silt_jax.images.reading import read_header
from silt_jax.labels.arguments import MaskReader, Source, create_mask_readers, map_arguments, read_source
from silt_jax.labels.label import MaskOptions
from silt_jax.models import custom
from silt_jax.models.store import get_packaged_directory
from silt_jax.models.weights import Variables
from silt_jax.ops.arrays import check_batch
from silt_jax.removal import methods
from silt_jax.removal.pipeline import RemovalInputs, RemovalOptions, RemovalPipeline, RemovalRequest, RemovalResult
from silt_jax.removal.spec import Spec, load_model


class Remover:
    """Removes shadows from a file, an image array such as `[h, w, 3]`, or a batch: an array `[n, h, w, c]` or a list.

    A remover can be pickled, and called from threads and worker processes: see docs/library.md.

    Attributes:
        sampler: The name of the method.
        image_size: The height and the width of a window, as the method sees it.
        network_calls: The number of network calls for each window of an image.

    Example:
        >>> image = np.full((48, 64, 3), 99, np.uint8)
        >>> np.array_equal(silt_jax.load_remover()(image, np.zeros((48, 64), bool)), image)
        True
    """

    def __init__(
        self,
        spec: Spec | None = None,
        *,
        sampler: str | None = None,
        detector: Detector | None = None,
        threshold: float | None = None,
        precision: str = "auto",
        **options: Any,
    ) -> None:
        validate_threshold(threshold)
        self._threshold = threshold
        method = methods.create_method(sampler, spec, options)
        self.pipeline = RemovalPipeline(method, detector=detector, precision=precision)
        self.sampler, self.image_size, self.network_calls = method.name, method.image_size, method.network_calls

    def set_weights(self, variables: Variables) -> None:
        self.pipeline.set_weights(variables)

    def get_apply_fn(self, *, precision: str = "auto") -> tuple[Callable[..., Array], Variables]:
        """Returns the method as a pure function, for `jax.jit`, `vmap`, `grad` and sharding.

        Args:
            precision: The network's data type: "auto", "float32", "bfloat16" or "float16".

        Returns:
            `(apply_fn, variables)`. `apply_fn(variables, images, masks)` maps RGB floats
            `[n, image_size, image_size, 3]` and masks `[n, image_size, image_size]`, both in [0, 1], to the images
            without those shadows.
        """
        apply_fn = functools.partial(_render_images, self.pipeline.method, hardware.get_compute_dtype(precision))
        return allow_explicit_sharding(apply_fn), jax.device_put(self.pipeline.variables)

    def __call__(
        self,
        photos: Source | Sequence[Source],
        masks: Any = None,
        *,
        references: Any = None,
        strength: float = 1,
        at: Any = (),
        box: Any = (),
        keep: Any = None,
        shadow_class: str | int = "",
        mask_orientation: str = "",
        polarity: str = "auto",
    ) -> Any:
        """Removes the shadows from one image or a batch.

        Args:
            photos: A path, a Pillow image, or an array of NumPy, JAX or PyTorch, or a batch of them. An array is gray,
                RGB or RGBA, with its channels last, in uint8, uint16, or floats in [0, 1].
            masks: For each image, a file or an array in which white, 1 or True is shadow. A soft mask is binarized at
                mid-gray, unless it is a file from `silt remove --save-mask` or `silt serve`. Where there is none, the
                detector's is used.
            references: For each image, the source of ILVR's low frequencies, by default the relit image. Other
                samplers refuse it.
            strength: The fraction of the change to apply, from 0 to 1.
            at: A point (x, y), or several. Only the shadows at them are removed.
            box: A box (left, top, right, bottom), or several. Only the shadows that touch them are removed.
            keep: For each image, a mask of the pixels that must not change.
            shadow_class: The value, color or label of shadow, if the masks have several classes.
            mask_orientation: "upright" or "stored", if the orientation of the masks cannot be inferred.
            polarity: "white" or "black", the color of shadow in `masks`. "auto" is white, but refuses mask files that
                look inverted.

        Returns:
            For an array, one of the same type, shape and dtype, and otherwise an RGB uint8 array. For a batch,
            a list or an array, as `photos` is.
        """
        if polarity not in POLARITIES:
            raise SiltError(f"polarity must be one of {', '.join(POLARITIES)}, not {polarity!r}.")
        options = RemovalOptions(strength, *(np.atleast_2d(x).tolist() if len(x) else () for x in (at, box)))
        mask_options = MaskOptions(str(shadow_class), mask_orientation, prefix="")
        process_rows = functools.partial(
            fork_worker.call_method, Remover._process_rows, self, options, mask_options, polarity
        )
        return map_arguments(process_rows, photos, references, masks, keep, keeps_type=True)

    def _process_rows(
        self, options: RemovalOptions, mask_options: MaskOptions, polarity: str, rows: list[tuple[Any, ...]]
    ) -> Iterator[np.ndarray]:
        sources, reference_sources, mask_sources, keep_sources = zip(*rows, strict=True) if rows else ((),) * 4
        mask_readers = create_mask_readers(sources, mask_sources, mask_options)
        keep_readers = create_mask_readers(sources, keep_sources, mask_options._replace(shadow_class=""))
        create_request = functools.partial(_create_request, polarity=polarity, threshold=self._threshold)
        requests = list(map(create_request, sources, reference_sources, mask_readers, keep_readers))
        if indices := [index for index, mask in enumerate(mask_sources) if isinstance(mask, str | os.PathLike)]:
            self.pipeline.check_polarity((requests[i] for i in indices), mask_sources[indices[0]], "polarity")
        return self.pipeline.remove_shadows(requests, options, _extract_pixels)


def _render_images(
    method: methods.Method, dtype: DTypeLike, variables: Variables, photos: Array, masks: Array
) -> Array:
    check_batch(photos, method.image_size, masks)
    network: Any = method.spec and method.spec.create_network(dtype)
    batch = methods.WindowBatch(jnp.float32(photos), jnp.float32(masks), None, jnp.zeros(len(photos), jnp.uint32))
    return jnp.clip(method.render_batch(network and functools.partial(network.apply, variables), batch), 0, 1)


def _extract_pixels(result: RemovalResult[Source]) -> np.ndarray:
    raster = result.get_output().raster
    return raster.bands.reshape(result.context.shape) if isinstance(result.context, np.ndarray) else raster.rgb


def _create_request(
    source: Source,
    reference: Source | None,
    mask_reader: MaskReader | None,
    keep_reader: MaskReader | None,
    **fields: Any,
) -> RemovalRequest[Source]:
    def load_inputs() -> RemovalInputs:
        raster = read_source(source)
        mask, keep_mask = (reader(raster.bands.shape) if reader else None for reader in (mask_reader, keep_reader))
        reference_image = None if reference is None else read_source(reference).filled_rgb
        min_window_size = mask_reader.min_window_size if mask_reader else None
        return RemovalInputs(raster, mask, keep_mask, reference_image, min_window_size)

    if isinstance(source, str | os.PathLike):
        return RemovalRequest(source, load_inputs, read_header(source).shape, source, **fields)
    shape = source.size if isinstance(source, Image.Image) else np.shape(source)
    return RemovalRequest(source, load_inputs, shape, None, **fields)


def load_remover(
    path: images.PathLike | None = None,
    *,
    detector: images.PathLike | Detector | None = None,
    network: nn.Module | type[nn.Module] | None = None,
    threshold: float | None = None,
    sampler: str | None = None,
    **options: Any,
) -> Remover:
    """Loads a remover.

    Args:
        path: A run directory, a model directory or a Hugging Face repository. By default the built-in remover.
        detector: Detects the shadows in images that have no mask. By default the built-in detector.
        network: Your own network, if the model was trained with one that is not installed.
        threshold: The probability above which a detected pixel is shadow. By default the detector's.
        sampler: By default `conditional` for a conditional model, and `repaint` for a prior. `relight` needs no model.
        options: The sampler's options, such as `steps`.

    Returns:
        The remover.

    Example:
        >>> silt_jax.load_remover()("photos/scene_012.png", "masks/scene_012.png").shape
        (120, 160, 3)
    """
    needs_model = path or not sampler or methods.get_method_type(sampler).trained_by
    module = custom.instantiate_optional_module(network, "network")
    spec, variables = load_model(path or get_packaged_directory("remover"), module) if needs_model else (None, {})
    if detector is not None and not isinstance(detector, Detector):
        detector = load_detector(detector)
    remover = Remover(spec, sampler=sampler, detector=detector, threshold=threshold, **options)
    remover.set_weights(variables)
    return remover
