"""The options that commands share."""

import argparse
from pathlib import Path

MODEL_HELP = "a run directory, a model directory or a Hugging Face repository"


def add_image_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input_paths", nargs="+", type=Path, metavar="IMAGE_OR_DIR")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="mirrors the images' names")
    parser.add_argument("--overwrite", action="store_true", help="replace files in DIR that this command did not write")
    add_encoder(parser)


def add_encoder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--encoder", metavar="FILE.py:NAME", help="your own encoder, if the detector has one")


def add_network(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--network", metavar="FILE.py:NAME", help="your own network, if the remover has one")


def add_shadow_class(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shadow-class", default="", metavar="CLASS", help="a value, a color or a label, if masks have several"
    )


def add_mask_options(parser: argparse.ArgumentParser) -> None:
    add_shadow_class(parser)
    parser.add_argument(
        "--mask-orientation",
        choices=("upright", "stored"),
        default="",
        help="how masks were drawn, if that cannot be inferred",
    )
