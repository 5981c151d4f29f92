"""`labels/changes.csv`: change metrics for each mask and round.

A spreadsheet that saves the file may alter its delimiters, numbers and IDs, so the run reads a hidden copy instead.
"""

import csv
import io
from typing import Any

from etils import epath

from silt_jax.errors import SiltError
from silt_jax.host import storage

Change = dict[str, Any]

_METRICS = ("shadow", "added", "removed", "changed", "doubt", "edge_contrast")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")


def write_round(path: epath.Path, round_number: int, changes: list[Change]) -> None:
    """Appends `changes` to the rows of earlier rounds, dropping any rows of this or a later round."""
    rows = [row for row in _read_rows(path) if row["round"] < round_number]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["id", "round", *_METRICS])
    for row in rows + [change | {"round": round_number} for change in changes]:
        # A spreadsheet would evaluate an id such as `=1+1` as a formula.
        escaped_id = "'" + row["id"] if row["id"].startswith(_FORMULA_PREFIXES) else row["id"]
        writer.writerow(
            [escaped_id, row["round"], *("" if row[key] is None else f"{row[key]:.4f}" for key in _METRICS)]
        )
    for destination in (_get_copy_path(path), path):
        storage.write_text(destination, text.getvalue())


def read_round(path: epath.Path, round_number: int) -> list[Change]:
    return [row for row in _read_rows(path) if row["round"] == round_number]


def _get_copy_path(path: epath.Path) -> epath.Path:
    return path.parent / f".{path.name}"


def _read_rows(path: epath.Path) -> list[Change]:
    """Reads the hidden copy, or `path` if there is none. The delimiter is the character after "id" in the header."""
    if not (source := next((candidate for candidate in (_get_copy_path(path), path) if candidate.exists()), None)):
        return []
    text = source.read_bytes().decode("utf-8-sig", errors="surrogateescape")
    try:
        rows = csv.DictReader(io.StringIO(text, newline=""), delimiter=text.replace('"', "", 2)[2])
        return [
            {"id": row["id"].removeprefix("'"), "round": int(row["round"])}
            | {key: float(row[key].replace(",", ".")) if row[key] else None for key in _METRICS}
            for row in rows
            if any(row.values())
        ]
    except (csv.Error, LookupError, TypeError, ValueError) as error:
        raise SiltError(
            f"{source}: cannot be parsed as the table of changes ({error!r}). Restore or delete it."
        ) from None
