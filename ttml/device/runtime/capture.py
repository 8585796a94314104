"""Capturing the launches that a function makes, and uses of the list: `Replay`, `traced` and `map_over_batch`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ttml.device import engines, settings
from ttml.device.kernels.jobs import BatchJob, Launch, Plan
from ttml.device.kernels.steps import Slots, Step, View
from ttml.device.runtime.context import Mode, current_device
from ttml.device.runtime.launch import launch
from ttml.device.runtime.trace import Recording, Trace, commands_for, run_steps
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer, MetaBuffer
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

PARTS_PER_THREAD = 4  # with this many, it matters little if the parts do not divide among the threads
TRACES_KEPT = 64
CALLS_BEFORE_TRACE = 2  # with the same specs: making a trace costs as much as a few calls

Result = TypeVar("Result")
Tensors = Sequence[Tensor | None]


def capture(
    function: Callable[..., Result], *arguments: Any, run: bool = True, into: list[Launch] | None = None
) -> tuple[Result, list[Launch]]:
    """The result of `function(*arguments)`, and the launches that it made in this thread, which hold their tensors.

    Without `run` they are only listed, and its new tensors take no memory on the host or the card. They are
    added to `into`, if it is given.
    """
    launches = [] if into is None else into
    dry, hidden, outer = current_device.thread.mode
    result = current_device.run_in(Mode(dry or not run, hidden or not run, launches), function, *arguments)
    if run and outer is not None:
        outer.extend(launches)
    return result, launches


def repeats(earlier: Sequence[Launch], later: Sequence[Launch]) -> bool:
    """Whether two steps ran the same plans, on the same numbers, and on memory that is shared or that they wrote."""
    if [each.plan for each in earlier] != [each.plan for each in later]:
        return False
    written: set[int] = set()
    for before, after in zip(earlier, later, strict=True):
        for old, new in zip(before.operands, after.operands, strict=True):
            if type(new) is Tensor:
                if old.buffer.block is not new.buffer.block and id(new.buffer.block) not in written:
                    return False
            elif old is not new and not (isinstance(new, int | float) and old == new):
                return False
        written.update(id(output.buffer.block) for output in after.outputs)
    return True


def _room(view: Tensor, stride: int) -> int:
    """How many times `view` can move by `stride` bytes and stay inside its buffer."""
    spec = view.spec
    last = sum((size - 1) * step for size, step in zip(spec.shape, spec.byte_strides, strict=True))
    end = view.offset + last + spec.storage.itemsize
    return (view.buffer.spec.host_bytes - end) // stride if stride > 0 else view.offset // -stride


class Replay:
    """Runs the steps that follow two for which `repeats` holds, without their Python, as the card's trace does.

    It suits a loop whose steps differ only in where their views begin, such as the row of a table or a cache. Each
    step overwrites the tensors that the later of the two made.
    """

    def __init__(self, earlier: Sequence[Launch], later: Sequence[Launch]) -> None:
        self._slots: Slots = {}
        self._places: dict[tuple[Buffer, Spec, int, int], int] = {}  # the slot of a view that moves by a stride
        self._moving: list[tuple[Tensor, int]] = []
        self._steps_left = math.inf
        self._steps = [
            Step(new.plan, self._follow(old.operands, new.operands), self._follow(old.outputs, new.outputs))
            for old, new in zip(earlier, later, strict=True)
        ]
        self._commands = [] if current_device.special else commands_for(self._steps, self._slots)

    def _follow(self, earlier: Sequence[Any], later: Sequence[Any]) -> tuple[Any, ...]:
        """`later`, with each tensor in a slot, where we can move it if it has moved."""
        followed = list(later)
        for number, (old, new) in enumerate(zip(earlier, later, strict=True)):
            if type(new) is Tensor:
                stride = new.offset - old.offset
                slot = self._places.setdefault((new.buffer, new.spec, new.offset, stride), len(self._places))
                if slot not in self._slots:
                    self._slots[slot] = Tensor(new.spec, new.buffer, new.offset)
                    self._moving += [(self._slots[slot], stride)] if stride else []
                if stride:
                    self._steps_left = min(self._steps_left, _room(new, stride))
                followed[number] = View(slot, new.spec, 0)
        return tuple(followed)

    def step(self) -> None:
        if self._steps_left < 1:
            raise IndexError("replay: a view has reached the end of its tensor; capture the step again")
        self._steps_left -= 1
        for view, stride in self._moving:
            view.offset += stride
        run_steps(self._steps, self._commands, self._slots)


def traced(function: Callable[..., Tensors], constants: tuple[Any, ...], tensors: Tensors) -> Tensors | None:
    """What `function(*constants, *tensors)` returns, from a trace of it. None if it is better to call it.

    It must only launch jobs that fill new tensors, and depend on nothing but `constants` and the tensors' specs.
    """
    if current_device.special:
        return None
    specs = tuple([None if each is None else each.spec for each in tensors])
    calls, trace_of = _tracer(settings.active.plans, function, constants, specs)
    if next(calls) < CALLS_BEFORE_TRACE:
        return None
    trace, results = trace_of()
    slots = dict(enumerate(filter(None, tensors)))
    trace.run(slots)
    return [None if each is None else each.of(slots) for each in results]


@functools.lru_cache(TRACES_KEPT)
def _tracer(plans: object, function: Callable[..., Tensors], constants: Any, specs: tuple[Spec | None, ...]) -> Any:
    @functools.cache
    def trace_of() -> tuple[Trace, list[View | None]]:
        recording = Recording(writes_only_new=True)
        tensors = [None if spec is None else Tensor(spec, MetaBuffer(spec)) for spec in specs]
        for each in filter(None, tensors):
            recording.give(each)
        made, _ = capture(function, *constants, *tensors, run=False, into=recording)
        results = [None if each is None else recording.view(each) for each in made]
        return Trace(recording.cut(), recording.made, {each.slot for each in results if each}), results

    return itertools.count(), trace_of


def map_over_batch(
    function: Callable[..., None], constants: tuple[Any, ...], part: Sizes, split: Tensors, shared: Tensors = ()
) -> None:
    """Do what `function(*constants, *split, *shared)` does, which is to fill some of the `split` tensors.

    It must treat each index of their leading axes by itself. An engine may then run all its jobs on one part of sizes
    `part`, or a multiple of that, at a time, so that what they pass each other stays in cache. The op must declare its
    card programs.
    """
    tensors = (*split, *shared)
    if not (current_device.special and (current_device.dry or current_device.chips)):
        specs = tuple([None if each is None else each.spec for each in tensors])
        if planned := _plan_batch(function, constants, part, len(split), specs):
            plan, read, written = planned
            launch(plan, [tensors[number] for number in read], [cast(Tensor, tensors[number]) for number in written])
            return
    function(*constants, *tensors)


@settings.planner
def _plan_batch(
    function: Callable[..., None], constants: Any, part: Sizes, split: int, specs: tuple[Spec | None, ...]
) -> tuple[Plan, list[int], list[int]] | None:
    """The plan, and the numbers of the tensors that it reads and writes. None where the engine would gain nothing."""
    engine: Any = engines.current()
    threads = settings.thread_count()
    present = tuple(spec for spec in specs if spec)
    compile_batch = getattr(engine, "compile_batch", None)
    if hasattr(engine, "coarse_part") and (coarse := engine.coarse_part(present[0].shape, part)):
        part, compile_batch, threads = coarse, engine.compile_coarse_batch, 1
    if not compile_batch or not all(spec.size for spec in present):
        return None
    counts = tuple(size // each for size, each in zip(present[0].shape, part, strict=False))
    if math.prod(counts) % threads and math.prod(counts) < PARTS_PER_THREAD * threads:
        return None
    given: dict[int, Tensor] = {}
    strides = {}
    for number, spec in enumerate(specs):
        if spec:
            shape = (*part, *spec.shape[len(part) :]) if number < split else spec.shape
            given[number] = Tensor(spec.view(shape, spec.strides), MetaBuffer(spec))
            steps = spec.byte_strides if number < split else [0] * len(part)
            strides[number] = [size * step for size, step in zip(part, steps, strict=False)]
    _, launches = capture(function, *constants, *map(given.get, range(len(specs))), run=False)
    targets = {output.buffer for each in launches for output in each.outputs}
    read, written = ([n for n, each in given.items() if (each.buffer in targets) is wanted] for wanted in (False, True))
    order = read + written
    job = BatchJob(launches, [given[n].buffer for n in order], len(read), counts, [strides[n] for n in order])
    inputs, outputs = (tuple(given[n].buffer.spec for n in side) for side in (read, written))
    plan = Plan(function.__name__.strip("_"), job, inputs, outputs, present[0].shape)
    plan.run = compile_batch(job)
    return (plan, read, written) if plan.run else None
