"""`silt remove`: removes the shadows from image files."""

import argparse
from pathlib import Path
from typing import Any

from silt_jax.cli.inputs import MODEL_HELP, add_image_arguments, add_mask_options, add_network
from silt_jax.commands.models import Models
from silt_jax.commands.remove import OUTPUT_FORMATS, parse_coordinates, remove_files
from silt_jax.images.polarity import POLARITIES
from silt_jax.removal.methods import METHODS, OPTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image_arguments(parser)
    parser.add_argument("--model", help=f"{MODEL_HELP} (default: the built-in remover)")
    add_network(parser)
    parser.add_argument(
        "--sampler", choices=METHODS, help="default: conditional, or repaint for a prior; relight needs no model"
    )
    mask_source = parser.add_mutually_exclusive_group()
    mask_source.add_argument("--masks", type=Path, metavar="FILE_OR_DIR", help="images, or an annotation tool's files")
    mask_source.add_argument("--detector", help=f"{MODEL_HELP} (default: the built-in detector)")
    parser.add_argument("--threshold", type=float, help="lower removes more shadow (default: the detector's)")
    add_mask_options(parser)
    parser.add_argument(
        "--polarity",
        choices=POLARITIES,
        default="auto",
        help="the color of shadow in --masks; auto refuses inverted ones",
    )
    parser.add_argument("--strength", type=float, default=1, help="the fraction of the change to apply, from 0 to 1")
    parser.add_argument(
        "--at",
        type=parse_coordinates,
        action="append",
        default=[],
        metavar="X,Y",
        help="remove only the shadow at this point",
    )
    parser.add_argument(
        "--box",
        type=parse_coordinates,
        action="append",
        default=[],
        metavar="LEFT,TOP,RIGHT,BOTTOM",
        help="remove only the shadows that touch this box",
    )
    parser.add_argument("--keep", type=Path, metavar="FILE_OR_DIR", help="masks of the pixels that must not change")
    parser.add_argument(
        "--format",
        choices=OUTPUT_FORMATS,
        default="png",
        dest="output_format",
        help="same: write each result in its input's format",
    )
    parser.add_argument(
        "--reference", type=Path, metavar="FILE_OR_DIR", help="ilvr's reference images (default: the relit images)"
    )
    parser.add_argument("--comparison", action="store_true", help="also write NAME_comparison.jpg, before and after")
    parser.add_argument(
        "--save-mask", action="store_true", help="also write NAME_mask.png, which reproduces the result as --masks"
    )
    for name, option in OPTIONS.items():
        samplers = ", ".join(method.name for method in METHODS.values() if name in method.get_option_names())
        parser.add_argument(
            "--" + name.replace("_", "-"), type=option.value_type, help=f"{option.description} ({samplers})"
        )


def run_subcommand(
    *, model: str | None, detector: str | None, encoder: str | None, network: str | None, **options: Any
) -> None:
    remove_files(models=Models(remover=model, detector=detector, encoder=encoder, network=network), **options)
