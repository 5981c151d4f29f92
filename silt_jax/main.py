"""Trains a model: python -m silt_jax.main --config=configs/NAME.py [--workdir=DIR] [--config.FIELD=VALUE]..."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import silt_jax
from silt_jax.host.process import run_command


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="python -m silt_jax.main", description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", required=True, help="a config file, or FILE.py:VARIANT")
    parser.add_argument("--workdir", help="the run directory (default: runs/NAME); the same command resumes it")
    for flag in {argument.partition("=")[0] for argument in argv if argument.startswith("--config.")}:
        parser.add_argument(flag, dest=flag.removeprefix("--config."), nargs="?", const="True")
    overrides = vars(parser.parse_args(argv))
    config_name, workdir = overrides.pop("config"), overrides.pop("workdir")

    def run_training() -> None:
        config = silt_jax.load_config(config_name, overrides)
        silt_jax.train(config, workdir or Path("runs", Path(config_name).name.replace(".py", "").replace(":", "_")))

    return run_command(run_training)


if __name__ == "__main__":
    sys.exit(main())
