"""The `silt` command. A subcommand's module, with `add_arguments` and `run_subcommand`, is imported on demand."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from silt_jax import __version__
from silt_jax.host.process import run_command

# Each subcommand's module, and its help text.
_COMMANDS = {
    "detect": ("detect", "write a shadow mask for each image"),
    "remove": ("remove", "write each image without its shadows"),
    "sample": ("sample", "generate images with a diffusion prior"),
    "serve": ("serve", "correct shadows by hand, or review a run, in the browser"),
    "score": ("score", "score any method's results"),
    "review": ("review", "apply the decisions that were made in a run's report"),
    "export": ("export", "write masks for an annotation tool, or in their original format"),
    "export-model": ("export_model", "write a detector or a remover as an ONNX file"),
    "compare": ("compare", "print a table of runs, and plot their BER by round"),
    "import": ("import_model", "convert a published PyTorch checkpoint to a model directory"),
    "check-device": ("check_device", "compare each program on the default device with float32 on the CPU"),
}


def _dispatch_subcommand(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="silt", description="Shadow detection and removal. To train, run python -m silt_jax.main."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            module = importlib.import_module(f"{__name__}.{module_name}")
            command.set_defaults(run=module.run_subcommand)
            module.add_arguments(command)
    options = vars(parser.parse_args(argv))
    options.pop("run")(**options)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _dispatch_subcommand(sys.argv[1:] if argv is None else argv))
