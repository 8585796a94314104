"""A chain: several calls of generated code as one command, with no Python between them."""

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from ttml.device import engines
from ttml.device.engines.llvm import calls, commands, target
from ttml.device.engines.llvm.code import WORD, Code
from ttml.device.kernels.jobs import Plan, Source, scratch
from ttml.device.kernels.steps import Number, Slots, Step, View
from ttml.device.numerics.dtypes import UINT8
from ttml.device.tensor.spec import make_spec


@functools.cache
def _compiled(cpu: target.Target) -> int:
    """Its arguments are the address of a table, the numbers of patches and of calls in that, and then the bases.

    A patch is three words: where in the table to write, the number of a base, and what to add to that. A call is two:
    its entry, and where in the table its arguments are. Commands run one at a time, so the table is patched in place.
    """
    module = ir.Module()
    code = Code(module, "entry", "pi")
    block, thread = code.parameters
    table, patches, count = block.word(0).pointer(), block.word(1), block.word(2)
    with code.count(0, patches * 3, 3) as at:
        (table + table.word(at) * WORD).store((block.word(3 + table.word(at + 1)) + table.word(at + 2)).value)
    with code.count(patches * 3, patches * 3 + count * 2, 2) as at:
        code.call(table.word(at), table + table.word(at + 1) * WORD, thread)
    code.finish()
    return target.load(module, cpu, "entry")[0]


def _call(plan: Plan) -> Any:
    return getattr(plan.run or engines.compile_plan(plan), "call", None)


def can_chain(plan: Plan) -> bool:
    return _call(plan) is not None


def compile_chain(steps: Sequence[Step]) -> Callable[[Slots], None]:
    found: list[calls.Call] = [_call(step.plan) for step in steps]
    arguments = [call.arguments(step.operands, step.outputs) for step, call in zip(steps, found, strict=True)]
    tensors = sorted({each.slot for given in arguments for each, _, _ in given if type(each) is View})
    numbers = sorted({(each.slot, code) for given in arguments for each, _, code in given if type(each) is Number})
    bases = {key: number for number, key in enumerate([*((slot, "q") for slot in tensors), *numbers])}
    words: list[int] = []
    patches, entries = [], []
    for given, call in zip(arguments, found, strict=True):
        entries.append((call.entry, len(words)))
        for value, source, code in given:
            if type(value) in (View, Number):
                patches.append((len(words), bases[value.slot, code], getattr(value, "offset", 0)))
            is_constant = source is Source.SCALAR and type(value) is not Number
            words.append(calls.as_word(value, code) if is_constant else 0)
        words += [calls.shared_scratch()[0], *call.fixed]
    start = 3 * len(patches) + 2 * len(entries)
    head = [word for at, base, offset in patches for word in (start + at, base, offset)]
    head += [word for entry, at in entries for word in (entry, start + at)]
    table = scratch(make_spec(((start + len(words)) * WORD,), UINT8))  # the pool keeps it until the queue has run
    table.stored().view(np.int64)[:] = head + words

    command = struct.Struct(f"={commands.HEADER}qqq{''.join(code for _, code in bases)}")
    work = sum(call.work for call in found)
    header = _compiled(target.current()), work, command.size, table.buffer.address, len(patches), len(entries)
    send, pack, number_slots = commands.sender(), command.pack, [slot for slot, _ in numbers]

    def run(slots: Slots) -> None:
        addresses = [(each := slots[slot]).buffer.address + each.offset for slot in tensors]
        send(pack(*header, *addresses, *map(slots.__getitem__, number_slots)))

    vars(run)["table"] = table  # which must live as long
    return run
