"""Python threads that share a job's blocks, and each one's scratch memory. NumPy releases the GIL while it computes."""

import functools
import math
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ttml.device import settings
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor.strides import Sizes

BLOCK_ELEMENTS = 1 << 18  # in the last cache; in smaller blocks, Python's overhead and the GIL cost more

_registers = threading.local()

Part = TypeVar("Part")


class _Shift(Generic[Part]):
    """One worker's turn at a job. It is called off if the job ends first, so a late worker is no delay."""

    def __init__(self, work: Callable[[Part], object], parts: Iterator[Part]) -> None:
        self._job: tuple[Callable[[Part], object], Iterator[Part]] | None = work, parts
        self._turn = threading.Lock()
        self.error: BaseException | None = None

    def work(self) -> None:
        with self._turn:
            try:
                if self._job:
                    _drain(*self._job)
            except BaseException as error:
                self.error = error

    def end(self) -> None:
        with self._turn:
            self._job = None


def _drain(work: Callable[[Part], object], parts: Iterator[Part]) -> None:
    for part in parts:
        work(part)


@np.errstate(all="ignore")
def _serve(shifts: "queue.SimpleQueue[_Shift[object]]") -> None:
    while True:
        shifts.get().work()


@functools.cache
def _shifts() -> "queue.SimpleQueue[_Shift[object]]":
    shifts: queue.SimpleQueue[_Shift[object]] = queue.SimpleQueue()
    for _ in range(settings.thread_count() - 1):
        threading.Thread(target=_serve, args=(shifts,), name="ttml worker", daemon=True).start()
    return shifts


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shifts.cache_clear)


def parallel_for(work: Callable[[Part], object], parts: Sequence[Part], threads: int) -> None:
    """Call `work` on each part, in up to `threads` threads including this one."""
    if threads < 2 or len(parts) < 2:
        return _drain(work, iter(parts))
    # An iterator may give one part to two threads where there is no GIL, which `pop` never does.
    stack: list[Any] = [*[None] * threads, *reversed(parts)]
    shifts = [_Shift(work, iter(stack.pop, None)) for _ in range(min(threads, len(parts)) - 1)]
    try:
        for shift in shifts:
            _shifts().put(shift)
        _drain(work, iter(stack.pop, None))
    finally:
        for shift in shifts:
            shift.end()
    for shift in shifts:
        if shift.error:
            raise shift.error


def register(number: int, shape: Sizes, dtype: np.dtype[Any]) -> Array:
    """Scratch memory that all of one thread's kernels share, so that it stays in cache."""
    if math.prod(shape) > BLOCK_ELEMENTS:
        return np.empty(shape, dtype)
    shared = _registers.__dict__.setdefault("memory", {})
    if number not in shared:
        raw = np.empty(BLOCK_ELEMENTS * 8 + 64, np.uint8)
        shared[number] = raw[-raw.ctypes.data % 64 :]
    return np.ndarray(shape, dtype, shared[number])
