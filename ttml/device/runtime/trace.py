"""A trace: captured launches that run again on new tensors, without the Python that made them."""

import itertools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ttml.device import engines
from ttml.device.kernels.epilogues import with_epilogues
from ttml.device.kernels.fusion import fused, without_unused
from ttml.device.kernels.jobs import Launch, Plan
from ttml.device.kernels.steps import Number, Slots, Step, View, placed, taking_turns
from ttml.device.numerics.dtypes import UINT8
from ttml.device.runtime.context import current_device
from ttml.device.runtime.launch import allocate, launch
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer
from ttml.device.tensor.layout import ROW_MAJOR
from ttml.device.tensor.spec import Spec, make_spec

Command = Callable[[Slots], None]

ARENA = -1  # the slot whose memory the small temporaries share
LARGEST_IN_ARENA = 128 << 10  # bytes


class Recording(list[Launch]):
    """Takes the launches of a `capture` as steps. It holds none of their tensors, so it needs no more memory than they.

    A slot is *given* before the steps that read it, or *made* by one of them, or else is a constant.
    """

    def __init__(self, writes_only_new: bool = False) -> None:
        """Without `writes_only_new`, someone must add each buffer that the capture allocates to `new_buffers`."""
        self._writes_only_new = writes_only_new
        self.steps: list[Step] = []
        self.made: dict[int, Spec] = {}
        self.constants: dict[int, Tensor] = {}
        self.numbers: dict[int, Number] = {}  # by their values in this capture
        self.new_buffers: weakref.WeakSet[Buffer] = weakref.WeakSet()  # those allocated in this capture
        self.problem = ""
        self.is_paused = False
        self._counter = itertools.count()
        self._places: weakref.WeakKeyDictionary[Buffer, tuple[int, int]] = weakref.WeakKeyDictionary()
        self._writable: set[int] = set()

    def give(self, tensor: Tensor) -> int:
        """A new slot, which from now on stands for the memory of `tensor`."""
        slot = next(self._counter)
        self._places[tensor.buffer] = slot, tensor.offset
        return slot

    def give_number(self, value: int) -> int:
        self.numbers[value] = number = Number(next(self._counter))
        return number.slot

    def view(self, tensor: Tensor) -> View:
        buffer = tensor.buffer
        if buffer not in self._places:
            whole = Tensor(buffer.spec, buffer)
            self.constants[self.give(whole)] = whole
        slot, start = self._places[buffer]
        return View(slot, tensor.spec, tensor.offset - start)

    def allow_host(self, buffer: Buffer) -> bool:
        """Whether the host may touch `buffer`. It may fill a new one, which becomes a constant, and read that."""
        return buffer in self.new_buffers and self.view(Tensor(buffer.spec, buffer)).slot in self.constants

    def append(self, launched: Launch) -> None:
        if self.is_paused:
            return
        plan, operands, outputs = launched
        for each in outputs:
            if (self._writes_only_new or each.buffer in self.new_buffers) and each.buffer not in self._places:
                slot = self.give(Tensor(each.buffer.spec, each.buffer))
                self.made[slot] = each.buffer.spec
                self._writable.add(slot)
        step = Step(plan, tuple(map(self._operand, operands)), tuple(map(self.view, outputs)))
        if not self._writable.issuperset(each.slot for each in step.outputs):
            self.problem = f"{plan.name} writes into a tensor that it did not make"
        self.steps.append(step)

    def extend(self, launches: Any) -> None:
        for each in launches:
            self.append(each)

    def _operand(self, operand: Any) -> Any:
        if type(operand) is Tensor:
            return self.view(operand)
        if isinstance(operand, tuple | list) and any(type(each) is Tensor for each in operand):
            self.problem = "an op takes a list of tensors on the host"
        return self.numbers.get(operand, operand) if type(operand) is int else operand

    def cut(self) -> list[Step]:
        """The steps since the last cut. What they made is not written again."""
        steps, self.steps, self._writable = self.steps, [], set()
        return steps


def _command(step: Step, fixed: Slots | None) -> Command:
    run = step.plan.run or engines.compile_plan(step.plan)
    if fixed:
        operands, outputs = step.bound(fixed)
        return lambda slots: run(operands, outputs)
    return lambda slots: run(*step.bound(slots))


def commands_for(steps: Sequence[Step], fixed: Slots | None = None) -> list[Command]:
    """An engine that has `compile_chain` makes one command of neighbouring steps.

    Give `fixed` if every run has those same Tensor objects in its slots, and each view is the whole of one.
    """
    engine: Any = engines.current()
    can_chain: Callable[[Plan], bool] = getattr(engine, "can_chain", lambda plan: False)
    commands: list[Command] = []
    for chained, group in itertools.groupby(steps, lambda step: can_chain(step.plan)):
        neighbours = list(group)
        commands += [engine.compile_chain(neighbours)] if chained else [_command(step, fixed) for step in neighbours]
    return commands


def run_steps(steps: Sequence[Step], commands: Sequence[Command], slots: Slots) -> None:
    """Run the steps' `commands`, or launch them one by one if anything must see each launch."""
    if current_device.special or not commands:
        for step in steps:
            launch(step.plan, *step.bound(slots))
    else:
        for command in commands:
            command(slots)


def _rewritten(steps: Sequence[Step], wanted: Collection[int]) -> list[Step]:
    steps = without_unused(steps, wanted)
    order_of_sums = getattr(engines.current(), "order_of_sums", None)  # NumPy makes a pass for each ufunc, fused or not
    return with_epilogues(fused(steps, wanted, order_of_sums), wanted) if order_of_sums else steps


class Trace:
    """Runs `steps` on the tensors in their slots, and fills those of the slots that it makes which are `wanted`.

    The others are temporaries. Small ones share one block of memory. Large ones take turns at blocks of their own
    sizes, which the pool has already from the eager calls.
    """

    def __init__(self, steps: Sequence[Step], made: Mapping[int, Spec], wanted: Collection[int]) -> None:
        steps = _rewritten(steps, wanted)
        own = {each.slot: made[each.slot] for step in steps for each in step.outputs}
        uses = [step.slots() for step in steps]
        small = {slot: spec.host_bytes for slot, spec in own.items() if spec.host_bytes <= LARGEST_IN_ARENA}
        offsets, end = placed(uses, {slot: size for slot, size in small.items() if slot not in wanted})
        blocks = taking_turns(
            uses, {slot: spec.block_bytes for slot, spec in own.items() if slot not in offsets}, wanted
        )

        def moved(each: Any) -> Any:
            if type(each) is not View:
                return each
            if each.slot in offsets:
                return View(ARENA, each.spec, offsets[each.slot] + each.offset)
            return each._replace(slot=blocks.get(each.slot, each.slot))

        self.steps = [Step(plan, tuple(map(moved, reads)), tuple(map(moved, writes))) for plan, reads, writes in steps]
        self._new = {slot: own[slot] for slot in blocks.values()}
        self._new |= {ARENA: make_spec((end,), UINT8, ROW_MAJOR)} if offsets else {}
        self._temporaries = [slot for slot in self._new if slot not in wanted]
        self.reads = {slot for step in steps for slot in step.slots()} - own.keys()
        self.commands = commands_for(self.steps)

    def run(self, slots: Slots) -> None:
        for slot, spec in self._new.items():
            slots[slot] = allocate(spec)
        run_steps(self.steps, self.commands, slots)
        for slot in self._temporaries:
            del slots[slot]


class LargeTrace:
    """A `Trace` for tensors beside which Python costs nothing. Each takes memory from its first launch to its last."""

    def __init__(self, steps: Sequence[Step], made: Mapping[int, Spec], wanted: Collection[int]) -> None:
        self.steps = _rewritten(steps, wanted)
        self._own = {each.slot: made[each.slot] for step in self.steps for each in step.outputs}
        last_use = {slot: number for number, step in enumerate(self.steps) for slot in step.slots()}
        self.reads = last_use.keys() - self._own.keys()
        self._spent: list[list[int]] = [[] for _ in self.steps]
        for slot in self._own.keys() - wanted:
            self._spent[last_use[slot]].append(slot)

    def run(self, slots: Slots) -> None:
        for step, spent in zip(self.steps, self._spent, strict=True):
            slots.update({each.slot: allocate(self._own[each.slot]) for each in step.outputs if each.slot not in slots})
            launch(step.plan, *step.bound(slots))
            for slot in spent:
                del slots[slot]
