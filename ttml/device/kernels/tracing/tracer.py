"""Builds a kernel's graph, deciding the dtype of every step.

The rules are NumPy's but for one: an integer that meets a float becomes the working float, so float64 never creeps in.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device.kernels.tracing.graph import Graph, Node
from ttml.device.kernels.tracing.symbol import Block, KernelError, Symbol, refuse
from ttml.device.kernels.tracing.vocabulary import BITWISE, COMPARISONS, FLOAT_ONLY, ON_BOOLEANS

DType = np.dtype[Any]
BOOL, INT32, INT64, FLOAT64 = (np.dtype(name) for name in ("bool", "int32", "int64", "float64"))


class Input(NamedTuple):
    dtype: DType
    wide: bool = True
    weak: bool = False
    boolean: bool = False  # it arrives as an integer, and the kernel sees a truth value


class Tracer:
    def __init__(self, working_float: DType) -> None:
        self.working_float = working_float
        self._known: dict[tuple[Any, ...], Node] = {}

    def node(self, op: str, args: Sequence[Node], dtype: DType, detail: Any = None, **flags: bool) -> Node:
        """The one node with this description, so that repeated work is done once."""
        total = any(arg.total for arg in args)
        if total and not all(arg.total or _is_uniform(arg) for arg in args):
            raise KernelError("a reduction across rows (axis=0) is a result: it combines with numbers, not with rows")
        flags = {"wide": any(arg.wide for arg in args), "weak": False, "total": total} | flags
        key = (op, tuple(args), dtype, repr(detail), *flags.values())
        return self._known.setdefault(key, Node(op, tuple(args), dtype, detail, **flags))

    def input(self, position: int, given: Input) -> Node:
        node = self.node("input", (), given.dtype, position, wide=given.wide, weak=given.weak)
        return self.apply("not_equal", node, 0) if given.boolean else node

    def width(self) -> Node:
        return self.node("width", (), INT64, weak=True)

    def copy(self, node: Node) -> Node:
        """A value that may be updated in place, which an input may not."""
        return self.node("cast", (node,), node.dtype, weak=node.weak) if node.op == "input" else node

    def cast(self, value: Any, dtype: DType) -> Node:
        if dtype.kind not in "biuf" or (dtype.kind == "f" and dtype.itemsize < 4):
            refuse(f"the dtype {dtype}")
        if not isinstance(value, Node):
            with np.errstate(all="ignore"):
                return self.node("constant", (), dtype, np.asarray(value).astype(dtype)[()])
        return value if value.dtype == dtype and not value.weak else self.node("cast", (value,), dtype)

    def view(self, node: Node, dtype: DType) -> Node:
        if node.dtype == dtype:
            return node
        return self.view(node.args[0], dtype) if node.op == "view" else self.node("view", (node,), dtype)

    def apply(self, ufunc: str, *operands: Any) -> Node:
        weak = all(operand.weak for operand in operands if isinstance(operand, Node))
        dtype = self._common(operands, weak, floating=ufunc in FLOAT_ONLY)
        if dtype == BOOL:
            ufunc = ON_BOOLEANS.get(ufunc, ufunc)
            dtype = BOOL if ufunc.startswith("bitwise") or ufunc == "invert" else INT32
        if ufunc in BITWISE and dtype.kind == "f":
            refuse(f"np.{ufunc} on floats, without a view as integers,")
        args = [self.cast(operand, dtype) for operand in operands]
        return self.node(ufunc, args, BOOL if ufunc in COMPARISONS else dtype, weak=weak)

    def where(self, condition: Any, *choices: Any) -> Node:
        dtype = self._common(choices, weak=False)
        return self.node("where", [self.cast(condition, BOOL), *(self.cast(each, dtype) for each in choices)], dtype)

    def reduce(self, op: str, ufunc: str, node: Node) -> Node:
        if node.total:
            raise KernelError("a reduction across rows (axis=0) is a result: reduce along the row first")
        if op == "along":
            return self.node(op, (node,), node.dtype, ufunc, wide=False) if node.wide else node
        return self.node(op, (node,), node.dtype, ufunc, total=True)

    def _common(self, operands: Sequence[Any], weak: bool, floating: bool = False) -> DType:
        firm = [each.dtype for each in operands if isinstance(each, Node | np.generic) and not _is_weak(each)]
        kinds = {each.dtype.kind if isinstance(each, Node) else np.asarray(each).dtype.kind for each in operands}
        if floats := [dtype for dtype in firm if dtype.kind == "f"]:
            return np.result_type(*floats)
        if floating or "f" in kinds:
            return FLOAT64 if weak else self.working_float
        if integers := [dtype for dtype in firm if dtype != BOOL]:
            return np.result_type(*integers)
        return BOOL if kinds == {"b"} else INT64 if weak else INT32


def _is_weak(value: Node | np.generic) -> bool:
    return isinstance(value, Node) and value.weak


def _is_uniform(node: Node) -> bool:
    """Whether `node` is the same for every element, being made of numbers alone."""
    return node.weak or (node.op != "input" and all(map(_is_uniform, node.args)))


def trace(function: Callable[..., Block], inputs: Sequence[Input | None], working_float: DType) -> Graph:
    """Call `function` on symbols. An input of None is passed as None."""
    tracer = Tracer(working_float)
    symbols = [each and Symbol(tracer, [tracer.input(position, each)]) for position, each in enumerate(inputs)]
    results = function(*symbols)
    results = results if isinstance(results, tuple | list) else (results,)
    if not results or not all(isinstance(result, Symbol) for result in results):
        raise KernelError(f"a kernel must return values computed from its operands, not {results!r}")
    return Graph(tuple(result.node for result in results))


def rewrite(graph: Graph, rules: Mapping[str, Callable[..., Block]]) -> Graph:
    """Replace each op named in `rules` by what its rule makes of the arguments, unless that is None."""
    tracer = Tracer(np.dtype(np.float32))
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        args = [new[arg] for arg in node.args]
        result = rules[node.op](*(Symbol(tracer, [arg]) for arg in args)) if node.op in rules else None
        flags = {"wide": node.wide, "weak": node.weak, "total": node.total}
        new[node] = tracer.node(node.op, args, node.dtype, node.detail, **flags) if result is None else result.node
    return Graph(tuple(new[output] for output in graph.outputs))
