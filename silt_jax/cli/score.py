"""`silt score masks` and `silt score images`."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from silt_jax import scoring
from silt_jax.cli.inputs import add_mask_options, add_shadow_class
from silt_jax.host.progress import format_metric, format_table

Scores = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(required=True, metavar="KIND")
    masks = subparsers.add_parser("masks", help="the balanced error rate of masks")
    masks.set_defaults(score_fn=scoring.score_masks, format_scores=_format_masks)
    masks.add_argument("predicted", type=Path, metavar="PREDICTED")
    masks.add_argument("truth", type=Path, metavar="TRUTH")
    masks.add_argument(
        "--protocol", choices=("default", "silt"), default="default", help="silt takes any non-zero truth as shadow"
    )
    results = subparsers.add_parser("images", help="PSNR, SSIM, CIELAB error and LPIPS of shadow-free images")
    results.set_defaults(score_fn=scoring.score_images, format_scores=_format_images)
    results.add_argument("results", type=Path, metavar="RESULTS")
    results.add_argument("targets", type=Path, metavar="TARGETS")
    results.add_argument("--masks", type=Path, metavar="DIR", help="also score shadow, non-shadow and their boundary")
    results.add_argument("--lpips", action="store_true", help="on VGG16, which is downloaded")
    results.add_argument("--alexnet", type=Path, metavar="FILE", help="LPIPS on torchvision's AlexNet weights instead")
    results.add_argument("--full-size", action="store_true", help="instead of 256x256")
    results.add_argument(
        "--protocol", choices=("default", "papers"), default="default", help="papers: as their MATLAB script"
    )
    add_shadow_class(masks)
    add_mask_options(results)
    for subparser in (masks, results):
        subparser.add_argument("--json", action="store_true", dest="as_json")


def _format_masks(scores: Scores) -> str:
    rates = (f"{name:15}{format_metric(scores[name])}" for name in ("ber", "ber_shadow", "ber_non_shadow"))
    return "\n".join([*rates, f"{'images':15}{scores['images']}"])


def _format_images(scores: Scores) -> str:
    regions = {"all": scores} | {name: scores[name] for name in ("shadow", "non_shadow") if name in scores}
    rows = [[name, f"{row['psnr']:.2f}", f"{row['ssim']:.4f}", f"{row['mae']:.2f}"] for name, row in regions.items()]
    lpips = f", lpips {scores['lpips']:.4f}" if "lpips" in scores else ""
    boundary = f", boundary error {scores['boundary_error']:.2f}" if "boundary_error" in scores else ""
    return f"{format_table(['region', 'psnr', 'ssim', 'mae'], rows)}\n\n{scores['images']} images{boundary}{lpips}"


def run_subcommand(
    score_fn: Callable[..., Scores], format_scores: Callable[[Scores], str], *, as_json: bool, **options: Any
) -> None:
    print((json.dumps if as_json else format_scores)(score_fn(**options)))
