"""`silt detect`."""

import argparse
from typing import Any

from silt_jax.cli.inputs import MODEL_HELP, add_image_arguments
from silt_jax.commands.detect import detect_files
from silt_jax.commands.models import Models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image_arguments(parser)
    parser.add_argument("--model", help=f"{MODEL_HELP} (default: the built-in detector)")
    parser.add_argument("--threshold", type=float, help="lower finds more shadow (default: the model's)")
    parser.add_argument("--tile-size", type=int, metavar="PIXELS", help="for small shadows in large images; 0 for none")
    parser.add_argument("--probabilities", action="store_true", help="also write NAME_probability.png")
    parser.add_argument("--overlay", action="store_true", help="also write NAME_overlay.jpg")
    parser.add_argument(
        "--fusion", action=argparse.BooleanOptionalAction, help="fuse five views (default: as the model says)"
    )


def run_subcommand(*, model: str | None, encoder: str | None, **options: Any) -> None:
    detect_files(models=Models(detector=model, encoder=encoder), **options)
