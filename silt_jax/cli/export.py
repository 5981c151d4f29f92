"""`silt export`."""

import argparse
from pathlib import Path
from typing import Any

from silt_jax.cli.inputs import add_mask_options
from silt_jax.commands.export import Export
from silt_jax.labels.export import WRITERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="RUN_OR_MASKS", help="a run, or with --photos any masks")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument(
        "--format",
        choices=WRITERS,
        default="same",
        dest="format_name",
        help="default: that of the original masks; Label Studio imports coco-polygons",
    )
    parser.add_argument(
        "--photos", type=Path, dest="image_directory", metavar="DIR", help="the images (default: the run's)"
    )
    parser.add_argument("--masks", type=Path, metavar="FILE_OR_DIR", help="with --photos: the masks that these replace")
    parser.add_argument("--overwrite", action="store_true", help="replace files in DIR that differ")
    add_mask_options(parser)


def run_subcommand(*, out: Path, overwrite: bool, **options: Any) -> None:
    export = Export(**options)
    print(export.write_directory(out, overwrite=overwrite))
    export.errors.raise_errors()
