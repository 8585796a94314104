"""Letting a step finish, so that Ctrl-C and SIGTERM can save before they exit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect stop signals in a list instead of acting on them. A second Ctrl-C interrupts at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    may_handle = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.signal(number, note) for number in STOP_SIGNALS if may_handle}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
