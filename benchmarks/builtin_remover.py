"""Scores a remover as docs/built-in-remover.md does, on the data that it describes.

python benchmarks/builtin_remover.py DATA [--model DIR | --sampler relight]   PSNR and boundary error on four sets
python benchmarks/builtin_remover.py DATA --look DIR                          writes the 40 pairs for visual inspection
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import silt_jax
from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.host import storage
from silt_jax.host.process import run_command
from silt_jax.host.progress import format_metric, format_table
from silt_jax.labels.items import attach_targets, pair_directories, read_example
from silt_jax.scoring import fidelity

_SETS = ("istd-dev", "srd/test", "documents-dev", "portraits-dev")
# The indoor and product images were chosen by their content.
_INDOOR_NAMES = ("141", "206", "254", "269", "330", "383")
_PRODUCT_NAMES = ("396", "399", "451", "452", "455", "457", "502")


def compute_set_rows(directory: Path, remover: silt_jax.Remover) -> Iterator[list[str]]:
    """Scores the set without masks, and with its own if it has any."""
    errors, mask_directory = ErrorCollector(), directory / "masks" if (directory / "masks").exists() else None
    items = pair_directories(directory / "shadow", mask_directory, errors)
    items = attach_targets(items, directory / "shadow_free", errors)
    inputs, masks, targets = zip(*(read_example(item, errors).values() for item in items), strict=True)
    for name, input_masks in {"no mask": None, **({"true masks": masks} if mask_directory else {})}.items():
        results = remover(inputs, input_masks)
        if directory.name == "documents-dev":  # The exposures of its pairs differ.
            results = list(map(match_mean_color, results, targets))
        pairs = list(zip(results, targets, strict=True))
        psnr = np.mean([fidelity.compute_psnr(*map(fidelity.resize_to_standard, pair)) for pair in pairs])
        boundary_errors = map(fidelity.compute_boundary_error, results, targets, map(images.is_shadow, masks))
        boundary_error = np.mean([error for error in boundary_errors if error is not None])
        yield [f"{directory.name}, {name}: PSNR; boundary error", f"{psnr:.2f}; {boundary_error:.2f}"]


def match_mean_color(image: images.RgbImage, target: images.RgbImage) -> images.RgbImage:
    return images.to_bytes(image * (target.mean(axis=(0, 1)) / image.mean(axis=(0, 1))), white=255)


def compute_wall_error(remover: silt_jax.Remover, seed: int) -> int:
    """Returns the largest error, in levels, for an elliptic shadow on a plain wall and a heptagon around it."""
    rng, shape = np.random.default_rng(seed), (480, 640)
    wall = np.full((*shape, 3), rng.integers(150, 225) + rng.integers(-12, 12, 3), np.uint8)
    ellipse = (320, 240), (rng.uniform(150, 280), rng.uniform(100, 200)), rng.uniform(0, 180)
    shadow = cv2.ellipse(np.zeros(shape, np.float32), ellipse, 1, -1)
    occlusion = cv2.GaussianBlur(shadow, (0, 0), (2, 6, 14)[seed % 3])[..., None]
    image = images.to_bytes(wall * (1 - rng.uniform(0.2, 0.5) * occlusion), white=255)
    angles = seed + np.arange(7) * 2 * np.pi / 7
    polygon = np.stack([320 + 200 * np.cos(angles), 240 + 195 * np.sin(angles)], axis=1).astype(np.int32)
    return int(cv2.absdiff(remover(image, cv2.fillPoly(np.zeros(shape, np.uint8), [polygon], 255)), wall).max())


def print_scores(data_directory: Path, remover: silt_jax.Remover) -> None:
    rows = [row for name in _SETS for row in compute_set_rows(data_directory / name, remover)]
    wall_errors = [compute_wall_error(remover, seed) for seed in range(6)]
    rows.append(["A loose polygon on six plain walls: largest errors", ", ".join(map(str, wall_errors))])
    dark = [images.read_photo(path) for path in sorted((data_directory / "dark-objects").glob("*.*g"))]
    changed = [(cv2.absdiff(*pair).max(axis=-1) > 8).mean() for pair in zip(dark, remover(dark), strict=True)]
    rows.append(["Pixels of dark-objects changed by over 8 levels, %", format_metric(100 * np.mean(changed))])
    print(format_table(["Metric", remover.sampler], rows))


def list_inspected_images(data_directory: Path) -> dict[str, list[Path]]:
    """Returns the 40 images whose results are judged by eye, by kind."""

    def sample_evenly(directory: str, count: int) -> list[Path]:
        paths = sorted((data_directory / directory).iterdir())
        return paths[:: len(paths) // count][:count]

    phone = data_directory / "unlabelled/phone"
    return {
        "outdoor": sample_evenly("sbu-dev/ShadowImages", 12),
        "indoor": [phone / f"{name}.jpg" for name in _INDOOR_NAMES],
        "document": sample_evenly("documents-dev/shadow", 8),
        "product": [phone / f"{name}.jpg" for name in _PRODUCT_NAMES]
        + [data_directory / "unlabelled/everyday/8df3dc0c3fef1824.jpg"],
        "face": sample_evenly("portraits-dev/shadow", 6),
    }


def write_comparisons(data_directory: Path, remover: silt_jax.Remover, output_directory: Path) -> None:
    for kind, paths in list_inspected_images(data_directory).items():
        for index, (path, result) in enumerate(zip(paths, remover(paths), strict=True)):
            comparison = np.hstack([images.read_photo(path), result])
            storage.write_bytes(output_directory / f"{kind}_{index:02d}.png", images.encode_image(comparison))


def run_benchmark(arguments: argparse.Namespace) -> None:
    remover = silt_jax.load_remover(arguments.model, sampler=arguments.sampler, steps=arguments.steps)
    if arguments.look:
        write_comparisons(arguments.data, remover, arguments.look)
    else:
        print_scores(arguments.data, remover)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--sampler")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--look", type=Path, metavar="DIR")
    raise SystemExit(run_command(lambda: run_benchmark(parser.parse_args())))
