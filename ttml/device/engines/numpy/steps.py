"""A kernel's graph as a list of NumPy calls that write into reused buffers."""

import functools
import math
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ttml.device.dtypes import Array
from ttml.device.strides import Sizes
from ttml.device.tracing import Graph, Node
from ttml.device.tracing.graph import identity

BLOCK_ELEMENTS = 1 << 18  # in the last cache; in smaller blocks, Python's overhead and the GIL cost more

_registers = threading.local()


def _register(number: int, shape: Sizes, dtype: np.dtype[Any]) -> Array:
    """Scratch memory that all of one thread's kernels share, so that it stays in cache."""
    if math.prod(shape) > BLOCK_ELEMENTS:
        return np.empty(shape, dtype)
    shared = _registers.__dict__.setdefault("memory", {})
    if number not in shared:
        raw = np.empty(BLOCK_ELEMENTS * 8 + 64, np.uint8)
        shared[number] = raw[-raw.ctypes.data % 64 :]
    return np.ndarray(shape, dtype, shared[number])


def _copy(source: Array, out: Array) -> None:
    np.copyto(out, source, casting="unsafe")


def _where(condition: Array, chosen: Array, otherwise: Array, out: Array) -> None:
    """Selects with bit operations: `np.where` branches, which costs 5 ns an element on a random mask."""
    bits = np.dtype(f"u{out.itemsize}")
    if condition.all():
        np.copyto(out, chosen)
    elif not otherwise.ndim and not otherwise.view(bits):
        np.multiply(chosen.view(bits), condition, out=out.view(bits))
    else:
        result = np.bitwise_xor(chosen.view(bits), otherwise.view(bits), out=out.view(bits))
        result *= condition
        result ^= otherwise.view(bits)


def _lookup(table: Array, x: Array, out: Array) -> None:
    codes = _register(-1, x.shape, np.dtype(np.intp))
    np.right_shift(x.view(np.uint32), 16, out=codes, casting="unsafe")
    table.take(codes, out=out, mode="wrap")  # the checked mode would copy through a buffer


_SPECIAL: dict[str, Callable[..., Any]] = {"cast": _copy, "view": _copy, "where": _where}
# Against one number, NumPy vectorises `clip` but not these.
_BOUNDS: dict[str, Callable[..., Any]] = {
    "maximum": lambda x, low, out: x.clip(low, np.inf, out),
    "minimum": lambda x, high, out: x.clip(-np.inf, high, out),
}


def _reducer(node: Node, given: Sizes, spanned: Sizes, axes: Sizes) -> Callable[..., Any]:
    reduce = functools.partial(getattr(np, node.detail).reduce, axis=axes, keepdims=True, initial=identity(node))
    if given != spanned:
        return lambda x, out: reduce(np.broadcast_to(x, spanned), out=out)
    if node.detail == "add" and node.op == "along" and node.dtype.kind == "f" and spanned[-1] <= 1024:
        return lambda x, out: np.einsum("...i->...", x, out=out[..., 0])  # far less overhead for each row
    if node.op == "along" and node.detail in ("maximum", "minimum") and 0 < spanned[-1] <= 1024:
        starts = np.arange(0, math.prod(spanned), spanned[-1])
        return lambda x, out: np.copyto(out, getattr(np, node.detail).reduceat(x.ravel(), starts).reshape(out.shape))
    if node.detail == "add" and node.dtype.kind == "f" and len(spanned) == 2 and axes == (0,):
        return lambda x, out: np.einsum("ij->j", x, out=out[0])
    return reduce


class Steps:
    """Computes the nodes of `graph` for blocks of one shape, in the thread that made it.

    `given` has the shape of each node whose array the caller supplies, and `targets` that of each output.
    """

    def __init__(
        self, graph: Graph, block: Sizes, groups: int, given: Mapping[Node, Sizes], targets: Sequence[Sizes]
    ) -> None:
        self._block, self._groups = block, groups
        self._shapes: dict[Node, Sizes] = dict(given)
        self._calls: list[tuple[Callable[..., Any], Any, int]] = []
        self._slots = {node: slot for slot, node in enumerate(given)}
        self._first_target = len(given)
        self._given = len(given) + len(targets)
        self._values: list[Any] = []  # constants and registers, which follow the caller's arrays
        self._schedule(graph, targets)

    def run(self, arrays: list[Any]) -> None:
        """`arrays` holds the given nodes' values and then the targets."""
        values = arrays + self._values
        for function, arguments, out in self._calls:
            if out < 0:
                values[~out] = function(*arguments(values))
            else:
                function(*arguments(values), out=values[out])

    def _slot(self, value: Any = None) -> int:
        self._values.append(value)
        return self._given + len(self._values) - 1

    def _call(self, function: Callable[..., Any], slots: Sequence[int], out: int) -> None:
        single = slice(slots[0], slots[0] + 1)
        self._calls.append((function, operator.itemgetter(*slots) if slots[1:] else operator.itemgetter(single), out))

    def _view(self, slot: int, dtype: np.dtype[Any]) -> int:
        fixed = self._values[slot - self._given] if slot >= self._given else None
        view = self._slot(None if fixed is None else fixed.view(dtype))
        if fixed is None:
            self._call(operator.methodcaller("view", dtype), [slot], ~view)
        return view

    def _function(self, node: Node) -> Callable[..., Any]:
        """The call that computes `node`. Also notes the node's shape."""
        shapes = [self._shapes[arg] for arg in node.args]
        if node.op not in ("along", "across"):
            self._shapes[node] = np.broadcast_shapes(*shapes)
            if node.op == "lookup":
                return functools.partial(_lookup, node.detail)
            if node.op in _BOUNDS and node.dtype.kind == "f" and shapes[0] and not shapes[1]:
                return _BOUNDS[node.op]
            return _SPECIAL.get(node.op) or getattr(np, node.op)
        rank = len(self._block)
        axes = (rank - 1,) if node.op == "along" else tuple(range(self._groups, rank - 1))
        given = shapes[0] or (1,) * rank
        self._shapes[node] = tuple(1 if axis in axes else size for axis, size in enumerate(given))
        spanned = tuple(self._block[axis] if axis in axes else size for axis, size in enumerate(given))
        return _reducer(node, shapes[0], spanned, axes)

    def _schedule(self, graph: Graph, targets: Sequence[Sizes]) -> None:
        nodes = [node for node in _needed(graph, self._slots) if node not in self._slots]
        last_use = {_owner(arg): node for node in nodes for arg in node.args}
        last_use |= dict.fromkeys(map(_owner, graph.outputs))  # type: ignore[arg-type]
        wanted = {_owner(output): number for number, output in enumerate(graph.outputs)}
        unwritten = dict(enumerate(graph.outputs))
        held: dict[Node, int] = {}
        for node in nodes:
            if node.op == "constant":
                self._shapes[node], self._slots[node] = (), self._slot(np.asarray(node.detail))
                continue
            function, args = self._function(node), [self._slots[arg] for arg in node.args]
            shape = self._shapes[node]
            if node.op == "view":
                self._slots[node] = self._view(args[0], node.dtype)
                continue
            spent = {owner for owner in map(_owner, node.args) if last_use[owner] is node and owner in held}
            alike = [
                each for each in spent if (self._shapes[each], each.dtype.itemsize) == (shape, node.dtype.itemsize)
            ]
            if node in wanted and shape == targets[wanted[node]]:
                output, slot = unwritten.pop(wanted[node]), self._first_target + wanted[node]
                self._slots[node] = slot if output is node else self._view(slot, node.dtype)
            else:
                free = min(set(range(len(held) + 1)) - set(held.values()))
                held[node] = held[alike[0]] if alike and isinstance(function, np.ufunc) else free
                self._slots[node] = self._slot(_register(held[node], shape, node.dtype))
            self._call(function, args, self._slots[node])
            for owner in spent:
                del held[owner]
        for number, output in unwritten.items():
            self._call(_copy, [self._slots[output]], self._first_target + number)


def _owner(node: Node) -> Node:
    """The node whose memory `node` lives in."""
    return node.args[0] if node.op == "view" else node


def _needed(graph: Graph, given: Mapping[Node, Any]) -> list[Node]:
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in needed and node not in given:
            needed.update(node.args)
    return [node for node in graph.nodes if node in needed]
