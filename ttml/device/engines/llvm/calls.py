"""Calling generated code: one packed block of arguments, and scratch memory."""

import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from ttml.device import settings
from ttml.device.engines.llvm import commands, target, threads
from ttml.device.engines.llvm.code import I64, WORD, Code, Int
from ttml.device.kernels.jobs import Executable, Source
from ttml.device.tensor import Tensor
from ttml.device.tensor.pool import pool, size_class
from ttml.device.tensor.spec import Spec

SHARED_SCRATCH = 2 << 20  # bytes for each thread, and as many again for all


def parallel_for(code: Code, task: ir.Function, tasks: Int) -> None:
    """In `entry(arguments, thread)`, run `task(arguments, number, thread)` for each number below `tasks`."""
    arguments, thread = code.parameters
    code.call(code.linked("parallel", threads.parallel()), code.builder.ptrtoint(task, I64), arguments, tasks, thread)


def load_tasks(task: ir.Function, count_word: int, cpu: target.Target) -> int:
    """Compile an entry that only spreads `task`, as many times as the arguments' word number `count_word` says."""
    entry = Code(task.module, "entry", "pi")
    parallel_for(entry, task, entry.parameters[0].word(count_word))
    entry.finish()
    return target.load(task.module, cpu, "entry")[0]


def axes_table(sizes: Sequence[int], strides: Sequence[Sequence[int]]) -> list[int]:
    """The entries that `Code.locate` reads."""
    return [word for axis in reversed(range(len(sizes))) for word in (sizes[axis], *(each[axis] for each in strides))]


def as_word(number: Any, code: str) -> int:
    """The bits of a number in the `struct` format `code`."""
    return int(struct.unpack("q", struct.pack(code, number))[0])


def byte_strides(spec: Spec | None, rank: int) -> Sequence[int]:
    return spec.byte_strides if spec else (0,) * rank


@functools.cache
def shared_scratch() -> tuple[int, int]:
    size = SHARED_SCRATCH * (settings.thread_count() + 1)
    return threads.lasting_memory(size), size


def thread_stride(needed: int, threads: int) -> int:
    """Bytes from one thread's scratch to the next. Each keeps the same memory if it can, and so in its cache."""
    return max(needed, SHARED_SCRATCH) if threads > 1 else needed


@functools.cache
def _executable_factory(order: Sequence[int], sources: tuple[Source, ...], outputs: int) -> Any:
    """Spells out the Python that gathers one kind of launch's arguments: a loop would add a third to a launch."""
    spelling = {Source.MEMORY: "{0}.buffer.address + {0}.offset", Source.SCALAR: "{0}"}
    words = [spelling.get(source, "0").format(f"operands[{n}]") for n, source in zip(order, sources, strict=True)]
    words += [spelling[Source.MEMORY].format(f"outputs[{number}]") for number in range(outputs)]
    return eval(f"lambda send, pack, head, tail: lambda operands, outputs: send(pack(head, {', '.join(words)}, tail))")


class Call(NamedTuple):
    """`entry` takes a word for each operand and output, the scratch address, and then the words of `fixed`.

    A tensor passes its address, and None or an index zero.
    """

    entry: int
    work: int
    order: Sequence[int]  # in which it takes the launch's operands
    sources: Sequence[Source]
    formats: str  # each operand's and output's `struct` code
    fixed: Sequence[int]
    scratch_bytes: int

    def arguments(self, operands: Sequence[Any], outputs: Sequence[Any]) -> list[tuple[Any, Source, str]]:
        """What stands for each of the first words, with its source and format."""
        values = [*(operands[number] for number in self.order), *outputs]
        return list(zip(values, [*self.sources, *[Source.MEMORY] * len(outputs)], self.formats, strict=True))

    def executable(self) -> Executable:
        """Where it only sends this call, its attribute `call` says so."""
        commands.retire_spare_workers()
        words = self.formats.replace("q", "n")  # the same bytes, packed in half the time
        command = struct.Struct(f"{struct.calcsize(commands.HEADER)}s{words}{(1 + len(self.fixed)) * WORD}s")
        head = struct.pack(commands.HEADER, self.entry, self.work, command.size)
        fixed, size = struct.pack(f"{len(self.fixed)}q", *self.fixed), size_class(self.scratch_bytes)
        factory = _executable_factory(self.order, tuple(self.sources), len(self.formats) - len(self.sources))

        def with_scratch(address: int) -> Executable:
            executable: Executable = factory(commands.sender(), command.pack, head, struct.pack("q", address) + fixed)
            return executable

        def run_with_own_scratch(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            block = pool.take(size)
            try:
                with_scratch(block.address)(operands, outputs)
            finally:
                block.give_back()

        address, room = shared_scratch()
        if self.scratch_bytes > room:
            return run_with_own_scratch
        vars(executable := with_scratch(address))["call"] = self
        return executable
