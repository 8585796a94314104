"""Kernels are plain NumPy functions. Calling one on symbols records a graph, which is what every engine runs.

Dtypes follow NumPy's rules but for one: an integer that meets a float becomes the working float, so float64 never
creeps in.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ttml.device.kernels.graph import (
    BITWISE,
    COMPARISONS,
    COMPOSED,
    FLOAT_ONLY,
    METHODS,
    ON_BOOLEANS,
    PRIMITIVES,
    Graph,
    Node,
)
from ttml.device.numerics.dtypes import Block

__all__ = ["Block", "Graph", "Input", "KernelError", "Node", "Symbol", "rewrite", "trace"]

DType = np.dtype[Any]
BOOL, INT32, INT64, FLOAT64 = (np.dtype(name) for name in ("bool", "int32", "int64", "float64"))


class KernelError(TypeError):
    """A kernel did something that the engines cannot run."""


def refuse(call: str) -> NoReturn:
    raise KernelError(
        f"{call} is outside the kernel vocabulary: use arithmetic, ufuncs such as np.exp, np.where, astype, view, "
        "and sum, mean, prod, max or min with axis=-1, keepdims=True (or, but for mean, axis=0 for a result)"
    )


def _refuse_ufunc(name: str) -> NoReturn:
    known = ", ".join(sorted(PRIMITIVES | COMPOSED.keys()))
    raise KernelError(f"np.{name} is outside the kernel vocabulary: write it with the elementwise calls {known}")


class Symbol(NDArrayOperatorsMixin):
    """A value and its `view`s share one cell, so that in-place updates trace as NumPy runs them."""

    def __init__(self, tracer: Tracer, cell: list[Node], dtype: np.dtype[Any] | None = None) -> None:
        self.tracer = tracer
        self.cell = cell
        self.dtype = cell[0].dtype if dtype is None else dtype

    @property
    def node(self) -> Node:
        return self.tracer.view(self.cell[0], self.dtype)

    @property
    def shape(self) -> tuple[None, Block]:
        """A kernel may read the width, never the number of rows."""
        return None, self._of(self.tracer.width()) if self.node.wide else 1

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Block:
        name = ufunc.__name__
        (out,) = keywords.pop("out", (None,))
        if method != "__call__":
            refuse(f"np.{name}.{method}")
        if keywords:
            refuse(f"np.{name} with {', '.join(keywords)}=")
        if name == "power" and isinstance(inputs[1], int) and 1 <= inputs[1] <= 4:
            result = inputs[0].copy() if inputs[1] == 1 else inputs[0] ** (inputs[1] - 1) * inputs[0]
        elif name in PRIMITIVES:
            result = self._of(self.tracer.apply(name, *map(_operand, inputs)))
        else:
            result = COMPOSED[name](*inputs) if name in COMPOSED else _refuse_ufunc(name)
        return result if out is None else out._overwrite(result)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Block:
        name = function.__name__
        if name == "where" and len(args) == 3:
            return self._of(self.tracer.where(*map(_operand, args)))
        if name in METHODS:
            return getattr(args[0], METHODS[name])(*args[1:], **keywords)
        return COMPOSED[name](*args, **keywords) if name in COMPOSED else refuse(f"np.{name}")

    def astype(self, dtype: Any, copy: bool = True) -> Symbol:
        return self._of(self.tracer.cast(self.node, np.dtype(dtype)))

    def view(self, dtype: Any) -> Symbol:
        if np.dtype(dtype).itemsize != self.dtype.itemsize:
            refuse(f"a view of {self.dtype} as {np.dtype(dtype)}, which has another size,")
        return Symbol(self.tracer, self.cell, np.dtype(dtype))

    def copy(self) -> Symbol:
        return self._of(self.tracer.copy(self.node))

    def clip(self, low: Block = None, high: Block = None) -> Block:
        return COMPOSED["clip"](self, low, high)

    def filled(self, value: Block) -> Block:
        """`value` in this symbol's dtype and shape."""
        return np.where(np.True_ | (self == self), value, self).astype(self.dtype)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return (self.astype(np.int32) if self.dtype == np.bool_ else self)._reduce("add", axis, keepdims)

    def prod(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self._reduce("multiply", axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self._reduce("maximum", axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self._reduce("minimum", axis, keepdims)

    def any(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self.astype(np.bool_).max(axis, keepdims)

    def all(self, axis: int | None = None, keepdims: bool = False) -> Symbol:
        return self.astype(np.bool_).min(axis, keepdims)

    def mean(self, axis: int | None = None, keepdims: bool = False) -> Block:
        if axis not in (-1, 1):
            refuse(f"mean with axis={axis}")
        return self.sum(axis, keepdims) / self.shape[-1]

    def _reduce(self, ufunc: str, axis: int | None, keepdims: bool) -> Symbol:
        if axis != 0 and not (axis in (-1, 1) and keepdims):
            refuse(f"a reduction with axis={axis}, keepdims={keepdims}")
        return self._of(self.tracer.reduce("reduce_column" if axis == 0 else "reduce_row", ufunc, self.node))

    def _of(self, node: Node) -> Symbol:
        return Symbol(self.tracer, [node])

    def _overwrite(self, result: Symbol) -> Symbol:
        if self.cell[0].op == "input":
            raise KernelError("a kernel's operands are read-only: write `x = x * 2`, not `x *= 2`")
        self.cell[0] = self.tracer.copy(self.tracer.cast(result.node, self.dtype))
        return self

    def __bool__(self) -> NoReturn:
        refuse("branching on a value (`if`, `and`, `or`, Python's `max`)")

    def __float__(self) -> NoReturn:
        refuse("turning a value into a Python number (`float`, the `math` module)")

    __index__ = __float__

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        refuse("np.asarray")

    def __getitem__(self, index: Any) -> NoReturn:
        refuse("indexing")

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        refuse("assignment to an index")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f".{name}")


def _operand(value: Any) -> Any:
    if isinstance(value, Symbol):
        return value.node
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if not isinstance(value, int | float | np.generic):
        raise KernelError(f"a kernel used a {type(value).__name__} from outside it: pass it as a tensor operand")
    return float(value) if isinstance(value, np.floating) else value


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
        if op == "reduce_row":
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
