"""Defers SIGINT and SIGTERM until training can save."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def defer_signals(enabled: bool = True) -> Iterator[Callable[[], int]]:
    """Yields a function that returns the signal received, or 0. A second Ctrl-C acts at once."""
    received = 0

    def record_signal(number: int, _: object) -> None:
        nonlocal received
        if received == number == signal.SIGINT:
            raise KeyboardInterrupt
        received = number

    # Python lets only the main thread handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if enabled and is_main else ()
    previous = {number: signal.signal(number, record_signal) for number in numbers}
    try:
        yield lambda: received
    finally:
        for number, handler in previous.items():
            # None is a handler that Python did not install, and cannot restore.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
