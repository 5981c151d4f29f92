"""`silt review`."""

import argparse
import collections
from pathlib import Path

from etils import epath

from silt_jax.data.decisions import read_exported_decisions
from silt_jax.errors import SiltError
from silt_jax.report.review import Review


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_directory", type=epath.Path, metavar="RUN")
    parser.add_argument("decisions_path", type=Path, metavar="FILE", help="as the report exports it")


def run_subcommand(run_directory: epath.Path, decisions_path: Path) -> None:
    review = Review(run_directory)
    review_id = review.read_summary().get("review_id")
    exported_id, decisions = read_exported_decisions(decisions_path)
    if exported_id not in (None, review_id):
        raise SiltError(
            f"{decisions_path}: is from another run's report. Export it from {run_directory / 'report.html'}."
        )
    applied, edited_paths = review.apply_decisions(decisions)
    counts = collections.Counter(decision.version for decision in applied.values())
    accepted_count, final_directory = len(applied) - counts[0] - counts[None], run_directory / "labels/final"
    print(f"Accepted {accepted_count} tuned masks and restored {counts[0]} originals in {final_directory}.")
    if counts[None]:
        print(f"Withdrew {counts[None]} earlier decisions.")
    if superseded_count := len(decisions) - len(applied):
        print(f"Skipped {superseded_count} decisions, because the run has later ones for those images.")
    if edited_paths:
        print(f"Kept {len(edited_paths)} that were changed by hand, such as {edited_paths[0]}.")
