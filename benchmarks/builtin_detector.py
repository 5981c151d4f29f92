"""Scores a detector as docs/built-in-detector.md does, on the data that it describes.

python benchmarks/builtin_detector.py DATA [--model DIR]    BER, calibration, and what it marks in dark images
python benchmarks/builtin_detector.py DATA --shapes         BER on a mosaic and a panorama, with tiles and without
python benchmarks/builtin_detector.py DATA --labels SET     BER after folder.py has trained on a few labels
"""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np

import silt_jax
from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.host.process import run_command
from silt_jax.host.progress import format_metric, format_table
from silt_jax.host.threads import iterate_batches
from silt_jax.labels.items import Item, pair_directories, read_label
from silt_jax.scoring import ber
from silt_jax.tfds_builders.mixture import SELECTED

SETS = {
    "sbu-dev": ("sbu-dev/ShadowImages", "sbu-dev/ShadowMasks"),
    "istd-dev": ("istd-dev/shadow", "istd-dev/masks"),
    "UCF": ("UCF/InputImages", "UCF/GroundTruth"),
    "srd/test": ("srd/test/shadow", "srd/test/masks"),
    "srd/train": ("srd/train/shadow", "srd/train/masks"),
}
LABEL_COUNTS = (5, 20, 50, 200)
THRESHOLDS = (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
CALIBRATION_BIN_COUNT = 16


def find_items(data: Path, name: str) -> list[Item]:
    return pair_directories(*(data / part for part in SETS[name]), ErrorCollector())


def compute_histograms(detector: silt_jax.Detector, items: list[Item]) -> np.ndarray:
    """Returns the counts `[2, 256]` of lit and of shadow pixels, by their probability rounded up to 8 bits."""
    histograms = np.zeros((2, 256), np.int64)
    for batch in iterate_batches(items, 32):
        for item, probability in zip(batch, detector.probabilities([item.image for item in batch]), strict=True):
            is_shadow = images.is_shadow(read_label(item, probability.shape))
            indices = 256 * is_shadow + np.ceil(255 * probability).astype(int)
            histograms += np.bincount(indices.ravel(), minlength=512).reshape(2, 256)
    return histograms


def format_ber(histograms: np.ndarray, threshold: float) -> str:
    (tn, fn), (fp, tp) = (part.sum(axis=1) for part in np.split(histograms, [round(255 * threshold) + 1], axis=1))
    return format_metric(ber.compute_error_rates(ber.Counts(tp=tp, fn=fn, tn=tn, fp=fp))["ber"])


def compute_calibration_error(histograms: np.ndarray) -> float:
    """Returns the expected calibration error (Naeini et al. 2015), in percent."""
    excess = histograms.sum(axis=0) * np.maximum(np.arange(256) - 0.5, 0) / 255 - histograms[1]
    return 100 * np.abs(excess.reshape(CALIBRATION_BIN_COUNT, -1).sum(axis=1)).sum() / histograms.sum()


def print_scores(data: Path, model: str) -> None:
    detector = silt_jax.load_detector(model)
    thresholds = detector.get_protocol().threshold, *THRESHOLDS
    rows = []
    for name in ("sbu-dev", "istd-dev", "UCF", "srd/test"):
        histograms = compute_histograms(detector, find_items(data, name))
        rows.append([f"BER on {name}", *(format_ber(histograms, threshold) for threshold in thresholds)])
        rows.append(["Its calibration error, %", format_metric(compute_calibration_error(histograms))])
    dark_sets = {
        "dark-objects": sorted((data / "dark-objects").glob("*.*g")),
        "held-out dark images": [
            path for path in (data / "unlabelled/everyday").iterdir() if path.stem in SELECTED["dark_validation"]
        ],
    }
    for name, paths in dark_sets.items():
        probabilities = detector.probabilities(paths)
        fractions = (np.mean([(each > threshold).mean() for each in probabilities]) for threshold in thresholds)
        rows.append([f"Marked in {name}, %", *(format_metric(100 * fraction) for fraction in fractions)])
    header = ["Threshold", "Default", *map(str, THRESHOLDS)]
    print(format_table(header, [row + [""] * (len(header) - len(row)) for row in rows]))


def print_scores_by_shape(data: Path, model: str) -> None:
    """Joins SRD's test images, at 336×256 each."""
    items, rows = find_items(data, "srd/test"), []
    cells = [np.dstack([images.read_photo(item.image), read_label(item, (256, 336))]) for item in items]
    for row_count, column_count in ((14, 16), (1, 24)):
        indices = 8 * np.arange(row_count * column_count).reshape(row_count, -1) % len(cells)
        joined = np.vstack([np.hstack([cells[index] for index in row]) for row in indices])
        masks = (silt_jax.load_detector(model, tile_size=size)(joined[..., :3].copy()) for size in (None, 0))
        scores = (ber.compute_error_rates(ber.count_pixels(mask, joined[..., 3].copy()))["ber"] for mask in masks)
        rows.append([images.format_size(joined.shape), *map(format_metric, scores)])
    print(format_table(["Size", "BER by default", "With --tile-size 0"], rows))


def print_scores_by_label_count(data: Path, name: str, model: str) -> None:
    candidates, detector = find_items(data, "UCF" if name == "UCF" else "srd/train"), silt_jax.load_detector(model)
    items = [candidates[index] for index in np.random.default_rng(0).permutation(len(candidates))]
    pool, test = (items[:20], items[20:]) if name == "UCF" else (items, find_items(data, "srd/test")[::3])
    rows = [[0, format_ber(compute_histograms(detector, test), detector.get_protocol().threshold)]]
    for count in (count for count in LABEL_COUNTS if count <= len(pool)):
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
            for split, chosen in {"train": pool[:count], "test": test}.items():
                lines = (f"{item.image.absolute()} {item.mask.path.absolute()}\n" for item in chosen)
                Path(scratch, f"{split}.txt").write_text("".join(lines))
            fields = {"data.dir": scratch, "start_from": model, "authors_protocol": False}
            summary = silt_jax.train(silt_jax.load_config("configs/folder.py", fields), Path(scratch, "run"))
        rows.append([count, format_metric(summary["test"]["ber"])])
    print(format_table([f"Labels from {name}", f"BER on {len(test)} others"], rows))


def run_benchmark(arguments: argparse.Namespace) -> None:
    if arguments.labels:
        print_scores_by_label_count(arguments.data, arguments.labels, arguments.model)
    else:
        (print_scores_by_shape if arguments.shapes else print_scores)(arguments.data, arguments.model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="builtin")
    parser.add_argument("--shapes", action="store_true")
    parser.add_argument("--labels", choices=("UCF", "SRD"))
    raise SystemExit(run_command(lambda: run_benchmark(parser.parse_args())))
