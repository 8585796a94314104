"""Launches that name their memory by number, so that they can run again on other tensors, and sharing that memory."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ttml.device.kernels.jobs import BatchJob, KernelJob, MatmulJob, Plan
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import round_up
from ttml.device.tensor.pool import ALIGNMENT
from ttml.device.tensor.spec import Spec

Key = TypeVar("Key", bound=Hashable)

Slots = dict[int, Any]
"""What each slot holds during one replay: a raw tensor, or a number."""


class View(NamedTuple):
    """A tensor that begins `offset` bytes after the one in `slot`."""

    slot: int
    spec: Spec
    offset: int

    def of(self, slots: Slots) -> Tensor:
        base: Tensor = slots[self.slot]
        is_whole = base.spec is self.spec and not self.offset
        return base if is_whole else Tensor(self.spec, base.buffer, base.offset + self.offset)


class Number(NamedTuple):
    """A number that is new in each replay, such as a seed or a learning rate."""

    slot: int

    def of(self, slots: Slots) -> Any:
        return slots[self.slot]


class Step(NamedTuple):
    """A launch. Any operand but a `View` or a `Number` is a constant."""

    plan: Plan
    operands: tuple[Any, ...]
    outputs: tuple[View, ...]

    @property
    def may_raise(self) -> bool:
        """Any job but a kernel or a product may be a check of its operands."""
        return type(self.plan.job) not in (KernelJob, MatmulJob, BatchJob)

    def slots(self) -> list[int]:
        return [each.slot for each in (*self.operands, *self.outputs) if type(each) in (View, Number)]

    def bound(self, slots: Slots) -> tuple[list[Any], list[Tensor]]:
        operands = [each.of(slots) if type(each) in (View, Number) else each for each in self.operands]
        return operands, [each.of(slots) for each in self.outputs]


def placed(uses: Sequence[Iterable[Key]], sizes: Mapping[Key, int], start: int = 0) -> tuple[dict[Key, int], int]:
    """An offset for each temporary in `sizes`, in the first gap from `start` that is free for its life, and their end.

    `uses` has what each launch reads or writes.
    """
    last_use = {key: number for number, keys in enumerate(uses) for key in keys}
    offsets: dict[Key, int] = {}
    alive: list[tuple[int, int, int]] = []
    end = start
    for number, keys in enumerate(uses):
        for key in keys:
            if key in sizes and key not in offsets:
                alive = sorted(each for each in alive if each[2] >= number)
                size, at = round_up(sizes[key], ALIGNMENT), start
                for low, high, _ in alive:
                    if at + size <= low:
                        break
                    at = max(at, high)
                alive.append((at, at + size, last_use[key]))
                offsets[key], end = at, max(end, at + size)
    return offsets, end


def taking_turns(uses: Sequence[Iterable[Key]], sizes: Mapping[Key, int], kept: Collection[Key]) -> dict[Key, Key]:
    """For each key of `sizes`, the last that has its block: those of one size share it if their lives do not overlap.

    One that is `kept` outlives the launches.
    """
    last_use = {key: number for number, keys in enumerate(uses) for key in keys}
    sharers: dict[Key, list[Key]] = {}
    idle: defaultdict[int, list[list[Key]]] = defaultdict(list)
    for number, keys in enumerate(uses):
        used = [key for key in dict.fromkeys(keys) if key in sizes]
        for key in used:
            if key not in sharers:
                sharers[key] = idle[sizes[key]].pop() if idle[sizes[key]] else []
                sharers[key].append(key)
        for key in used:
            if last_use[key] == number and key not in kept:
                idle[sizes[key]].append(sharers[key])
    return {key: others[-1] for key, others in sharers.items()}
