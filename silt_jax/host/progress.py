"""The `silt_jax` logger, progress bars and text tables."""

import io
import logging
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tqdm import tqdm

LOG_INTERVAL = 300  # Seconds between progress lines when stderr is not a terminal.
_LOG_FORMAT = "{desc}: {n_fmt} of {total_fmt}, {rate_fmt}, {remaining} left{postfix}"


class _ConsoleHandler(logging.Handler):
    """Writes above any progress bar. The stream is looked up for each record, as callers and notebooks replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        use_stderr = record.levelno >= logging.WARNING or getattr(record, "use_stderr", False)
        stream = sys.stderr if use_stderr else sys.stdout
        tqdm.write(self.format(record), file=stream)
        stream.flush()


_logger = logging.getLogger("silt_jax")
_logger.addHandler(_ConsoleHandler())
_logger.propagate = False  # A handler on the root logger would repeat every line.
if _logger.level == logging.NOTSET:  # The caller may have set a level before this import.
    _logger.setLevel(logging.INFO)


def log_message(message: str) -> None:
    """Logs `message` at INFO, to stdout."""
    _logger.info(message, stacklevel=2)


def log_notice(message: str) -> None:
    """Logs `message` at INFO, to stderr, so that it does not mix with a result on stdout, such as that of `--json`."""
    _logger.info(message, extra={"use_stderr": True}, stacklevel=2)


def log_warning(message: str) -> None:
    """Logs `message` at WARNING, to stderr."""
    _logger.warning(message, stacklevel=2)


class _LineProgress(tqdm):
    """Appends a line at each update, for a stream that cannot be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        # tqdm holds its lock here. `_ConsoleHandler` takes that lock after its own, so logging could deadlock.
        if msg is None:
            sys.stderr.write(f"{self}\n")
            sys.stderr.flush()


def is_progress_enabled() -> bool:
    """Returns whether progress bars are shown. They follow the logger's INFO messages."""
    return _logger.isEnabledFor(logging.INFO)


def create_progress_bar(items: Iterable[Any] | None, description: str, *, total: int, done: int = 0) -> tqdm:
    """Returns a bar on stderr that counts images from `done` to `total`."""
    is_hidden = not (total and is_progress_enabled())
    options: dict[str, Any] = {"leave": False, "initial": done, "unit": " images", "disable": is_hidden}
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm(items, description, total, mininterval=0.2, **options)
    timing = dict.fromkeys(("mininterval", "maxinterval", "delay"), LOG_INTERVAL)
    return _LineProgress(items, description, total, file=io.StringIO(), bar_format=_LOG_FORMAT, **timing, **options)


def format_metric(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}"


def format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns a Markdown table with aligned columns. Markdown syntax in the cells is escaped."""
    cells = [
        [re.sub(r"[|<\[*`\\]", r"\\\g<0>", " ".join(str(cell).split())) for cell in row] for row in (headings, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)
