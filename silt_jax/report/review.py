"""The review of a run's masks. `silt review` and the server apply decisions through it, also while the run trains."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from etils import epath

from silt_jax import images
from silt_jax.data.decisions import CORRECTED, Decision
from silt_jax.data.label_store import LabelStore
from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.report import changes, offline, previews

_MIN_CHANGE_PERCENT = 0.1  # A mask counts as changed above this percentage of the image's pixels.


class Outcome(NamedTuple):
    applied: dict[str, Decision]  # Without those that a later decision supersedes.
    edited_paths: list[epath.Path]  # The files in `final/` that were kept because the user edited them.


class Review:
    def __init__(self, run_path: epath.Path) -> None:
        self.run_path, self.store = run_path, LabelStore(run_path)

    def read_summary(self) -> dict[str, Any]:
        """Returns `summary.json`, with the values that earlier releases implied."""
        path = self.run_path / "summary.json"
        summary = storage.read_versioned(path, storage.RUN_FORMAT_VERSION) if path.exists() else {}
        if "chosen_round" not in summary:
            raise SiltError(f"{self.run_path}: is not a detection run that has finished a round. Check the path.")
        return dict.fromkeys(("tuned_round", "labels_round"), summary["chosen_round"]) | summary

    def apply_decisions(self, decisions: Mapping[str, Decision]) -> Outcome:
        """Saves `decisions` in `decisions.json`, `final/` and `report.html`."""
        for item_id in decisions:
            if PurePosixPath(item_id).is_absolute() or ".." in PurePosixPath(item_id).parts:
                raise SiltError(
                    f"{item_id!r} is not the name of an image in {self.run_path}. Export the decisions again."
                )
        with self.store.lock_decisions():
            applied = self.store.decisions.select_newer(decisions)
            edited_paths = self.store.pin_versions(applied, self.read_summary()["labels_round"])
            self._update_page()
        return Outcome(applied, edited_paths)

    def save_correction(self, item_id: str, mask: images.Mask) -> Outcome:
        """Replaces the item's correction with `mask`, and selects it."""
        shape = images.limit_longest_side(mask.shape, previews.PREVIEW_SIZE)
        preview = previews.stack_masks(self.store.read_saved_mask(0, item_id), mask, shape)
        with self.store.lock_decisions():
            storage.write_bytes(
                self.run_path / previews.get_masks_name(item_id, CORRECTED), images.encode_image(preview)
            )
            edited_paths = self.store.pin_correction(item_id, mask)
            self._update_page()
        return Outcome({item_id: Decision(CORRECTED)}, edited_paths)

    def _update_page(self) -> None:
        """Puts the decisions in `report.html`, for every browser. Runs before format 3 have no previews for it."""
        path, summary, decisions = self.run_path / "report.html", self.read_summary(), self.store.decisions
        if summary["format_version"] >= 3 and path.exists() and not offline.replace_decisions(path, decisions):
            variables = self.describe_run(summary, self.store.read_image_paths(), self.read_planned_rounds())
            offline.write_page(path, variables, decisions)

    def read_planned_rounds(self) -> int:
        return storage.read_json(self.run_path / "run.json")["config"]["rounds"]

    def describe_run(self, summary: dict[str, Any], image_paths: Mapping[str, Path], planned: int) -> dict[str, Any]:
        """Returns the variables of the review's templates. The rows are sorted by their change, largest first.

        Args:
            summary: The run's summary.
            image_paths: By item ID.
            planned: The number of rounds in the config.
        """
        table = changes.read_round(self.store.directory / "changes.csv", summary["tuned_round"])
        metrics = {row["id"]: [row[name] for name in ("shadow", "added", "removed", "doubt")] for row in table}
        changed_percent = {row["id"]: row["added"] + row["removed"] for row in table}
        rows = [
            [item_id, previews.hash_item_id(item_id), image_paths[item_id].suffix, *metrics.get(item_id, [0] * 4)]
            for item_id in sorted(image_paths, key=lambda item_id: -changed_percent.get(item_id, 0))
        ]
        return {
            "name": self.run_path.name,
            "summary": summary,
            "planned": planned,
            "changed": sum(percent > _MIN_CHANGE_PERCENT for percent in changed_percent.values()),
            "run": {
                "id": summary.get("review_id"),
                "path": str(self.run_path),
                "finishedRounds": len(summary["rounds"]),
                "tunedRound": summary["tuned_round"],
                "rows": rows,
            },
        }
