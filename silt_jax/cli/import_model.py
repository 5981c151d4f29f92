"""`silt import`."""

import argparse
from pathlib import Path
from typing import Any

from silt_jax.host import storage
from silt_jax.importers.published import import_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="FILE", help="or the directory or repository of a diffusers DDPM")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    guided = parser.add_argument_group(
        "what a guided-diffusion checkpoint does not record; the published ones need none"
    )
    guided.add_argument("--image-size", type=int)
    guided.add_argument("--schedule", choices=("linear", "cosine"))
    guided.add_argument("--timesteps", type=int)
    heads = guided.add_mutually_exclusive_group()
    heads.add_argument("--head-channels", type=int, choices=range(1, 2049), metavar="N", help="num_head_channels")
    heads.add_argument(
        "--heads", type=int, choices=range(1, 2049), metavar="N", help="num_heads, if num_head_channels was -1"
    )
    guided.add_argument("--attention-order", choices=("legacy", "new"), help="new if use_new_attention_order was set")


def run_subcommand(source: Path, out: Path, **settings: Any) -> None:
    storage.check_outside_inputs([out], [source], "--out")
    with storage.lock_directory(out):
        print(f"Wrote {import_model(source, out, **settings)} to {out}.")
