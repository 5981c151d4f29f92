"""Errors that a user can correct, as opposed to bugs."""

import contextlib
from collections.abc import Iterator


class SiltError(Exception):
    """Names the file or field, the cause and the remedy. Commands print it without a traceback.

    Example:
        >>> try:
        ...     silt_jax.load_config("configs/demo.py", {"epoch": 3})
        ... except silt_jax.SiltError as error:
        ...     print(error)
        The config has no field epoch. Did you mean epochs?
    """


class OverwriteError(SiltError):
    """An output would replace a file that is not the command's own, which only `overwrite` allows."""

    def __init__(self, message: str, path: object) -> None:
        super().__init__(message)
        self.path = path


class ImageTooLargeError(SiltError):
    """An image's header declares more pixels or bytes than the limit."""


class ErrorCollector:
    """Collects error messages, so that one `SiltError` reports all of them."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add_error(self, message: str) -> None:
        self.messages.append(message)

    @contextlib.contextmanager
    def catch_errors(self, prefix: str = "") -> Iterator[None]:
        """Records a `SiltError` from the block, after `prefix`, and suppresses it."""
        try:
            yield
        except SiltError as error:
            self.add_error(prefix + str(error))

    def raise_errors(self) -> None:
        messages = sorted(set(self.messages))
        if len(messages) == 1:
            raise SiltError(messages[0])
        if messages:
            raise SiltError("\n".join(["These need correcting:", *messages]))
