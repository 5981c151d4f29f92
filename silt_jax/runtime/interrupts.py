"""Defers SIGINT and SIGTERM, so that training can save a checkpoint before it exits."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Yields an event that the first SIGINT or SIGTERM sets. A second signal reaches the previous handler."""
    stop_requested = threading.Event()
    # Only the main thread may handle signals.
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {
        signal_number: signal.getsignal(signal_number) or signal.SIG_DFL for signal_number in signal_numbers
    }

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def handle_signal(*_: object) -> None:
        stop_requested.set()
        restore_handlers()

    for signal_number in signal_numbers:
        signal.signal(signal_number, handle_signal)
    try:
        yield stop_requested
    finally:
        restore_handlers()
