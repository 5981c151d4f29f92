"""A review's decisions: `labels/decisions.json`, and the files that `report.html` exports.

Each decision has a time, and the latest one for an image applies, whichever browser or file it comes from.
"""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any, Final, Literal, NamedTuple

from etils import epath

from silt_jax.errors import SiltError
from silt_jax.host import storage

FORMAT_VERSION = 2  # Version 1 has only `rounds`, whose values are integers.
CORRECTED: Final = "corrected"

MaskVersion = int | Literal["corrected"]  # A round, of which 0 is the original, or the reviewer's correction.


class Decision(NamedTuple):
    version: MaskVersion | None  # None withdraws the earlier decision.
    time: int | None = None  # In milliseconds since 1970. None is the time at which it is applied.


@dataclasses.dataclass
class Decisions:
    """The content of `labels/decisions.json`. Each field is keyed by item ID."""

    rounds: dict[str, MaskVersion] = dataclasses.field(default_factory=dict)
    times: dict[str, int] = dataclasses.field(default_factory=dict)  # Also of the decisions that were withdrawn.
    corrections: dict[str, int] = dataclasses.field(default_factory=dict)  # The CRC-32 of each file in `corrected/`.

    def select_newer(self, decisions: Mapping[str, Decision]) -> dict[str, Decision]:
        """Returns the `decisions` that no later one supersedes."""
        return {
            item_id: decision
            for item_id, decision in decisions.items()
            if decision.time is None or decision.time >= self.times.get(item_id, 0)
        }

    def record_decision(self, item_id: str, decision: Decision) -> None:
        self.times[item_id] = decision.time or max(time.time_ns() // 10**6, self.times.get(item_id, 0) + 1)
        if decision.version is None:
            self.rounds.pop(item_id, None)
        else:
            self.rounds[item_id] = decision.version

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **vars(self)}


def read_decisions(path: epath.Path) -> Decisions:
    content = storage.read_versioned(path, FORMAT_VERSION) if path.exists() else {}
    return Decisions(*(content.get(field.name, {}) for field in dataclasses.fields(Decisions)))


def read_exported_decisions(path: epath.PathLike) -> tuple[str | None, dict[str, Decision]]:
    """Returns the `review_id` of the run that the file names, if any, and its decisions."""
    content = storage.read_versioned(path, FORMAT_VERSION)
    rounds, times = content.get("rounds"), content.get("times", {})
    if not (
        isinstance(rounds, dict)
        and isinstance(times, dict)
        and all(type(version) is int or version in (None, CORRECTED) for version in rounds.values())
        and all(type(value) is int for value in times.values())
    ):
        raise SiltError(f"{path}: does not give a round for each image. Export it from the report again.")
    return content.get("run"), {item_id: Decision(version, times.get(item_id)) for item_id, version in rounds.items()}
