"""Calling generated code: one packed block of arguments, and scratch memory."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from ttml.device import settings
from ttml.device.engines.llvm import commands, threads
from ttml.device.engines.llvm.code import I64, WORD, Code, Int
from ttml.device.jobs import Runner, Source
from ttml.device.pool import pool, size_class
from ttml.device.spec import Spec
from ttml.device.tensor import Tensor

SHARED_SCRATCH = 2 << 20  # bytes for each thread, and as many again for all


def spread(code: Code, task: ir.Function, tasks: Int) -> None:
    """In `entry(arguments, thread)`, run `task(arguments, number, thread)` for each number below `tasks`."""
    arguments, thread = code.parameters
    code.call(threads.parallel(), code.builder.ptrtoint(task, I64), arguments, tasks, thread)


def axes_table(sizes: Sequence[int], strides: Sequence[Sequence[int]]) -> list[int]:
    """The entries that `Code.locate` reads."""
    return [word for axis in reversed(range(len(sizes))) for word in (sizes[axis], *(each[axis] for each in strides))]


def byte_strides(spec: Spec | None, rank: int) -> Sequence[int]:
    return spec.byte_strides if spec else (0,) * rank


@functools.cache
def _shared_scratch() -> tuple[int, int]:
    size = SHARED_SCRATCH * (settings.thread_count() + 1)
    return threads.lasting_memory(size), size


def thread_stride(needed: int) -> int:
    """Bytes from one thread's scratch to the next. Each keeps the same memory if it can, and so in its cache."""
    return max(needed, SHARED_SCRATCH)


@functools.cache
def _runner_factory(sources: tuple[Source, ...], outputs: int) -> Any:
    """Spells out the Python that gathers one kind of launch's arguments: a loop would add a third to a launch."""
    spelling = {Source.MEMORY: "{0}.buffer.address + {0}.offset", Source.SCALAR: "{0}"}
    words = [spelling.get(source, "0").format(f"operands[{number}]") for number, source in enumerate(sources)]
    words += [spelling[Source.MEMORY].format(f"outputs[{number}]") for number in range(outputs)]
    return eval(f"lambda send, pack, head, tail: lambda operands, outputs: send(pack(head, {', '.join(words)}, tail))")


def bind(
    entry: int, work: int, sources: tuple[Source, ...], formats: str, fixed: Sequence[int], scratch_bytes: int
) -> Runner:
    """A runner that passes: a word for each operand and output, the scratch address, then the words of `fixed`.

    `formats` has each operand's and output's `struct` code. A tensor passes its address, and None or an index zero.
    """
    command = struct.Struct(f"={struct.calcsize(commands.HEADER)}s{formats}{(1 + len(fixed)) * WORD}s")
    head = struct.pack(commands.HEADER, entry, work, command.size)
    factory = _runner_factory(sources, len(formats) - len(sources))

    def with_scratch(address: int) -> Runner:
        tail = struct.pack(f"={1 + len(fixed)}q", address, *fixed)
        runner: Runner = factory(commands.sender(), command.pack, head, tail)
        return runner

    def run_with_own_scratch(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        size = size_class(scratch_bytes)
        block = pool.take(size)
        try:
            with_scratch(block[1])(operands, outputs)
        finally:
            pool.idle[size].append(block)

    address, room = _shared_scratch()
    return with_scratch(address) if scratch_bytes <= room else run_with_own_scratch
