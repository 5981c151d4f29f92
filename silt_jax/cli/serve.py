"""`silt serve`."""

import argparse
import contextlib
import gc
import logging
import signal
import webbrowser
from pathlib import Path
from typing import Any

from silt_jax.cli.inputs import MODEL_HELP, add_encoder, add_network

_GC_THRESHOLD = 2000  # The other commands rarely collect cycles, which here would keep images in memory.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input_paths", nargs="*", type=Path, metavar="IMAGE_OR_DIR_OR_RUN", help="images to edit, or one run to review"
    )
    parser.add_argument("--port", type=int, metavar="N", help="default: 8765, or any free port if that is in use")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--out", type=Path, metavar="DIR", help="for results and exports (default: download them)")
    parser.add_argument("--model", help=f"{MODEL_HELP} (default: the built-in remover)")
    parser.add_argument("--detector", help=f"{MODEL_HELP} (default: the built-in detector)")
    parser.add_argument("--sampler", help="as in silt remove")
    add_encoder(parser)
    add_network(parser)
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on; beyond loopback it needs a token"
    )
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        dest="allowed_hosts",
        metavar="NAME",
        help="another host name that browsers use, such as a proxy's; it needs a token",
    )


def run_subcommand(
    *,
    no_browser: bool,
    model: str | None,
    detector: str | None,
    encoder: str | None,
    network: str | None,
    sampler: str | None,
    **options: Any,
) -> None:
    # These import FastAPI and JAX, which `--help` need not wait for.
    from silt_jax.commands.models import Models
    from silt_jax.server.launcher import Server

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    models = Models(remover=model, detector=detector, encoder=encoder, network=network, sampler=sampler)
    with Server(models=models, **options) as server, contextlib.suppress(KeyboardInterrupt):
        gc.set_threshold(_GC_THRESHOLD)
        logging.getLogger("silt_jax").setLevel(logging.WARNING)  # An API request would log as its command does.
        print(f"Serving at {server.url}\nPress Ctrl-C to stop.", flush=True)
        if not no_browser:
            webbrowser.open(server.url)
        server.wait_until_stopped()
