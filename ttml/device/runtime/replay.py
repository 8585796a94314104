"""Running a step's programs again without the Python that launched them, as the card's trace does.

It suits a loop whose steps differ only in where their views begin, such as the row of a table or a cache.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ttml.device.kernels.jobs import Step
from ttml.device.runtime.launch import launch, observers
from ttml.device.runtime.program import Program
from ttml.device.tensor import Tensor


@contextmanager
def capture() -> Iterator[list[Step]]:
    """The launches of a `with` block. They keep their tensors alive."""
    launches: list[Step] = []

    def note(program: Program, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        launches.append(Step(program, tuple(operands), tuple(outputs)))

    observers.append(note)
    try:
        yield launches
    finally:
        observers.remove(note)


def repeats(earlier: Sequence[Step], later: Sequence[Step]) -> bool:
    """Whether two steps ran the same programs, on the same numbers, and on memory that is shared or that they wrote."""
    if [each.program for each in earlier] != [each.program for each in later]:
        return False
    written: set[int] = set()
    for before, after in zip(earlier, later, strict=True):
        for old, new in zip(before.operands, after.operands, strict=True):
            if type(new) is Tensor:
                if old.buffer is not new.buffer and id(new.buffer) not in written:
                    return False
            elif old is not new and not (isinstance(new, int | float) and old == new):
                return False
        written.update(id(output.buffer) for output in after.outputs)
    return True


def _room(view: Tensor, stride: int) -> int:
    """How many times `view` can move by `stride` bytes and stay inside its buffer."""
    spec = view.spec
    last = sum((size - 1) * step for size, step in zip(spec.shape, spec.byte_strides, strict=True))
    end = view.offset + last + spec.storage.itemsize
    return (view.buffer.spec.host_bytes - end) // stride if stride > 0 else view.offset // -stride


class Replay:
    """The steps that follow two for which `repeats` holds. Each overwrites the tensors that the later one made."""

    def __init__(self, earlier: Sequence[Step], later: Sequence[Step]) -> None:
        self._moving: list[tuple[Tensor, int]] = []
        self._launches = [
            Step(new.program, self._follow(old.operands, new.operands), self._follow(old.outputs, new.outputs))
            for old, new in zip(earlier, later, strict=True)
        ]
        self._steps_left = min(itertools.starmap(_room, self._moving), default=float("inf"))

    def _follow(self, earlier: Sequence[Any], later: Sequence[Any]) -> list[Any]:
        """`later`, with a view of our own wherever one has moved."""
        followed = list(later)
        for number, (old, new) in enumerate(zip(earlier, later, strict=True)):
            if type(new) is Tensor and new.offset != old.offset:
                followed[number] = Tensor(new.spec, new.buffer, new.offset)
                self._moving.append((followed[number], new.offset - old.offset))
        return followed

    def step(self) -> None:
        if self._steps_left < 1:
            raise IndexError("replay: a view has reached the end of its tensor; capture the step again")
        self._steps_left -= 1
        for view, stride in self._moving:
            view.offset += stride
        for program, operands, outputs in self._launches:
            launch(program, operands, outputs)
