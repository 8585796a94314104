"""Calling generated code: one packed block of arguments, and scratch memory."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ttml.device import settings
from ttml.device.engines.llvm import target, threads
from ttml.device.engines.llvm.code import I64, Code, Int, Pointer
from ttml.device.jobs import Runner, Source
from ttml.device.pool import ALIGNMENT, pool, size_class
from ttml.device.spec import Spec
from ttml.device.tensor import Tensor

SHARED_SCRATCH = 2 << 20  # bytes for each thread, and as many again for all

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
    memory = np.zeros(SHARED_SCRATCH * (settings.thread_count() + 1) + ALIGNMENT, np.uint8)
    return memory, memory.ctypes.data + -memory.ctypes.data % ALIGNMENT


def thread_stride(needed: int) -> int:
    """Bytes from one thread's scratch to the next. Each keeps the same memory if it can, and so in its cache."""
    return max(needed, SHARED_SCRATCH)


@functools.cache
def _runner_factory(sources: tuple[Source, ...], outputs: int) -> Any:
    """Spells out the Python that gathers one kind of launch's arguments: a loop would add a third to a launch."""
    spelling = {Source.MEMORY: "{0}.buffer.address + {0}.offset", Source.SCALAR: "{0}"}
    words = [spelling.get(source, "0").format(f"operands[{number}]") for number, source in enumerate(sources)]
    words += [spelling[Source.MEMORY].format(f"outputs[{number}]") for number in range(outputs)]
    return eval(f"lambda entry, pack, tail: lambda operands, outputs: entry(pack({', '.join(words)}) + tail)")


def bind(entry: Entry, sources: tuple[Source, ...], formats: str, fixed: Sequence[int], scratch_bytes: int) -> Runner:
    """A runner that passes: a word for each operand and output, the scratch address, then the words of `fixed`.

    `formats` has each operand's and output's `struct` code. A tensor passes its address, and None or an index zero.
    """
    pack, factory = struct.Struct("=" + formats).pack, _runner_factory(sources, len(formats) - len(sources))

    def with_scratch(address: int) -> Runner:
        runner: Runner = factory(entry, pack, struct.pack(f"={1 + len(fixed)}q", address, *fixed))
        return runner

    def run_with_own_scratch(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        size = size_class(scratch_bytes)
        block = pool.take(size)
        try:
            with_scratch(block[1])(operands, outputs)
        finally:
            pool.idle[size].append(block)

    memory, address = _shared_scratch()
    return with_scratch(address) if scratch_bytes <= memory.size - ALIGNMENT else run_with_own_scratch
