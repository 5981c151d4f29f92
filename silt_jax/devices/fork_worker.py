"""Runs a model's calls in a new Python process if this one is a fork, as `multiprocessing` and `DataLoader` create.

A fork has none of the threads of its parent's JAX runtime, so a JAX computation in it would never finish.
"""

import collections
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from multiprocessing import connection
from pathlib import Path
from typing import Any, TypeVar

from jax._src import xla_bridge

from silt_jax.errors import SiltError

T = TypeVar("T")

_MAX_SENT_MODELS = 4  # Both processes keep this many, so that weights are not sent with each call.
_WORKER_PROGRAM = f"import sys; from {__name__} import serve_calls; serve_calls(int(sys.argv[1]))"


class _Worker:
    """The process starts with the first call, and exits when this one does."""

    def __init__(self) -> None:
        self._lock, self._models = threading.Lock(), collections.deque[object](maxlen=_MAX_SENT_MODELS)
        self._connection: connection.Connection | None = None

    def _start_process(self) -> connection.Connection:
        # The parent holds the accelerator. The same `sys.path` makes custom networks importable.
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
        local, remote = connection.Pipe()
        with remote:
            command = [sys.executable, "-c", _WORKER_PROGRAM, str(remote.fileno())]
            self._process = subprocess.Popen(command, env=environment, pass_fds=[remote.fileno()])
        self._models.clear()
        return local

    def call_method(self, method: Callable[..., Iterable[T]], model: object, arguments: tuple[Any, ...]) -> list[T]:
        with self._lock:
            # If the call is interrupted, the connection is dropped, as its next response would be that call's.
            pipe, self._connection = self._connection or self._start_process(), None
            is_sent = model in self._models
            try:
                pipe.send((Path.cwd(), method, self._models.index(model) if is_sent else model, arguments))
                result = pipe.recv()
            except (EOFError, ConnectionError):
                raise SiltError(
                    "The process that runs the model for this forked one has exited. If the model has your own "
                    'network, define that in an importable module, or use the start method "spawn".'
                ) from None
            self._models.extend([] if is_sent else [model])
            self._connection = pipe
        if isinstance(result, Exception):
            raise result
        return result


_worker: _Worker | None = None


def _reset_after_fork() -> None:
    global _worker
    _worker = _Worker() if xla_bridge._backends else None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def call_method(method: Callable[..., Iterable[T]], model: object, *arguments: Any) -> list[T]:
    """Returns `list(method(model, *arguments))`, from a process in which JAX works."""
    return _worker.call_method(method, model, arguments) if _worker else list(method(model, *arguments))


def serve_calls(file_descriptor: int) -> None:
    pipe, models = connection.Connection(file_descriptor), collections.deque[object](maxlen=_MAX_SENT_MODELS)
    while True:
        try:
            directory, method, model, arguments = pipe.recv()
        except (EOFError, ConnectionError, KeyboardInterrupt):
            return
        if isinstance(model, int):
            model = models[model]
        else:
            models.append(model)
        os.chdir(directory)
        try:
            pipe.send(list(method(model, *arguments)))
        except Exception as error:
            pipe.send(error)
