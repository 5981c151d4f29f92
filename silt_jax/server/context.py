"""What the routes of one server share."""

import dataclasses
from pathlib import Path

from silt_jax.commands.models import Models
from silt_jax.server.transfers import Downloads
from silt_jax.server.work_queue import WorkQueue


@dataclasses.dataclass(frozen=True)
class Context:
    models: Models
    out: Path | None  # If None, the browser downloads what is saved.
    temporary_directory: Path
    queue: WorkQueue = dataclasses.field(default_factory=WorkQueue)  # For work on full-size images.
    downloads: Downloads = dataclasses.field(default_factory=Downloads)
