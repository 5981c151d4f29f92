"""Counts the masks that tuning made worse: python benchmarks/label_harm.py RUN TRUE_MASKS."""

import argparse
from pathlib import Path

import numpy as np

from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.host.process import run_command
from silt_jax.host.progress import format_metric, format_table
from silt_jax.images import discovery, mask_decoding
from silt_jax.scoring import ber


def read_shadow(path: Path) -> np.ndarray:
    return images.is_shadow(mask_decoding.read_saved_mask(path, path.read_bytes()))


def compute_row(directory: Path, truths: dict[str, Path]) -> list[str]:
    counts, worse_count, low_iou_count = [], 0, 0
    for name, path in discovery.find_images(directory, ErrorCollector()).items():
        tuned, original, truth = map(read_shadow, (path, directory.parent / "round_0" / f"{name}.png", truths[name]))
        counts.append(ber.count_pixels(tuned, images.encode_mask(truth)))
        worse_count += (tuned != truth).mean() - (original != truth).mean() > 0.01
        low_iou_count += (tuned & truth).sum() < 0.9 * (tuned | truth).sum()
    return [
        directory.name,
        format_metric(ber.compute_error_rates(ber.sum_counts(counts))["ber"]),
        *(f"{n} of {len(counts)}" for n in (worse_count, low_iou_count)),
    ]


def print_harm_table(directory: Path, true_masks: Path) -> None:
    truths = discovery.find_images(true_masks, ErrorCollector())
    rounds = [*sorted(directory.glob("labels/round_*")), directory / "labels/final"]
    print(
        format_table(
            ["Masks", "BER", "Worse by over 1% of the pixels", "IoU under 0.9"],
            [compute_row(round_directory, truths) for round_directory in rounds],
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="RUN")
    parser.add_argument("true_masks", type=Path)
    raise SystemExit(run_command(lambda: print_harm_table(**vars(parser.parse_args()))))
