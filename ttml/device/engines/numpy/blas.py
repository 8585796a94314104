"""Holds BLAS to one thread. Its own would go on spinning after each product, on the cores that our kernels need."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import threadpoolctl

_turn = threading.RLock()  # the limit belongs to the process, and lifting it under a product would change its bits

if hasattr(os, "register_at_fork"):  # a child would inherit BLAS's own locks from another thread's product
    os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_turn._at_fork_reinit)  # type: ignore[attr-defined]


@functools.cache
def libraries() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def in_turn(function: Callable[..., object], *arguments: Any) -> None:
    """For a product that is too small for BLAS to share out."""
    with _turn:
        function(*arguments)


def serially(function: Callable[..., object], *arguments: Any) -> None:
    with _turn, libraries().limit(limits=1):
        function(*arguments)
