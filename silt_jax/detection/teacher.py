"""The model that a run starts from, as a judge of masks that it was never trained on.

A network that is fitted to a systematic error confirms it. So the starting model is compared with the masks before any
training. If it is the more reliable of the two, the network trains on the posterior probability of shadow, given that
model's prediction, the mask, and the masks' estimated error rates. docs/label-tuning.md has the equations.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float, UInt8

from silt_jax import images
from silt_jax.detection.predictor import Arrays, Job, Predictor
from silt_jax.detection.recipes.anchored import MIN_CONFIRMED_FRACTION
from silt_jax.host import storage
from silt_jax.host.threads import map_in_threads
from silt_jax.images import contours, mask_decoding
from silt_jax.labels.items import Item, read_label
from silt_jax.ops.arrays import remove_loss_bias
from silt_jax.runtime.resumable_map import Row, compute_column_means
from silt_jax.scoring import ber

Tiles = UInt8[np.ndarray, "tiles size size"]  # An image's masks or probabilities, from 0 to 255, at the network's size.
Assessment = dict[str, Any]  # The keys of `summary["start"]` that `assess_teacher` returns.

# A model shares the masks' definition of shadow if it reproduces this fraction of them to this IoU. Under each noise
# of benchmarks/label_noise.py, on sbu-dev and SRD, detector_format_3 reproduces 27% or more even to IoU 0.7.
_MIN_MATCHED_FRACTION, _MATCH_IOU = 0.25, 0.65
_CONFIDENT_PROBABILITY = 0.9  # The masks' error rates are counted where the teacher gives either class this much.
# Above this rate, the masks are taken to be noisy even if they follow the edges. The true masks of SBU, UCF and SRD
# reach 0.01, and false dark regions have edges too.
_MAX_FALSE_POSITIVE_RATE = 0.05
# The built-in detector follows edges better than true masks do, so the masks must also err at one of these rates.
# Against it, the true masks of SBU, UCF, ISTD and SRD reach 0.005 and 0.1.
_MIN_FALSE_POSITIVE_RATE, _MIN_FALSE_NEGATIVE_RATE = 0.015, 0.125
# The exponent on the masks' likelihood ratios, because their errors and the teacher's are correlated.
# It gives sbu-train ratios near 3 and 0.5, which did not degrade the detector on sbu-dev.
_TEMPERING = 0.4
# Above the first BER against the masks, a model that is not competent does not know their kind of shadow. The network
# then tunes them only once it is under the second. Checked on SRD's images, with faint shadows and as negatives.
_MAX_FAMILIAR_BER, MAX_TUNING_BER = 25, 15


class Teacher:
    """The starting model's predictions for the training images, as PNG files of `Tiles` in `directory`."""

    def __init__(self, directory: epath.Path, predictor: Predictor) -> None:
        self._directory, self._predictor, self._threshold = directory, predictor, predictor.spec.protocol.threshold

    def compare_with_masks(self, items: list[Item]) -> Iterator[Row]:
        """Stores the predictions of the predictor's weights, and yields each item's row for `assess_teacher`."""

        def compare_prediction(predicted: tuple[Job, list[Arrays]]) -> Row:
            job, (probabilities, masks) = predicted[0], _stack_tiles(*predicted)
            item, original = job.context
            storage.write_bytes(
                self._get_path(item), images.encode_image(np.concatenate(images.to_bytes(probabilities)))
            )
            shadow_weight = self._predictor.spec.shadow_weight
            prediction = job.assemble_tiles(probabilities) > shadow_weight
            is_match = np.count_nonzero(prediction & original) >= _MATCH_IOU * np.count_nonzero(prediction | original)
            is_uncertain = np.abs(remove_loss_bias(probabilities, shadow_weight) - 0.5) < _CONFIDENT_PROBABILITY - 0.5
            return {
                "counts": ber.count_pixels(masks, images.encode_mask(probabilities > shadow_weight), is_uncertain),
                "mask_counts": ber.count_pixels(probabilities > self._threshold, images.encode_mask(masks)),
                "matched_fraction": bool(is_match) if original.any() else None,
                **contours.compute_edge_statistics(job.gray, prediction),
                **contours.compute_edge_statistics(job.gray, original, prefix="original_"),
            }

        return map_in_threads(compare_prediction, self._predict_items(items))

    def compare_network(self, items: list[Item]) -> Iterator[Row]:
        """Yields the errors of the predictor's weights against the original masks, and where the teacher agrees too."""

        def count_errors(predicted: tuple[Job, list[Arrays]]) -> Row:
            probabilities, masks = _stack_tiles(*predicted)
            is_disputed = masks != (self._read_tiles(predicted[0].context[0]) > 255 * self._threshold)
            return {
                name: ber.count_pixels(probabilities > self._threshold, images.encode_mask(masks), ignored)
                for name, ignored in {"original_masks": None, "consensus": is_disputed}.items()
            }

        return map_in_threads(count_errors, self._predict_items(items))

    def compute_targets(self, assessment: Assessment, item: Item, masks: Tiles) -> Tiles:
        """Returns the posterior probability of shadow, or `masks` if the teacher misses nearly all of them."""
        stored, label = self._read_tiles(item), masks / np.float32(255)
        if (label * (stored > 255 * self._threshold)).sum() < MIN_CONFIRMED_FRACTION * label.sum():
            return masks
        prior = remove_loss_bias((stored + np.float32(0.5)) / 256, self._predictor.spec.shadow_weight)
        rates = assessment["false_positive_rate"], assessment["false_negative_rate"]
        return images.to_bytes(compute_posterior(prior, label, *rates))

    def _predict_items(self, items: list[Item]) -> Iterator[tuple[Job, list[Arrays]]]:
        def load_job(item: Item) -> Job:
            raster = images.read_raster(item.image)
            original = images.is_shadow(read_label(item, raster.bands.shape))
            return self._predictor.create_job(raster, (item, original), mask=images.encode_mask(original))

        jobs = map_in_threads(load_job, items)
        return self._predictor.stream_results(
            jobs, lambda batch: {"global_view": batch["global_view"]}, local_view=False
        )

    def _get_path(self, item: Item) -> epath.Path:
        return self._directory / f"{item.id}.png"

    def _read_tiles(self, item: Item) -> Tiles:
        path, size = self._get_path(item), self._predictor.spec.image_size
        return mask_decoding.read_saved_mask(path, path.read_bytes()).reshape(-1, size, size)


def _stack_tiles(job: Job, results: list[Arrays]) -> tuple[np.ndarray, np.ndarray]:
    """Returns an image's probabilities and boolean masks, each `[tiles, size, size]`."""
    probabilities = np.stack([result["global_view"] for result in results])
    return probabilities, images.is_shadow(np.stack([tile["mask"] for tile in job.inputs]))


def compute_posterior(
    prior: Float[np.ndarray, "*shape"],
    label: Float[np.ndarray, "*shape"],
    false_positive_rate: float,
    false_negative_rate: float,
) -> Float[np.ndarray, "*shape"]:
    """Applies Bayes' rule to `prior`, for a `label` from 0 to 1 that errs at the given rates."""
    shadow_ratio = (1 - false_negative_rate) / false_positive_rate
    lit_ratio = false_negative_rate / (1 - false_positive_rate)
    shadow = prior * lit_ratio**_TEMPERING * ((shadow_ratio / lit_ratio) ** _TEMPERING) ** label
    return shadow / (shadow + 1 - prior)


def assess_teacher(rows: Sequence[Row], trust: str) -> Assessment:
    """Decides how a run uses its starting model, from the rows of `compare_with_masks` and `config.tuning.trust`.

    Returns:
        The means of the rows, the masks' estimated error rates, and two decisions. If the model `is_preferred`, the
        network trains on `compute_targets` and may refute labels. If it `is_out_of_domain`, the network trains at a
        higher rate, and must learn the masks before it tunes them.
    """
    means = compute_column_means([{name: row[name] for name in row if not name.endswith("counts")} for row in rows])
    is_competent = (means["matched_fraction"] or 0) >= _MIN_MATCHED_FRACTION
    # False shadow lowers the masks' edge contrast, and missed shadow their edge total.
    fits_better = any((means[name] or 0) > (means[f"original_{name}"] or 0) for name in ("edge_contrast", "edge_total"))
    counts = ber.sum_counts(row["counts"] for row in rows)
    mask_ber = pool_error_rates(rows, "mask_counts")["ber"] or 0
    # Laplace's rule of succession keeps both rates above 0.
    false_positive_rate = (counts.fp + 1) / (counts.fp + counts.tn + 2)
    false_negative_rate = (counts.fn + 1) / (counts.fn + counts.tp + 2)
    disagrees = false_positive_rate > _MIN_FALSE_POSITIVE_RATE or false_negative_rate > _MIN_FALSE_NEGATIVE_RATE
    has_noisy_masks = (fits_better and disagrees) or false_positive_rate > _MAX_FALSE_POSITIVE_RATE
    return {
        **means,
        "false_positive_rate": false_positive_rate,
        "false_negative_rate": false_negative_rate,
        "is_preferred": trust == "model" if trust else is_competent and has_noisy_masks,
        "is_out_of_domain": trust != "model" and not is_competent and mask_ber > _MAX_FAMILIAR_BER,
    }


def pool_error_rates(rows: Sequence[Row], column: str) -> dict[str, float | None]:
    return ber.compute_error_rates(ber.sum_counts(row[column] for row in rows))


def describe_assessment(assessment: Assessment) -> str:
    match = f"The starting model reproduces {assessment['matched_fraction'] or 0:.0%} of the masks"
    if assessment["is_out_of_domain"]:
        return f"{match}, and does not know their kind of shadow. They are tuned once the network has learned them."
    if not assessment["is_preferred"]:
        return f"{match}. The network trains on the masks alone."
    return (
        f"{match}, and finds that they miss {assessment['false_negative_rate']:.1%} of the shadow and mark "
        f"{assessment['false_positive_rate']:.1%} of the lit pixels. The network trains on both opinions. "
        "If the masks are right, pass --config.tuning.trust=labels with a new workdir."
    )
