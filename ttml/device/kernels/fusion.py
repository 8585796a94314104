"""Rewrites a trace's steps so that they pass over memory fewer times. Every rounding stays, and so every bit."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, cast

from ttml.device import settings
from ttml.device.kernels.graph import Graph, Node
from ttml.device.kernels.jobs import KernelJob, Plan, Source
from ttml.device.kernels.steps import Number, Step, View
from ttml.device.numerics.dtypes import BLOCK_FLOATS
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import dense_strides

MOST_NODES = 160  # a longer kernel takes long to compile, and no longer fits the registers
MOST_OPERANDS = 12

Wiring = tuple[tuple[bool, int], ...]
"""For each operand of the second kernel: whether it is a result of the first, and which result or joint operand."""


def without_unused(steps: Sequence[Step], wanted: Collection[int]) -> list[Step]:
    """Leave out the steps whose results nothing reads."""
    needed, kept = set(wanted), []
    for step in reversed(steps):
        if step.may_raise or any(each.slot in needed for each in step.outputs):
            needed.update(step.slots())
            kept.append(step)
    return kept[::-1]


def fused(steps: Sequence[Step], wanted: Collection[int], order_of_sums: Callable[[KernelJob], object]) -> list[Step]:
    """Join each kernel to the one whose results it reads, and store only those that others read too.

    A reduction along rows joins where the engine would still add in the same order, and one across rows never.
    """
    writers = Counter(each.slot for step in steps for each in step.outputs)
    readers = Counter(slot for step in steps for slot in reads(step))
    readers.update(wanted)
    places: list[Step | None] = []
    written_at: dict[int, int] = {}
    read: set[int] = set()  # by the steps that have their places

    def can_move(step: Step) -> bool:
        return _goes_by_rows(step.plan.job) and all(writers[slot] <= 1 for slot in step.slots())

    def adds_alike(joint: Step, *parts: Step) -> bool:
        whole, *jobs = (cast(KernelJob, each.plan.job) for each in (joint, *parts))
        return all(order_of_sums(job) == order_of_sums(whole) for job in jobs if job.graph.find("reduce_row"))

    def absorbed(step: Step) -> tuple[Step, int]:
        """`step` joined to all the sources that it can be, and its place."""
        sources = sorted({written_at[slot] for slot in reads(step) if slot in written_at}, reverse=True)
        for source in sources if can_move(step) else ():
            first = cast(Step, places[source])
            can_wait = read.isdisjoint(each.slot for each in first.outputs)
            can_hurry = source == sources[0] and Number not in map(type, step.operands)  # seeds are drawn in order
            joint = can_move(first) and (can_wait or can_hurry) and _joined(first, step, readers)
            if joint and adds_alike(joint, first, step):
                readers.subtract([*reads(first), *reads(step)])
                readers.update(reads(joint))
                places[source] = None
                return absorbed(joint) if can_wait else (joint, source)
        return step, len(places) - 1

    for each in steps:
        places.append(None)
        step, place = absorbed(each)
        places[place] = step
        written_at.update((output.slot, place) for output in step.outputs)
        read.update(reads(step))
    return [step for step in places if step]


def reads(step: Step) -> set[int]:
    return {each.slot for each in step.operands if type(each) is View}


def _goes_by_rows(job: Any) -> bool:
    if type(job) is not KernelJob or job.graph.find("reduce_column") or job.flush_denormals:
        return False
    return all(spec.dtype not in BLOCK_FLOATS for spec in job.outputs)


def is_pointwise(job: Any) -> bool:
    return _goes_by_rows(job) and job.graph.is_pointwise


def _over_same_rows(one: KernelJob, other: KernelJob) -> tuple[KernelJob, KernelJob] | None:
    """Both over one shape. Beside a reduction along rows, a kernel may have a single value for each row."""
    if one.graph.is_pointwise and other.graph.is_pointwise:
        is_alike = one.shape == other.shape and one.outputs[0].strides == other.outputs[0].strides
        return (one, other) if is_alike else None
    if 0 in (*one.shape, *other.shape):
        return None
    rows = max(one.shape, other.shape, key=len)[:-1]
    shape = (*rows, (other if one.graph.is_pointwise else one).shape[-1])

    def spread(job: KernelJob) -> KernelJob | None:
        is_flat, is_narrow = job.shape[:-1] == (math.prod(rows),), job.shape[-1] == 1 and job.graph.is_pointwise
        if not (is_flat or job.shape[:-1] == rows) or (job.shape[-1] != shape[-1] and not is_narrow):
            return None

        def walk(spec: Spec) -> Spec:
            down = [step * spec.strides[0] for step in dense_strides(rows)] if is_flat else spec.strides[:-1]
            return spec.view(shape, (*down, spec.strides[-1]))

        operands, outputs = tuple(spec and walk(spec) for spec in job.operands), tuple(map(walk, job.outputs))
        along_rows = all(spec.strides[-1] in (0, 1) for spec in (*operands, *outputs) if spec)
        return replace(job, shape=shape, operands=operands, outputs=outputs, groups=0) if along_rows else None

    first, second = spread(one), spread(other)
    return (first, second) if first and second else None


def _joined(first: Step, second: Step, readers: Counter[int]) -> Step | None:
    if not (both := _over_same_rows(cast(KernelJob, first.plan.job), cast(KernelJob, second.plan.job))):
        return None
    one, other = both
    if len(one.graph.nodes) + len(other.graph.nodes) > MOST_NODES:
        return None
    made: list[Any] = [(view.slot, view.offset, spec) for view, spec in zip(first.outputs, one.outputs, strict=True)]
    joint = list(zip(first.operands, one.sources, one.operands, strict=True))
    wiring = []
    for entry in zip(second.operands, other.sources, other.operands, strict=True):
        operand, source, spec = entry
        if source is Source.MEMORY and any(operand.slot == slot for slot, _, _ in made):
            if (operand.slot, operand.offset, spec) not in made:
                return None
            wiring.append((True, made.index((operand.slot, operand.offset, spec))))
        else:
            if source is not Source.MEMORY or entry not in joint:
                joint.append(entry)
            wiring.append((False, joint.index(entry) if source is Source.MEMORY else len(joint) - 1))
    kept = tuple(n for n, each in enumerate(first.outputs) if readers[each.slot] > 1 or (True, n) not in wiring)
    if len(joint) + len(kept) + len(second.outputs) > MOST_OPERANDS:
        return None
    operands, sources, specs = zip(*joint, strict=True)
    plan = _plan(first.plan, second.plan, tuple(wiring), kept, sources, specs)
    return Step(plan, operands, (*(first.outputs[number] for number in kept), *second.outputs))


@settings.planner
def _plan(first: Plan, second: Plan, wiring: Wiring, kept: tuple[int, ...], sources: Any, specs: Any) -> Plan:
    one, other = cast(Any, _over_same_rows(cast(KernelJob, first.job), cast(KernelJob, second.job)))
    graph = _graph(one.graph, other.graph, wiring, kept)
    job = replace(
        other, graph=graph, sources=sources, operands=specs, outputs=(*(one.outputs[n] for n in kept), *other.outputs)
    )
    inputs = tuple(spec for source, spec in zip(sources, specs, strict=True) if source is Source.MEMORY)
    outputs = (*(first.outputs[number] for number in kept), *second.outputs)
    return Plan(f"{first.name}+{second.name}", job, inputs, outputs, second.extent, second.float32_dst)


@functools.lru_cache(settings.PLANS_KEPT)
def _graph(first: Graph, second: Graph, wiring: Wiring, kept: tuple[int, ...]) -> Graph:
    """A cast parts the two wherever they meet, so that the same products join their sums unrounded."""
    inputs: dict[tuple[int, bool], Node] = {}

    def apart(node: Node, dtype: Any) -> Node:
        """Its detail differs in each kernel that joins, so that equal work on it is not merged later."""
        return Node("cast", (node,), dtype, len(first.nodes), wide=node.wide)

    def copied(graph: Graph, wires: Wiring, results: Sequence[Node]) -> list[Node]:
        new: dict[Node, Node] = {}
        for node in graph.nodes:
            is_result, number = wires[node.detail] if wires and node.op == "input" else (False, node.detail)
            if is_result:
                new[node] = apart(results[number], node.dtype)
            elif node.op == "input":
                shared = inputs.setdefault((number, node.wide), own := replace(node, detail=number))
                new[node] = own if shared is own else apart(shared, node.dtype)
            else:
                args = tuple(new[arg] for arg in node.args)
                new[node] = replace(node, args=args, wide=node.op != "reduce_row" and any(arg.wide for arg in args))
        return [new[output] for output in graph.outputs]

    results = copied(first, (), ())
    return Graph((*(results[number] for number in kept), *copied(second, wiring, results)))
