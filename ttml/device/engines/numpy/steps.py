"""A kernel's graph as a list of NumPy calls that write into reused buffers."""

import contextvars
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ttml.device.engines.numpy import functions
from ttml.device.engines.numpy.functions import BUFFER, WIDE_ROW, Function
from ttml.device.engines.numpy.workers import register
from ttml.device.kernels.tracing import Graph, Node
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor.strides import Sizes


def _numpy_context(buffer_size: int) -> contextvars.Context:
    """NumPy's settings for our calls: to enter a copy of this is far quicker than `np.errstate`."""
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    context.run(np.setbufsize, buffer_size)
    return context


NO_WARNINGS, _UNBUFFERED = _numpy_context(BUFFER), _numpy_context(WIDE_ROW)

Call = tuple[Function, Any, int | None]  # with what picks its arguments, and a view's slot


class Steps:
    """Computes the nodes of `graph` for blocks of one shape, in the thread that made it.

    `numbers` and `arrays` are a sample of what `run` takes: the values of the `given` nodes, and then a target for each
    output.
    """

    def __init__(
        self, graph: Graph, block: Sizes, groups: int, given: Sequence[Node], numbers: list[Array], arrays: list[Array]
    ) -> None:
        arrays = numbers + arrays
        samples = dict(zip(given, arrays, strict=False))
        self._block, self._groups, self._given = block, groups, given
        self._shapes: dict[Node, Sizes] = {node: array.shape for node, array in samples.items()}
        self._slots = {node: slot for slot, node in enumerate(given)}
        self._uniform = set(given[: len(numbers)])
        self._numbers: list[Array] | None = None  # the last that `_calls_on_numbers` were made on
        self._calls: list[Call] = []
        self._calls_on_numbers: list[Call] = []
        self._first_value = len(arrays)
        self._values: list[Any] = []  # constants and registers, which follow the caller's arrays
        self._schedule(*_with_loads(graph, samples), dict(enumerate(arrays[len(given) :], len(given))))
        is_wide = math.prod(block) >= 64 * WIDE_ROW and block[-1] >= WIDE_ROW
        broadcasts = any(1 < math.prod(each) < math.prod(block) for each in self._shapes.values())
        self._context = _UNBUFFERED if is_wide and broadcasts else NO_WARNINGS

    def run(self, numbers: list[Array], arrays: list[Array]) -> None:
        values, run = numbers + arrays + self._values, self._context.copy().run
        if numbers is not self._numbers and self._calls_on_numbers:
            self._numbers = None
            run(_make, self._calls_on_numbers, values)
            self._numbers = numbers
        run(_make, self._calls, values)

    def _slot(self, value: Any = None) -> int:
        self._values.append(value)
        return self._first_value + len(self._values) - 1

    def _call(self, function: Function, *slots: int) -> None:
        self._calls.append((function, operator.itemgetter(*slots), None))

    def _view(self, slot: int, dtype: np.dtype[Any]) -> int:
        fixed = self._values[slot - self._first_value] if slot >= self._first_value else None
        view = self._slot(None if fixed is None else fixed.view(dtype))
        if fixed is None:
            self._calls.append((operator.methodcaller("view", dtype), operator.itemgetter(slot), view))
        return view

    def _function(self, node: Node) -> Function | None:
        """The call that computes `node`, if it takes one. Also notes the node's shape."""
        shapes = [self._shapes[arg] for arg in node.args]
        if node.op not in ("reduce_row", "reduce_column"):
            self._shapes[node] = np.broadcast_shapes(*shapes)
            return None if node.op in ("constant", "view") else functions.elementwise(node, shapes)
        rank = len(self._block)
        axes = (rank - 1,) if node.op == "reduce_row" else tuple(range(self._groups, rank - 1))
        given = np.broadcast_shapes(*shapes) or (1,) * rank
        self._shapes[node] = tuple(1 if axis in axes else size for axis, size in enumerate(given))
        spanned = tuple(self._block[axis] if axis in axes else size for axis, size in enumerate(given))
        return functions.reducer(node, shapes, spanned, axes)

    def _schedule(self, nodes: Sequence[Node], outputs: Sequence[Node], targets: Mapping[int, Array]) -> None:
        calls = {node: self._function(node) for node in nodes}
        last_use: dict[Node, Node | None] = {_owner(arg): node for node in nodes for arg in node.args}
        last_use |= dict.fromkeys(map(_owner, outputs))
        donors = {node: self._overwritten(node, last_use) for node in nodes if calls[node]}
        unwritten = dict(zip(targets, outputs, strict=True))
        in_target: dict[Node, int] = {}
        for slot, output in list(unwritten.items()):
            node, target = _owner(output), targets[slot]
            fits = (self._shapes[output], output.dtype) == (target.shape, target.dtype)
            if fits and node in donors and node not in in_target and not functions.in_short_runs(target):
                in_target |= dict.fromkeys(
                    self._chain(node, nodes, donors) if target.flags.c_contiguous else [node], slot
                )
                del unwritten[slot]
        held: dict[Node, int] = {}
        for node, function in calls.items():
            args = [self._slots[arg] for arg in node.args]
            if not function:
                self._slots[node] = self._view(args[0], node.dtype) if args else self._slot(np.asarray(node.detail))
                self._uniform |= set() if args else {node}
                continue
            if node.args and self._uniform.issuperset(node.args) and node not in in_target and not self._shapes[node]:
                self._uniform.add(node)
                self._slots[node] = self._slot(np.empty((), node.dtype))
                self._calls_on_numbers.append((function, operator.itemgetter(*args, self._slots[node]), None))
                continue
            if node in in_target:
                slot = in_target[node]
                self._slots[node] = slot if targets[slot].dtype == node.dtype else self._view(slot, node.dtype)
            else:
                free = min(set(range(len(held) + 1)) - set(held.values()))
                held[node] = next((held[each] for each in donors[node] if each in held), free)
                self._slots[node] = self._slot(register(held[node], self._shapes[node], node.dtype))
            self._call(function, *args, self._slots[node])
            for owner in map(_owner, node.args):
                if last_use[owner] is node:
                    held.pop(owner, None)
        for slot, output in unwritten.items():
            self._call(functions.move, self._slots[output], slot)

    def _overwritten(self, node: Node, last_use: Mapping[Node, Node | None]) -> list[Node]:
        """The values whose memory `node` can take over."""
        size = self._shapes[node], node.dtype.itemsize
        spent = (each for each in map(_owner, functions.overwritable(node)) if last_use[each] is node)
        return [each for each in spent if (self._shapes[each], each.dtype.itemsize) == size]

    def _chain(self, last: Node, nodes: Sequence[Node], donors: Mapping[Node, Sequence[Node]]) -> list[Node]:
        """`last`, and the values before it that it can be computed from in place, which takes half the time.

        The target may be an operand's memory, so the chain starts no sooner than the last read of one.
        """
        chain, operands = [last], {node for node in self._given if self._shapes[node] == self._shapes[last]}
        for node in reversed(nodes[: nodes.index(last) + 1]):
            if node in donors[chain[-1]] and node in donors:
                chain.append(node)
            if not operands.isdisjoint(map(_owner, node.args)):
                break
        return chain


def _make(calls: list[Call], values: list[Any]) -> None:
    for function, arguments, view in calls:
        if view is None:
            function(*arguments(values))
        else:
            values[view] = function(arguments(values))


def _owner(node: Node) -> Node:
    """The node whose memory `node` lives in."""
    return node.args[0] if node.op == "view" else node


def _with_loads(graph: Graph, given: Mapping[Node, Array]) -> tuple[list[Node], list[Node]]:
    """The nodes to compute, and the outputs. A given array is first copied if it is not fit to compute on."""
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in needed and node not in given:
            needed.update(node.args)
    new: dict[Node, Node] = {}
    for node in filter(needed.__contains__, graph.nodes):
        if (array := given.get(node)) is None:
            new[node] = replace(node, args=tuple(new[arg] for arg in node.args))
        else:
            scattered = functions.in_short_runs(array) and node not in graph.outputs
            new[node] = Node("load", (node,), node.dtype) if scattered or array.dtype != node.dtype else node
    return [node for node in new.values() if node not in given], [new[output] for output in graph.outputs]
