"""Python threads that share a job's parts, and each one's scratch memory. NumPy releases the GIL while it computes."""

import functools
import math
import os
import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ttml.device import settings
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor.strides import Sizes

BLOCK_ELEMENTS = 1 << 18  # in the last cache; in smaller blocks, Python's overhead and the GIL cost more

_registers = threading.local()


class Job:
    """Calls `work` once on each part, in whichever thread comes to it first. So a late worker is no delay."""

    def __init__(self, work: Callable[[Any], object], parts: Iterable[Any], workers: int) -> None:
        self._work, self._workers = work, workers
        self._error: Exception | None = None
        self.left = dict(enumerate(parts))
        self._locks = [(number, threading.Lock()) for number in self.left]

    def offer(self) -> None:
        """Wake its workers, if that has not been done."""
        while self._workers > 0:
            self._workers -= 1
            _offers().put(self)

    def is_done(self) -> bool:
        return not (self.left or self._error)

    def _take(self, locks: Iterable[tuple[int, threading.Lock]], waits: bool = False) -> None:
        for number, lock in locks:
            if waits or not lock.locked():
                with lock:
                    if (part := self.left.get(number)) is not None:
                        self._work(part)
                        self.left.pop(number, None)

    def help(self) -> None:
        try:
            self._take(self._locks)
        except Exception as error:
            self._error = error
            self.left.clear()

    def finish(self) -> None:
        """It starts from the other end, so that each thread mostly gets the rows that it had in the job before."""
        self._take(reversed(self._locks))
        self._take(self._locks, waits=True)
        if self._error:
            raise self._error

    def call_off(self) -> None:
        self.left.clear()
        self._take(self._locks, waits=True)


def _serve(offers: "queue.SimpleQueue[Job]") -> None:
    while True:
        offers.get().help()


@functools.cache
def _offers() -> "queue.SimpleQueue[Job]":
    offers: queue.SimpleQueue[Job] = queue.SimpleQueue()
    for _ in range(settings.thread_count() - 1):
        threading.Thread(target=_serve, args=(offers,), name="ttml worker", daemon=True).start()
    return offers


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_offers.cache_clear)


def parallel_for(work: Callable[[Any], object], parts: Sequence[Any], threads: int) -> None:
    """Call `work` on each part, in up to `threads` threads including this one."""
    if threads < 2 or len(parts) < 2:
        for part in parts:
            work(part)
        return
    job = Job(work, parts, min(threads, len(parts)) - 1)
    try:
        job.offer()
        job.finish()
    finally:
        job.call_off()


def register(number: int, shape: Sizes, dtype: np.dtype[Any]) -> Array:
    """Scratch memory that all of one thread's kernels share, so that it stays in cache."""
    if math.prod(shape) > BLOCK_ELEMENTS:
        return np.empty(shape, dtype)
    shared = _registers.__dict__.setdefault("memory", {})
    if number not in shared:
        raw = np.empty(BLOCK_ELEMENTS * 8 + 64, np.uint8)
        shared[number] = raw[-raw.ctypes.data % 64 :]
    return np.ndarray(shape, dtype, shared[number])
