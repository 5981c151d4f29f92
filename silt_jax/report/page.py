"""What a run writes for its review after each round: `changes.csv`, the previews in `report/`, and `report.html`."""

import functools
from collections.abc import Sequence
from typing import Any

from etils import epath

from silt_jax import images
from silt_jax.data.dataset import PreparedImage
from silt_jax.host import storage
from silt_jax.host.progress import create_progress_bar
from silt_jax.host.threads import map_in_threads
from silt_jax.report import changes, offline, previews
from silt_jax.report.review import Review


class Report:
    def __init__(self, run_path: epath.Path, prepared_images: Sequence[PreparedImage]) -> None:
        self._run_path, self._review, self._images = run_path, Review(run_path), prepared_images
        self._store = self._review.store

    def write_report(self, summary: dict[str, Any], latest_changes: list[changes.Change], *, planned: int) -> None:
        """Appends `latest_changes` to `changes.csv`, and renders the page for `summary["tuned_round"]`."""
        round_count = len(summary["rounds"])
        changes.write_round(self._store.directory / "changes.csv", round_count, latest_changes)
        results = map_in_threads(functools.partial(self._write_previews, range(1, round_count + 1)), self._images)
        for _ in create_progress_bar(results, "Drawing the report", total=len(self._images)):
            pass
        variables = self._review.describe_run(
            summary, {each.item.id: each.item.image for each in self._images}, planned
        )
        with self._store.lock_decisions():
            offline.write_page(self._run_path / "report.html", variables, self._store.decisions)

    def _write_previews(self, rounds: range, image: PreparedImage) -> None:
        """Writes the missing previews. A round's PNG has the original mask as red and the tuned mask as green."""
        item, shape = image.item, images.limit_longest_side(image.shape, previews.PREVIEW_SIZE)

        @functools.cache
        def read_mask(round_number: int) -> images.Mask:
            return images.resize_image(self._store.read_mask(round_number, item, image.shape), shape)

        if not (path := self._run_path / previews.get_image_name(item.id)).exists():
            storage.write_bytes(path, previews.encode_jpeg(images.resize_image(images.read_photo(item.image), shape)))
        for round_number in rounds:
            if not (path := self._run_path / previews.get_masks_name(item.id, round_number)).exists():
                masks = previews.stack_masks(read_mask(0), read_mask(round_number), shape)
                storage.write_bytes(path, images.encode_image(masks))
