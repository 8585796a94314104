"""Rewrites a trace's steps so that a product applies the pointwise kernel after it, before it stores its sums."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from ttml.device import settings
from ttml.device.kernels.fusion import is_pointwise, reads
from ttml.device.kernels.graph import FLOAT_ONLY, Graph, Node
from ttml.device.kernels.jobs import KernelJob, MatmulJob, Plan, Source
from ttml.device.kernels.steps import Number, Step, View
from ttml.device.kernels.tracing import Block, Symbol
from ttml.device.numerics.dtypes import BLOCK_FLOATS
from ttml.device.numerics.rounding import Packer
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import dense_strides, memory_order

MOST_NODES = 24  # a longer kernel, or a slow function, runs better by itself than between a tile's loops

PRODUCT, OTHER = "product", "other"


@dataclass(frozen=True)
class Epilogue:
    """A product's packer and then a kernel. Each of `roles` is an operand's: `PRODUCT`, `OTHER`, or a number's `repr`.

    `OTHER` comes in the place of the bias, so a product that has a bias can take no kernel that has one.
    """

    pack: Packer
    graph: Graph
    roles: tuple[Any, ...]

    def __call__(self, sums: Block, other: Block = None) -> Block:
        tracer, given = sums.tracer, {PRODUCT: self.pack(sums), OTHER: other}
        new: dict[Node, Node] = {}
        for node in self.graph.nodes:
            if node.op != "input":
                new[node] = tracer.node(
                    node.op, [new[arg] for arg in node.args], node.dtype, node.detail, weak=node.weak
                )
            elif node.weak:
                number = Node("constant", (), node.dtype, node.dtype.type(self.roles[node.detail][0]), weak=True)
                new[node] = Node("cast", (number,), node.dtype, node.detail, weak=True)  # no more folded than it was
            else:
                new[node] = given[self.roles[node.detail]].node
        return Symbol(tracer, [new[self.graph.outputs[0]]])

    @property
    def takes_other(self) -> bool:
        return OTHER in self.roles


def with_epilogues(steps: Sequence[Step], wanted: Collection[int]) -> list[Step]:
    """Join each kernel to the product that it waits for, if nothing else reads that."""
    writers = Counter(each.slot for step in steps for each in step.outputs)
    readers = Counter([*wanted, *(slot for step in steps for slot in reads(step))])
    joined: list[Step] = []
    written_at: dict[int, int] = {}
    for step in steps:
        place = max((written_at.get(slot, -1) for slot in reads(step)), default=-1)
        is_free = place >= 0 and all(writers[slot] <= 1 for slot in (*step.slots(), *joined[place].slots()))
        if is_free and readers[joined[place].outputs[0].slot] == 1 and (joint := _joined(joined[place], step)):
            joined[place] = joint
        else:
            place = len(joined)
            joined.append(step)
        written_at.update((each.slot, place) for each in step.outputs)
    return joined


def _is_packed(spec: Spec) -> bool:
    return spec.dtype not in BLOCK_FLOATS and spec.strides == dense_strides(spec.shape, memory_order(spec.strides))


def _joined(first: Step, second: Step) -> Step | None:
    product, kernel = first.plan.job, cast(KernelJob, second.plan.job)
    if type(product) is not MatmulJob or isinstance(product.pack, Epilogue) or not is_pointwise(kernel):
        return None
    (made,), (result, *more) = first.outputs, kernel.outputs
    is_short = len(kernel.graph.nodes) <= MOST_NODES and not any(map(kernel.graph.find, FLOAT_ONLY))
    if more or not is_short or Source.INDEX in kernel.sources:
        return None
    specs = [spec for spec in (*kernel.operands, result) if spec]
    if not (_is_packed(result) and _is_packed(product.out) and all(spec.dtype.is_floating_point for spec in specs)):
        return None
    roles: list[Any] = []
    others: dict[View, Spec | None] = {}
    for operand, spec in zip(second.operands, kernel.operands, strict=True):
        if type(operand) is Number:
            return None
        if not spec:
            roles.append((operand, repr(operand)))
        elif operand.slot != made.slot:
            roles.append(OTHER)
            others[operand] = _as_bias(spec, result, product.out)
        elif (operand.offset, spec.strides, spec.size) == (made.offset, result.strides, product.out.size):
            roles.append(PRODUCT)
        else:
            return None
    if len(others) + bool(product.bias) > 1 or None in others.values() or not result.size * product.a.size:
        return None
    plan = _plan(first.plan, second.plan, tuple(roles), next(iter(others.values()), product.bias))
    return Step(plan, (*first.operands[:2], *(others or first.operands[2:])), second.outputs)


def _as_bias(spec: Spec, result: Spec, out: Spec) -> Spec | None:
    """A kernel's operand as the product would walk it: one that lies as the result does, or a row for all."""
    if spec.strides == result.strides:
        return spec.view(out.shape, out.strides)
    is_row = not any(spec.strides[:-1]) and (result.shape[-1], result.strides[-1], 1) == (
        out.shape[-1],
        1,
        out.strides[-1],
    )
    return spec.view(out.shape, (*[0] * (len(out.shape) - 1), spec.strides[-1])) if is_row else None


@settings.planner
def _plan(first: Plan, second: Plan, roles: tuple[Any, ...], bias: Spec | None) -> Plan:
    product, kernel = cast(MatmulJob, first.job), cast(KernelJob, second.job)
    out = kernel.outputs[0].view(product.out.shape, product.out.strides)
    job = replace(product, bias=bias, out=out, pack=Epilogue(product.pack, kernel.graph, roles))
    return Plan(f"{first.name}+{second.name}", job, first.inputs, second.outputs, first.extent, first.float32_dst)
