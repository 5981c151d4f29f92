"""Starts the application in a thread, for `silt serve` and for notebooks."""

import contextlib
import html
import ipaddress
import os
import secrets
import socket
import tempfile
import threading
import time
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import uvicorn

from silt_jax import images
from silt_jax.commands.models import Models
from silt_jax.errors import SiltError
from silt_jax.server.app import create_app
from silt_jax.server.guard import AccessPolicy

DEFAULT_PORT = 8765


class Server:
    """A running server, from `start_server`. A notebook displays it inline, and a `with` block stops it on exit.

    Attributes:
        url: The address of the page, with the token if one is needed.
        port: The port that it listens on.

    Example:
        >>> with silt_jax.start_server("run") as server:
        ...     server.url == f"http://127.0.0.1:{server.port}/"
        True
    """

    def __init__(
        self,
        input_paths: Sequence[Path],
        *,
        models: Models,
        out: Path | None,
        host: str = "127.0.0.1",
        port: int | None = None,
        allowed_hosts: Sequence[str] = (),
        allows_framing: bool = False,
    ) -> None:
        with contextlib.ExitStack() as stack:
            listener = stack.enter_context(_create_listener(host, port))
            address, self.port = ipaddress.ip_address(listener.getsockname()[0]), listener.getsockname()[1]
            needs_token = not address.is_loopback or allowed_hosts
            token = os.environ.get("SILT_TOKEN") or (secrets.token_urlsafe(24) if needs_token else None)
            host_name = socket.gethostname() if address.is_unspecified else host
            self._policy = AccessPolicy({host_name.lower()}, set(), token, allows_framing)
            for name in allowed_hosts:
                self.allow_host(name)
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="silt-serve-")))
            app = create_app(input_paths, models=models, out=out, temporary_directory=directory, policy=self._policy)
            config = uvicorn.Config(
                app, log_config=None, access_log=False, proxy_headers=False, ws="none", timeout_graceful_shutdown=5
            )
            self._server = uvicorn.Server(config)
            self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
            self._thread.start()
            while self._thread.is_alive() and not self._server.started:
                time.sleep(0.01)
            self._resources = stack.pop_all()
        query = f"?{urllib.parse.urlencode({'token': token})}" if token else ""
        self.url = f"http://{f'[{host_name}]' if ':' in host_name else host_name}:{self.port}/{query}"

    def allow_host(self, name: str) -> None:
        """Also accepts requests through a proxy with the host name `name`, such as Colab's."""
        self._policy.proxy_names.add(name.lower())

    def wait_until_stopped(self) -> None:
        while self._thread.is_alive():
            time.sleep(0.2)  # On Windows, Ctrl-C does not interrupt `join`.

    def stop(self) -> None:
        """Stops the server, and deletes the uploaded images."""
        self._server.should_exit = True
        self._thread.join()
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _repr_html_(self) -> str:
        return (
            f'<iframe src="{html.escape(self.url)}" title="silt" width="100%" height="700" style="border: 0"></iframe>'
        )


def _create_listener(host: str, port: int | None) -> socket.socket:
    """Listens on `port`. If that is None, listens on `DEFAULT_PORT`, or on any free port if that one is in use."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        with contextlib.suppress(OSError):
            return socket.create_server((host, DEFAULT_PORT), family=family)
    try:
        return socket.create_server((host, port or 0), family=family)
    except (OSError, OverflowError) as error:
        raise SiltError(
            f"Cannot listen on {host}, port {port or 0} ({error}). Pass another --host or --port."
        ) from None


def start_server(
    *paths: images.PathLike,
    out: images.PathLike | None = None,
    model: images.PathLike | None = None,
    detector: images.PathLike | None = None,
    sampler: str | None = None,
    port: int = 0,
) -> Server:
    """Starts `silt serve` on loopback, in a background thread, and returns at once.

    Args:
        paths: Images and directories to edit, or one run directory to review.
        out: The directory for saved results and exports. By default the browser downloads them.
        model: The remover, as in `load_remover`.
        detector: The detector, as in `load_detector`.
        sampler: The remover's sampler.
        port: By default any free port.

    Returns:
        The server. As the last expression of a notebook cell, it shows the page.

    Example:
        >>> server = silt_jax.start_server("photos", out="clean", sampler="relight")
        >>> server.stop()
    """
    remover_source, detector_source = (os.fspath(source) if source else None for source in (model, detector))
    return Server(
        [Path(path).expanduser().absolute() for path in paths],
        models=Models(remover=remover_source, detector=detector_source, sampler=sampler),
        out=Path(out).expanduser().absolute() if out else None,
        port=port,
        allows_framing=True,
    )
