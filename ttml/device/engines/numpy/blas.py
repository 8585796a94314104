"""Holds BLAS to one thread. Its own would go on spinning after each product, on the cores that our kernels need."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import threadpoolctl

_turn = threading.RLock()  # the limit belongs to the process, and lifting it under a product would change its bits


@functools.cache
def libraries() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def serially(function: Callable[..., object], *arguments: Any) -> None:
    with _turn, libraries().limit(limits=1):
        function(*arguments)
