"""Calling generated code: one packed block of arguments, and scratch memory."""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ttml.device import settings
from ttml.device.engines.llvm import target, threads
from ttml.device.engines.llvm.code import I64, Code, Int, Pointer
from ttml.device.jobs import Runner
from ttml.device.pool import pool, size_class
from ttml.device.spec import Spec
from ttml.device.tensor import Tensor

SHARED_SCRATCH = 2 << 20  # bytes for each thread

# The GIL stays held. Releasing it for short calls lets any busy Python thread stall a step for milliseconds at a time,
# and holding it is what makes the workers and the shared scratch safe to use from several threads.
Entry = Callable[[bytes], None]
_ENTRY = ctypes.PYFUNCTYPE(None, ctypes.c_char_p)


def spread(code: Code, task: ir.Function, arguments: Pointer, tasks: Int) -> None:
    """Write a call that runs `task(arguments, number, thread)` for each number below `tasks`, across the threads."""
    code.call(threads.parallel(), code.builder.ptrtoint(task, I64), arguments, tasks)


def load_entry(module: ir.Module, cpu: target.Target) -> Entry:
    """Compile `module`, whose function `entry` takes the block of arguments."""
    return _ENTRY(*target.load(module, cpu, "entry"))


def axes_table(sizes: Sequence[int], strides: Sequence[Sequence[int]]) -> list[int]:
    """The entries that `Code.locate` reads."""
    return [word for axis in reversed(range(len(sizes))) for word in (sizes[axis], *(each[axis] for each in strides))]


def byte_strides(spec: Spec | None, rank: int) -> Sequence[int]:
    return spec.byte_strides if spec else (0,) * rank


@functools.cache
def _shared_scratch() -> tuple[Any, int]:
    memory = np.zeros(SHARED_SCRATCH * settings.thread_count() + 64, np.uint8)
    return memory, memory.ctypes.data + -memory.ctypes.data % 64


def bind(entry: Entry, formats: str, fixed: Iterable[int], scratch_bytes: int) -> Runner:
    """A runner that passes: a word for each operand and output, the scratch address, then the words of `fixed`.

    `formats` has each operand's and output's `struct` code. A tensor passes its address, and None or an index zero.
    """
    pack = struct.Struct("=" + formats).pack
    words = np.array([0, *fixed], np.int64)

    def call(operands: Sequence[Any], outputs: Sequence[Tensor], tail: bytes) -> None:
        values = [
            each.buffer.address + each.offset if type(each) is Tensor else each if isinstance(each, _NUMBERS) else 0
            for each in (*operands, *outputs)
        ]
        entry(pack(*values) + tail)

    if scratch_bytes <= SHARED_SCRATCH * settings.thread_count():
        words[0] = _shared_scratch()[1]
        return functools.partial(call, tail=words.tobytes())

    def call_with_own_scratch(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        size = size_class(scratch_bytes)
        block = pool.take(size)
        try:
            call(operands, outputs, struct.pack("=q", block[1]) + words[1:].tobytes())
        finally:
            pool.idle[size].append(block)

    return call_with_own_scratch


_NUMBERS = (float, int, np.number)
