"""A map over items that is sharded across processes and resumes after an interruption."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from etils import epath

from silt_jax.devices import cluster
from silt_jax.host import storage
from silt_jax.host.progress import create_progress_bar
from silt_jax.host.threads import iterate_batches
from silt_jax.labels.items import Item

Row = dict[str, Any]


def map_resumably(
    items: Sequence[Item],
    compute_rows: Callable[[list[Item]], Iterable[Row]],
    journal_directory: epath.Path,
    *,
    chunk: int,
    description: str,
) -> list[Row]:
    """Returns the row that `compute_rows` yields for each item, in item order, in every process.

    Each completed group of `chunk` items is saved in `journal_directory`, and is skipped when the call is repeated.
    """

    def read_journal() -> dict[str, Row]:
        if not journal_directory.exists():
            return {}
        # epath's glob would read brackets in the directory's own path as a pattern.
        files = [path for path in journal_directory.iterdir() if path.match("from_*.json")]
        return {row["id"]: row for file in files for row in storage.read_json(file)}

    rows_by_id = read_journal()
    shard = list(enumerate(items))[jax.process_index() :: jax.process_count()]
    pending = [(index, item) for index, item in shard if item.id not in rows_by_id]
    with create_progress_bar(None, description, total=len(shard), done=len(shard) - len(pending)) as progress:
        for indexed_items in iterate_batches(pending, chunk):
            rows = []
            for (_, item), row in zip(indexed_items, compute_rows([item for _, item in indexed_items]), strict=True):
                rows.append({"id": item.id, **row})
                progress.update()
            storage.write_json(journal_directory / f"from_{indexed_items[0][0]}.json", rows)
    cluster.wait_at_barrier()
    rows_by_id = read_journal()
    cluster.wait_at_barrier()  # The journal may be deleted from here on.
    return [rows_by_id[item.id] for item in items]


def compute_column_means(rows: Sequence[Row]) -> dict[str, float | None]:
    """Returns the mean of each column, ignoring missing values."""
    columns = {name: [row[name] for row in rows if row.get(name) is not None] for name in rows[0] if name != "id"}
    return {name: statistics.fmean(values) if values else None for name, values in columns.items()}
