"""Letting a step finish, so that a run which is told to stop can save before it exits."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

SIGPIPE = 13


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect stop signals in a list instead of acting on them. A second Ctrl-C interrupts at once.

    Output that can no longer be written counts as a signal: Ctrl-C ends `tee` too, and a hang-up takes the terminal.
    """
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in _stop_signals():
                undo.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
            for redirect, stream in (redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr):
                undo.enter_context(redirect(stream and _Unfailing(stream, lambda: received.append(SIGPIPE))))
        yield received


def _stop_signals() -> list[int]:
    """A hang-up and a limit on CPU time count only where they would kill, so `nohup` still holds."""
    others = (getattr(signal, name) for name in ("SIGHUP", "SIGXCPU") if hasattr(signal, name))
    return [signal.SIGINT, signal.SIGTERM, *(each for each in others if signal.getsignal(each) is signal.SIG_DFL)]


class _Unfailing:
    """A text stream that calls `on_failure` instead of raising, and then discards what it is given."""

    def __init__(self, stream: Any, on_failure: Callable[[], None]) -> None:
        self._stream, self._on_failure = stream, on_failure

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *arguments: str) -> None:
        try:
            action(*arguments)
        except OSError:
            self._on_failure()
            with suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
