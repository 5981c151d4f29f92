"""Scores a detector, and a round's masks, against true masks."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from silt_jax import images
from silt_jax.data.dataset import Dataset, PreparedImage
from silt_jax.data.label_store import LabelStore
from silt_jax.detection.detector import Detector
from silt_jax.detection.predictor import Job
from silt_jax.detection.spec import AUTHORS_PROTOCOL
from silt_jax.host.threads import map_in_threads
from silt_jax.images.reading import read_validity_mask
from silt_jax.images.validity import ValidityMask, add_invalid
from silt_jax.labels.items import Item, read_ignored, read_label
from silt_jax.runtime.resumable_map import Row
from silt_jax.scoring import ber

Scores = dict[str, float | None]


def _read_truth(item: Item, shape: images.Shape, valid: ValidityMask) -> tuple[images.Mask, np.ndarray | None]:
    """Returns the true mask, and the pixels that are not scored."""
    return read_label(item, shape), add_invalid(read_ignored(item, shape), valid)


def count_errors(detector: Detector, items: list[Item], *, authors_protocol: bool) -> Iterator[Row]:
    """Yields each image's confusion counts under the default protocol and, if requested, under the authors'."""
    protocols = {"default": detector.get_protocol()} | ({"silt": AUTHORS_PROTOCOL} if authors_protocol else {})

    def load_job(item: Item) -> Job:
        raster = images.read_raster(item.image)
        return detector.create_job(raster, _read_truth(item, raster.bands.shape, raster.valid))

    for job, probabilities in detector.stream_results(map_in_threads(load_job, items), *protocols.values()):
        yield {
            name: ber.count_pixels(probability > protocol.threshold, *job.context, protocol=name)
            for (name, protocol), probability in zip(protocols.items(), probabilities, strict=True)
        }


def compute_detector_scores(rows: Sequence[Mapping[str, Sequence[int]]]) -> Scores:
    default, silt = (
        ber.compute_error_rates(ber.sum_counts(row.get(name, ber.Counts()) for row in rows))
        for name in ("default", "silt")
    )
    return {**default, "silt_ber": silt["ber"], "images": len(rows)}


def compute_label_scores(store: LabelStore, round_number: int, data: Dataset) -> Scores | None:
    """Returns the error rates of a round's masks against `data.true_masks`, or None without those."""
    true_items = {item.id: item for item in data.sources.truth}
    if not true_items:
        return None

    def count_label_errors(prepared: PreparedImage) -> ber.Counts:
        item, shape = prepared.item, prepared.shape
        truth = _read_truth(true_items[item.id], shape, read_validity_mask(item.image))
        return ber.count_pixels(images.is_shadow(store.read_mask(round_number, item, shape)), *truth)

    scored = (prepared for prepared in data.train if prepared.item.id in true_items)
    return ber.compute_error_rates(ber.sum_counts(map_in_threads(count_label_errors, scored)))
