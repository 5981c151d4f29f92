"""`silt export-model`."""

import argparse
from pathlib import Path
from typing import Any

from silt_jax.cli.inputs import MODEL_HELP, add_encoder, add_network
from silt_jax.commands.export_model import export_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("onnx",), default="onnx", dest="output_format")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE")
    parser.add_argument(
        "--model", default="builtin-detector", help=f"{MODEL_HELP}, or builtin-remover (default: builtin-detector)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE even if it is not an earlier export")
    add_encoder(parser)
    add_network(parser)


def run_subcommand(*, model: str, output_format: str, **options: Any) -> None:
    export_model(model, **options)
