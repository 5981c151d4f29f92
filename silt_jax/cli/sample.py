"""`silt sample`."""

import argparse
from pathlib import Path
from typing import Any

from silt_jax.cli.inputs import MODEL_HELP
from silt_jax.commands.sample import sample_images
from silt_jax.removal.generation import SAMPLERS
from silt_jax.removal.methods import OPTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, help=f"a prior: {MODEL_HELP}")
    parser.add_argument("--count", type=int, default=16, metavar="N", help="default: 16")
    parser.add_argument("--sampler", choices=SAMPLERS, default="ddpm", help="default: ddpm")
    parser.add_argument("--out", type=Path, default=Path("samples"), metavar="DIR", help="default: samples")
    parser.add_argument("--overwrite", action="store_true", help="replace files in DIR that this command did not write")
    parser.add_argument("--seed", type=int, default=0, help="that of the first image; each next one adds 1")
    parser.add_argument("--steps", type=int, help="default: 100 for ddpm, and 50 for ddim")
    parser.add_argument("--eta", type=float, help=f"{OPTIONS['eta'].description} (ddim)")


def run_subcommand(**options: Any) -> None:
    sample_images(**options)
