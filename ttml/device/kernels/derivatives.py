"""Reverse-mode derivatives of traced kernels.

A kernel's derivative is another kernel function: it traces the original, then walks the graph backwards. So it is
fused into one program, runs on every engine, and can be differentiated in its turn.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device.kernels.tracing import Block, Graph, KernelError, Node, Symbol

# The gradient of each argument, from the result's gradient g, the result y and the arguments.
_RULES: dict[str, Callable[..., tuple[Block, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (g / b, -g * y / b),
    "remainder": lambda g, y, a, b: (g, -g * (a // b)),
    "power": lambda g, y, a, b: (g * b * np.power(a, b - 1), g * y * np.log(a)),
    "maximum": lambda g, y, a, b: (np.where(a == b, g * 0.5, g),) * 2,
    "minimum": lambda g, y, a, b: (np.where(a == b, g * 0.5, g),) * 2,
    "copysign": lambda g, y, a, b: (g * np.sign(a) * np.sign(y), None),
    "where": lambda g, y, condition, a, b: (None, g, g),
    "cast": lambda g, y, x: (g.astype(x.dtype),),
    "negative": lambda g, y, x: (-g,),
    "absolute": lambda g, y, x: (g * np.sign(x),),
    "sqrt": lambda g, y, x: (g / (2 * y),),
    "exp": lambda g, y, x: (g * y,),
    "expm1": lambda g, y, x: (g * np.exp(x),),
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (1 + x),),
    "tanh": lambda g, y, x: (g * (1 - y * y),),
    "sin": lambda g, y, x: (g * np.cos(x),),
    "cos": lambda g, y, x: (-g * np.sin(x),),
}
_STEPS = {"floor", "ceil", "rint", "trunc", "floor_divide"}  # flat wherever they have a derivative

# Where each argument has a say in the result. Elsewhere its gradient is zero, even if its own derivative is infinite.
_REACH: dict[str, Callable[..., tuple[Block, ...]]] = {
    "where": lambda condition, a, b: (None, condition, ~condition),
    "maximum": lambda a, b: (~(a < b), ~(b < a)),
    "minimum": lambda a, b: (~(b < a), ~(a < b)),
    "power": lambda a, b: ((a != 0) | (b != 0), (a != 0) | (b < 0)),
}


class _Gradient(NamedTuple):
    """`value` where `reach` holds, and zero elsewhere. Kept apart, they stop a NaN in a branch that was not taken."""

    value: Block
    reach: Block = None

    def resolved(self) -> Block:
        return self.value if self.reach is None else np.where(self.reach, self.value, 0)

    def plus(self, other: "_Gradient") -> "_Gradient":
        everywhere = self.reach is None or other.reach is None
        return _Gradient(self.resolved() + other.resolved(), None if everywhere else self.reach | other.reach)


class _TotalNeeded(Exception):
    """Carries a reduction across rows, whose value no row can read until a program has finished it."""


class _Reverse:
    """One walk over a graph, from its outputs to the `sources` among its inputs."""

    def __init__(self, graph: Graph, sources: Sequence[Symbol], totals: Sequence[Symbol]) -> None:
        self.graph, self.tracer = graph, sources[0].tracer
        self.totals: Iterator[Symbol] = iter(totals)
        self.values: dict[Node, Block] = {}
        self.gradients: dict[Node, _Gradient] = {}
        self.active = {source.node for source in sources}
        for node in graph.nodes:
            carries = node.op == "view" or any(arg.dtype.kind == node.dtype.kind for arg in node.args)
            if carries and node.op not in _STEPS and not self.active.isdisjoint(node.args):
                self.active.add(node)

    def value(self, node: Node) -> Block:
        """`node` as every row can read it."""
        if not node.total:
            return Symbol(self.tracer, [node])
        if node not in self.values:
            if node.op == "reduce_column":
                self.values[node] = self.finished(Symbol(self.tracer, [node]))
            else:
                args = [self.value(arg).node for arg in node.args]
                self.values[node] = Symbol(self.tracer, [self.tracer.node(node.op, args, node.dtype, node.detail)])
        return self.values[node]

    def finished(self, reduction: Symbol) -> Block:
        if not reduction.node.total:
            return reduction
        if (given := next(self.totals, None)) is None:
            raise _TotalNeeded(reduction)
        return given

    def send(self, node: Node, gradient: _Gradient, from_wide: bool) -> None:
        if node not in self.active:
            return
        if from_wide and not node.wide and not self.graph.is_pointwise:  # a row's one value served each of its columns
            value = gradient.resolved()
            gradient = _Gradient(value.sum(-1, keepdims=True) if value.node.wide else value * self.width)
        earlier = self.gradients.get(node)
        self.gradients[node] = gradient if earlier is None else earlier.plus(gradient)

    @property
    def width(self) -> Block:
        return Symbol(self.tracer, [self.tracer.width()])

    def visit(self, node: Node, g: Block, reach: Block) -> None:
        if node.op == "view":
            raise KernelError("a value that passes through `view` has no derivative: write the gradient by hand")
        args, reaches = node.args, [None] * len(node.args)
        if node.op in ("reduce_row", "reduce_column"):
            gradients = self.of_reduction(node, g)
        elif node.op == "divide" and (exponent := _logistic_exponent(args[1])):
            gate, args = 1 / self.value(args[1]), (args[0], exponent)  # by the chain rule, inf / inf in the tail
            rest = np.where(gate > 0.5, np.exp(self.value(exponent)) * gate, 1 - gate)  # without cancellation
            gradients = g * gate, -g * self.value(node) * rest
        elif node.op in ("add", "subtract", "negative"):  # these read no value, so they wait for no total
            gradients = _RULES[node.op](g, None, *reaches)
        else:
            values = [self.value(arg) for arg in args]
            gradients = _RULES[node.op](g, self.value(node), *values)
            reaches = list(_REACH[node.op](*values)) if node.op in _REACH else reaches
        for arg, gradient, own in zip(args, gradients, reaches, strict=True):
            if gradient is not None:
                both = own if reach is None else reach if own is None else reach & own
                self.send(arg, _Gradient(gradient, both), node.wide)

    def of_reduction(self, node: Node, g: Block) -> tuple[Block, ...]:
        def over(method: str, terms: Block) -> Block:
            return self.finished(getattr(terms, method)(*((0,) if node.op == "reduce_column" else (-1, True))))

        if node.detail == "add":
            return (g,)
        x = self.value(node.args[0])
        if node.detail != "multiply":  # tied extremes share the gradient
            tied = x == self.value(node)
            return (np.where(tied, g / over("sum", tied), 0),)
        # The product of the others. Zeros are counted, not divided by, and their sum stands for them as a factor.
        zero = x == 0
        factors, vanishing = np.where(zero, 1, x), np.where(zero, x, 0)
        other_zeros = over("sum", zero) - zero
        rest = np.where(other_zeros == 0, 1, np.where(other_zeros == 1, over("sum", vanishing) - vanishing, 0))
        return (g * (over("prod", factors) / factors) * rest,)

    def of_input(self, source: Symbol) -> Block:
        gradient = self.gradients.get(source.node)
        value = np.zeros_like(source) if gradient is None else gradient.resolved()
        if self.graph.is_pointwise or source.node.wide:
            return value
        return value + 0 * self.width  # reading the width keeps the result one value a row, not one an element


def _logistic_exponent(node: Node) -> Node | None:
    """u, if `node` is 1 + exp(u)."""
    if node.op == "add":
        for one, power in node.args, node.args[::-1]:
            if one.op == "constant" and one.detail == 1 and power.op == "exp":
                return power.args[0]
    return None


def derivative(function: Callable[..., Block], results: int, wanted: Sequence[bool]) -> Callable[..., Block]:
    """The kernel function `(*grads, *operands, *totals, **constants)` that gives each `wanted` operand's gradient.

    There is a gradient, or None, for each of the `results`. An operand's own is still broadcast as the operand was.
    If that needs a reduction across rows which is not among `totals`, it returns that instead, in one result too many:
    launch it again with that as one more total.
    """

    @functools.wraps(function)
    def backward(*given: Block, **constants: Any) -> Block:
        grads, operands, totals = given[:results], given[results:][: len(wanted)], given[results + len(wanted) :]
        returned = function(*operands, **constants)
        graph = Graph(tuple(each.node for each in (returned if isinstance(returned, tuple | list) else [returned])))
        sources = [operand for operand, needed in zip(operands, wanted, strict=True) if needed]
        walk = _Reverse(graph, sources, totals)
        for output, grad in zip(graph.outputs, grads, strict=True):
            if grad is not None and output.dtype.kind == "f":
                walk.send(output, _Gradient(grad), grad.node.wide)
        try:
            for node in reversed(graph.nodes):
                if node.args and node in walk.gradients:
                    walk.visit(node, *walk.gradients[node])
        except _TotalNeeded as needed:
            return [needed.args[0]] * (len(sources) + 1)
        return [walk.of_input(source) for source in sources]

    return backward
