"""`silt compare`."""

import argparse
from pathlib import Path
from typing import Any

from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.host.progress import format_metric, format_table
from silt_jax.report import plots

_HEADINGS = (
    "Run",
    "Encoder",
    "Trained on",
    "Test set",
    "Round",
    "Test BER",
    "Test BER, authors' protocol",
    "Label BER",
)


def _read_summary(run: Path) -> dict[str, Any]:
    path = run / "summary.json"
    summary = storage.read_versioned(path, storage.RUN_FORMAT_VERSION) if path.is_file() else {}
    if "chosen_round" not in summary:
        raise SiltError(f"{run}: is not a detection run that has finished a round. Check the path.")
    return summary


def _format_row(name: str, summary: dict[str, Any]) -> list[object]:
    test, labels = summary["test"] or {}, summary["labels"] or {}
    scores = map(format_metric, (test.get("ber"), test.get("silt_ber"), labels.get("ber")))
    chosen = f"{summary['chosen_round']} of {len(summary['rounds'])}"
    return [name, summary["encoder"], summary["train_images"], summary["test_set"] or "none", chosen, *scores]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN")
    parser.add_argument("--plot", type=Path, default=Path("compare.png"), metavar="FILE", help="default: compare.png")


def run_subcommand(runs: list[Path], *, plot: Path) -> None:
    if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise SiltError(f"--plot {plot}: must end in .png, .svg or .pdf.")
    storage.check_outside_inputs([plot], runs, "--plot")
    are_names_unique = len({run.resolve().name for run in runs}) == len(runs)
    summaries = {run.resolve().name if are_names_unique else str(run): _read_summary(run) for run in runs}
    print(format_table(_HEADINGS, [_format_row(name, summary) for name, summary in summaries.items()]))
    panels = {
        title: {name: plots.get_curve(summary, group, "ber") for name, summary in summaries.items()}
        for title, group in {"Test BER": "test", "Label BER": "labels"}.items()
    }
    storage.write_bytes(plot, plots.plot_panels(panels, kind=plot.suffix[1:].lower()))
    print(f"\nBER by round: {plot}")
