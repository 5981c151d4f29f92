"""Label tuning over a data set: from the network's predictions to each image's next mask, at its own size."""

from collections.abc import Iterator

import numpy as np

from silt_jax import images
from silt_jax.data.label_store import LabelStore
from silt_jax.detection.predictor import Arrays, Job, Predictor
from silt_jax.detection.recipes.base import Recipe
from silt_jax.devices.parallel import ParallelFunction
from silt_jax.host.threads import map_in_threads
from silt_jax.images import contours, tiles
from silt_jax.images.validity import clear_invalid
from silt_jax.labels.items import Item
from silt_jax.runtime.resumable_map import Row


class Relabeler:
    """Applies `recipe` to the predictions of `predictor`, and writes the masks to `store`."""

    def __init__(self, predictor: Predictor, store: LabelStore, recipe: Recipe) -> None:
        self._predictor, self._store, self._recipe = predictor, store, recipe
        self._score_fn = ParallelFunction(self._score_tiles, f"label tuning, {recipe.name}")

    def tune_masks(self, round_number: int, items: list[Item]) -> Iterator[Row]:
        """Writes each item's mask for the round, and yields its row of `changes.csv`."""
        self._store.reload_decisions()
        jobs = map_in_threads(lambda item: self._load_job(round_number, item), items)
        predictions = self._predictor.stream_results(jobs, self._score_fn, local_view=self._recipe.local_view)
        return map_in_threads(lambda prediction: self._write_mask(round_number, *prediction), predictions)

    def _load_job(self, round_number: int, item: Item) -> Job:
        raster = images.read_raster(item.image)
        gray = images.convert_to_gray(raster.filled_rgb)
        original = self._store.read_mask(0, item, gray.shape)
        previous = self._store.read_mask(round_number - 1, item, gray.shape) if round_number > 1 else original
        start = self._recipe.start(gray, images.is_shadow(original), images.is_shadow(previous))
        return self._predictor.create_job(raster, (item, start, original, previous), start=images.encode_mask(start))

    def _score_tiles(self, batch: Arrays) -> Arrays:
        probability = batch["global_view"]
        local_view = batch["local_view"] if self._recipe.local_view else probability
        score = self._recipe.score(batch["image"], batch["start"], probability, local_view)
        return {"score": score, "probability": probability}

    def _write_mask(self, round_number: int, job: Job, results: list[Arrays]) -> Row:
        item, start, original_mask, previous_mask = job.context
        original, previous = images.is_shadow(original_mask), images.is_shadow(previous_mask)
        if (pinned_version := self._store.decisions.rounds.get(item.id)) is not None:
            shadow = images.is_shadow(self._store.read_mask(pinned_version, item, start.shape))
        else:
            proposal = self._recipe.decide(job.assemble_tiles(result["score"] for result in results), start)
            shadow = clear_invalid(self._recipe.confirm(job.gray, start, np.asarray(proposal)), job.valid)
        mask = images.encode_mask(shadow)
        self._store.store_original(item, original_mask)
        self._store.write_mask(round_number, item, original_mask if np.array_equal(shadow, original) else mask)
        mask_tiles = tiles.cut_tiles(mask, job.layout, self._predictor.spec.image_size)
        errors = [
            np.abs(result["probability"] - tile / 255).mean() for result, tile in zip(results, mask_tiles, strict=True)
        ]
        return {
            "shadow": _compute_percentage(shadow),
            "added": _compute_percentage(shadow & ~original),
            "removed": _compute_percentage(original & ~shadow),
            "changed": _compute_percentage(shadow != previous),
            "doubt": 100 * float(np.mean(errors)),
            **contours.compute_edge_statistics(job.gray, shadow),
            **contours.compute_edge_statistics(job.gray, original, prefix="original_"),
        }


def _compute_percentage(pixels: np.ndarray) -> float:
    return 100 * np.count_nonzero(pixels) / pixels.size
