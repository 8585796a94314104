"""One launch that updates many tensors where they lie, as an optimizer's step does."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, cast

from ttml.device.kernels.jobs import KernelJob, Plan
from ttml.device.kernels.lower import Definition, Index, plan_kernel
from ttml.device.kernels.steps import Number, Step, View
from ttml.device.numerics.dtypes import DataType
from ttml.device.runtime.capture import TRACES_KEPT
from ttml.device.runtime.context import current_device
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.ownership import not_exclusive
from ttml.device.runtime.trace import Command, commands_for
from ttml.device.settings import active, special
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec


def is_allowed() -> bool:
    """Not while anything must see each launch, or the card's memory. A capture that is paused need not."""
    return not special or (len(special) == 1 and getattr(current_device.thread.mode.captured, "is_paused", False))


def overwrite(kernel: Kernel, operands: Sequence[Any], dtypes: tuple[DataType, ...]) -> Sequence[int]:
    """Run an `in_place` kernel for many tensors, writing its results over its first operand and its last ones.

    Each operand is a list with an entry for each run, or else one value for all. Returns the numbers of the runs that
    it made. The caller makes the others: those with a tensor that something else can read or whose spec would change,
    and all if the kernel needs an old value after it has the new one.
    """
    written = [operands[0], *operands[len(operands) - len(dtypes) + 1 :]]
    runs: Sequence[int] = range(len(operands[0]))
    if shared := not_exclusive(written):
        runs = [number for number in runs if number not in shared]
        operands = [[each[number] for number in runs] if type(each) is list else each for each in operands]
    if not runs:
        return runs
    slots: Any = []
    kinds: list[Any] = []
    for each in operands:
        kind = type(each)
        if kind is not list:
            kinds.append(each.spec if kind is Tensor else each if kind is Index else kind)
            slots.append(each)
        else:
            kinds.append((*[tensor.spec for tensor in each],) if type(each[0]) is Tensor else (int,) * len(each))
            slots += each
    commands, made = _compiled(active.plans, kernel.definition, dtypes, *kinds)
    for command in commands:
        command(slots)
    return runs if len(made) == len(runs) else [runs[number] for number in made]


@functools.lru_cache(TRACES_KEPT, typed=True)
def _compiled(
    plans: object, kernel: Definition, dtypes: tuple[DataType, ...], *kinds: Any
) -> tuple[list[Command], list[int]]:
    """The slots are the operands in order, with a list's entries one after another."""
    firsts = [0, *itertools.accumulate(len(kind) if type(kind) is tuple else 1 for kind in kinds)]
    steps = {}
    for number in range(len(kinds[0])):
        own = [
            (kind[number], slot + number) if type(kind) is tuple else (kind, slot)
            for kind, slot in zip(kinds, firsts, strict=False)
        ]
        plan = plan_kernel(kernel, *(kind for kind, _ in own), dtype=dtypes)
        operands = tuple(itertools.starmap(_operand, own))
        outputs = tuple(operands[place] for place in plan.overwrites)
        if tuple(each.spec for each in outputs) == plan.outputs and _reads_before_writing(plan):
            steps[number] = Step(plan, operands, outputs)
    return commands_for([*steps.values()]), list(steps)


def _reads_before_writing(plan: Plan) -> bool:
    """Whether the last use of each operand comes before the result that replaces it, which NumPy stores at once."""
    graph = cast(KernelJob, plan.job).graph
    last_use = {arg: number for number, node in enumerate(graph.nodes) for arg in node.args}
    last_use |= dict.fromkeys(graph.outputs, len(graph.nodes))
    stored = [each.args[0] if each.op == "view" else each for each in graph.outputs]
    replaced_at = dict(zip(plan.overwrites, map(graph.nodes.index, stored), strict=True))
    return all(last_use[each] <= replaced_at[each.detail] for each in graph.find("input") if each.detail in replaced_at)


def _operand(kind: Any, slot: int) -> Any:
    if type(kind) is Spec:
        return View(slot, kind, 0)
    return kind if type(kind) is Index else None if kind is type(None) else Number(slot)
