"""Scores samplers on a test set, as a Markdown table.

python benchmarks/samplers.py IMAGES MASKS TARGETS [--prior RUN] [--conditional RUN] [--detector RUN] [--every N]
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import silt_jax
from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.host import storage
from silt_jax.host.process import run_command
from silt_jax.host.progress import format_table
from silt_jax.labels.items import attach_targets, pair_directories
from silt_jax.scoring import score_images


def iterate_variants(arguments: argparse.Namespace) -> Iterator[tuple[str, dict[str, Any] | None]]:
    yield "The input", None
    yield "relight", {"sampler": "relight"}
    if arguments.prior:
        prior = {"path": arguments.prior, "steps": arguments.steps}
        jumps = {**prior, "jump_length": arguments.jumps, "jump_repeats": arguments.jumps}
        yield "ddpm", {**prior, "sampler": "ddpm"}
        yield "ddim", {**prior, "sampler": "ddim"}
        yield "ilvr", {**prior, "sampler": "ilvr", "factor": arguments.factor}
        yield "repaint (decay 0)", {**jumps, "sampler": "repaint"}
        yield "repaint_decay_authors", {**jumps, "sampler": "repaint_decay_authors"}
        for decay in (0.1, 0.2, 0.3, 0.5):
            yield f"repaint_decay {decay}", {**jumps, "sampler": "repaint_decay", "decay": decay}
    if arguments.conditional:
        for steps in (1, 2, 5):
            yield f"conditional, steps {steps}", {"path": arguments.conditional, "steps": steps}
    if arguments.detector:
        yield "relight, detected masks", {"sampler": "relight", "detector": arguments.detector}
        if arguments.conditional:
            yield "conditional, detected masks", {"path": arguments.conditional, "detector": arguments.detector}


def score_samplers(arguments: argparse.Namespace) -> None:
    errors = ErrorCollector()
    items = attach_targets(pair_directories(arguments.images, arguments.masks, errors), arguments.targets, errors)
    errors.raise_errors()
    items = items[:: arguments.every]
    inputs, rows = [images.read_photo(item.image) for item in items], []
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.keep or Path(temporary_directory)
        target_directory = Path(temporary_directory, "targets")
        for item in items:
            storage.write_bytes(
                target_directory / f"{item.id}.png", images.encode_image(images.read_photo(item.target))
            )
        for name, options in iterate_variants(arguments):
            results, call_count, seconds = inputs, 0, 0.0
            if options is not None:
                remover = silt_jax.load_remover(**options)
                masks = [None if "detector" in options else item.mask.path for item in items]
                remover(inputs[:1], masks[:1])  # Compiles.
                start = time.perf_counter()
                results, call_count = remover(inputs, masks), remover.network_calls
                seconds = (time.perf_counter() - start) / len(items)
            for item, result in zip(items, results, strict=True):
                storage.write_bytes(output_directory / name / f"{item.id}.png", images.encode_image(result))
            scores = score_images(output_directory / name, target_directory, lpips=arguments.lpips)
            lpips = f"{scores['lpips']:.3f}" if arguments.lpips else ""
            metrics = f"{scores['psnr']:.2f}", f"{scores['ssim']:.3f}", f"{scores['mae']:.2f}"
            rows.append([name, *metrics, lpips, call_count, f"{seconds:.3f}"])
    print(
        format_table(
            [f"{len(items)} images", "PSNR", "SSIM", "MAE", "LPIPS", "Network calls", "Seconds an image"], rows
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("images", "masks", "targets"):
        parser.add_argument(name, type=Path)
    for model in ("--prior", "--conditional", "--detector"):
        parser.add_argument(model)
    parser.add_argument("--every", type=int, default=1, help="score every Nth image, sorted by name")
    parser.add_argument("--steps", type=int, default=100, help="the number of steps of the prior's samplers")
    parser.add_argument("--jumps", type=int, default=10, help="RePaint's jump length and repeats")
    parser.add_argument("--factor", type=int, default=32, help="ILVR's downsampling factor")
    parser.add_argument("--lpips", action="store_true")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the results")
    raise SystemExit(run_command(lambda: score_samplers(parser.parse_args())))
