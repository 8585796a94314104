"""Holds BLAS to one thread. Its own spin between products, and stall for milliseconds if a core is taken from them."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import threadpoolctl

turn = threading.RLock()  # the limit belongs to the process, and lifting it under a product would change its bits
_limits: dict[int, contextlib.ExitStack] = {}  # one at most, under the thread that set it


@functools.cache
def libraries() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def hold() -> None:
    """This and `lift` are for the thread whose `turn` it is."""
    if not _limits:
        _limits[threading.get_ident()] = limit = contextlib.ExitStack()
        limit.enter_context(libraries().limit(limits=1))


def lift() -> None:
    """If this thread set the limit: threadpoolctl would ignore any other."""
    if limit := _limits.pop(threading.get_ident(), None):
        limit.close()


def is_held() -> bool:
    return bool(_limits)


def serially(function: Callable[..., object], *arguments: Any) -> None:
    with turn:
        was_held = is_held()
        try:
            hold()
            function(*arguments)
        finally:
            if not was_held:
                lift()
