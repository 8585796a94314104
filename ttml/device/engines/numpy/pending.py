"""Products that were launched and may not have run yet.

A worker makes a weight's gradient, say, while the launching thread goes on to the next kernels. Whoever needs a
product's memory first takes the parts that are left, so only a clock can tell.
"""

import atexit
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device import settings
from ttml.device.engines.numpy import blas
from ttml.device.engines.numpy.workers import Job
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer
from ttml.device.tensor.pool import pool
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

MOST_PENDING = 4


class _Memory(NamedTuple):
    written: Any  # a block of the pool
    used: set[Any]
    keepers: list[Buffer]


_pending: dict[Job, _Memory] = {}


def _keeper(buffer: Buffer) -> Buffer:
    """An object that shares the buffer's block, which then goes back to the pool once both have gone.

    Holding the buffer itself would keep its memory on the card, and an alias would forbid writing it in place.
    """
    owner = buffer.owner or buffer
    keeper = getattr(owner.__del__, "__self__", None)
    if type(keeper) is not Buffer:
        keeper = Buffer.__new__(Buffer)
        keeper.__del__, owner.__del__ = owner.__del__, keeper.__sizeof__  # a built-in that does nothing but hold it
    return keeper


def _may_linger() -> bool:
    """Another engine's queue would not wait for ours, and another thread may end with BLAS still held."""
    return pool.settle is settle and threading.current_thread() is threading.main_thread()


def serially(compute: Callable[[], None]) -> None:
    """`blas.serially`, but the limit may last until the host next reads a value, as it does for a pending product."""
    with blas.turn:
        if _may_linger():
            blas.hold()
        blas.serially(compute)


def add(product: Job, operands: Sequence[Tensor | None], out: Tensor) -> None:
    with blas.turn:
        buffers = [each.buffer for each in (*operands, out) if each]
        blas.hold()
        _pending[product] = _Memory(out.buffer.block, {each.block for each in buffers}, [*map(_keeper, buffers)])
    if not _may_linger():
        settle()
    elif len(product.left) > 1:
        product.offer()
    if len(_pending) > MOST_PENDING:
        finish(list(_pending)[:-MOST_PENDING])


def finish(products: Sequence[Job]) -> None:
    """This thread starts on the first, and the workers are offered all else."""
    for product in list(_pending):
        if product not in products[:1]:
            product.offer()
    for product in products:
        try:
            product.finish()
        finally:
            if not product.left:  # after Ctrl-C, a part is made again
                _pending.pop(product, None)


def settle() -> None:
    if _pending or blas.is_held():
        with blas.turn:
            finish(list(_pending))
            blas.lift()


def wait_for(operands: Sequence[Any], outputs: Sequence[Tensor], is_long: bool) -> None:
    """Finish the products that write what a launch reads, or use what it writes. A long one offers up the rest."""
    if pool.settle is not settle:
        pool.settle()
    if _pending:
        read = [each.buffer.block for each in operands if type(each) is Tensor]
        written, needed = [each.buffer.block for each in outputs], []
        for product, memory in list(_pending.items()):
            if product.is_done():
                _pending.pop(product, None)
            elif memory.written in read or not memory.used.isdisjoint(written):
                needed.append(product)
        if needed:
            finish(needed)
        elif is_long:
            for product in list(_pending):
                product.offer()


class Place(NamedTuple):
    """Where an array lies in one of a launch's tensors."""

    number: int
    shape: Sizes
    dtype: np.dtype[Any]
    strides: Sizes
    skip: int = 0  # bytes

    @classmethod
    def of(cls, number: int, spec: Spec, skip: int = 0) -> "Place":
        return cls(number, tuple(spec.shape), spec.storage, spec.byte_strides, skip)


def stored(tensors: Sequence[Any], places: Sequence[Place]) -> list[Array]:
    """`Tensor.stored`, for a launch that has waited for what it needs."""
    arrays = []
    for number, shape, dtype, strides, skip in places:
        tensor = tensors[number]
        _ = tensor.buffer.address  # a buffer with no values of its own refuses this
        if 0 in shape:
            arrays.append(np.empty(shape, dtype))
        else:
            arrays.append(np.ndarray(shape, dtype, tensor.buffer.block.memory, tensor.offset + skip, strides))
    return arrays


def _before_fork() -> None:
    """A child would inherit BLAS's own locks from another thread's product."""
    settings.lock.acquire()  # first, since the pool settles while it holds that
    blas.turn.acquire()
    settle()


def _after_fork() -> None:
    blas.turn.release()
    settings.lock.release()


pool.settle = settle
atexit.register(settle)
if hasattr(os, "register_at_fork"):
    _reset = blas.turn._at_fork_reinit  # type: ignore[attr-defined]
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_reset)
