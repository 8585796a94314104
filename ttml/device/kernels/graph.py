"""What a kernel computes, as a graph of typed operations, and the NumPy calls that it may make."""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One value. `op` is a ufunc's name or one of these, with its `detail`:

    input (position), constant (value), width, cast, view (the same bits as another dtype), where,
    reduce_row (a reduction along the row; its ufunc's name) and reduce_column (one across rows; likewise).
    """

    op: str
    args: tuple["Node", ...]
    dtype: np.dtype[Any]
    detail: Any = None
    wide: bool = False  # one value for each column, not one for the row
    weak: bool = False  # made of Python numbers alone, so it takes the dtype of what it meets
    total: bool = False  # known only once every row has been seen


@dataclass(frozen=True, eq=False)
class Graph:
    outputs: tuple[Node, ...]

    @functools.cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Each node that an output needs, after its arguments."""
        ordered: dict[Node, None] = {}
        stack = list(reversed(self.outputs))
        while stack:
            waiting = [arg for arg in stack[-1].args if arg not in ordered]
            if waiting:
                stack.extend(reversed(waiting))
            else:
                ordered[stack.pop()] = None
        return tuple(ordered)

    @functools.cached_property
    def uses(self) -> Counter[Node]:
        return Counter([*self.outputs, *(arg for node in self.nodes for arg in node.args)])

    @functools.cached_property
    def is_pointwise(self) -> bool:
        """Whether each element is computed from its own operands alone, so that rows mean nothing."""
        return not any(self.find(op) for op in ("reduce_row", "reduce_column", "width"))

    @functools.cached_property
    def _by_op(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            found.setdefault(node.op, []).append(node)
        return found

    def find(self, op: str) -> list[Node]:
        return list(self._by_op.get(op, ()))


def identity(reduction: Node) -> Any:
    """The value that a `reduce_row` or `reduce_column` node starts from."""
    dtype = reduction.dtype
    if reduction.detail in ("add", "multiply"):
        return dtype.type(reduction.detail == "multiply")
    if dtype.kind == "b":
        return np.bool_(reduction.detail == "minimum")
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(low if reduction.detail == "maximum" else high)


ARITHMETIC = {"add", "subtract", "multiply", "floor_divide", "remainder", "negative", "absolute", "maximum", "minimum"}
BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"}
COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
FLOAT_ONLY = {
    *("divide", "sqrt", "floor", "ceil", "rint", "trunc", "copysign"),
    *("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "power"),
}
PRIMITIVES = ARITHMETIC | BITWISE | COMPARISONS | FLOAT_ONLY

# What NumPy's arithmetic means on booleans.
ON_BOOLEANS = {"add": "bitwise_or", "maximum": "bitwise_or", "multiply": "bitwise_and", "minimum": "bitwise_and"}


def _truth(x: Any) -> Any:
    return x if getattr(x, "dtype", None) == np.bool_ else x != 0


def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


# Calls that are written in terms of the primitives, so that no engine has to know them.
COMPOSED: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x.copy(),
    "fabs": lambda x: abs(x * 1.0),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1.0 / x,
    "exp2": lambda x: np.power(2.0, x),
    "log2": lambda x: np.log(x) * np.log2(np.e),
    "log10": lambda x: np.log(x) * np.log10(np.e),
    "sign": lambda x: np.where(x == x, (x > 0).astype(x.dtype) - (x < 0), x),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "logical_not": lambda x: ~_truth(x),
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "clip": _clip,
    "zeros_like": lambda x: x.filled(0),
    "ones_like": lambda x: x.filled(1),
    "full_like": lambda x, value: x.filled(value),
}

# Functions that are the method of the same meaning.
METHODS = {name: name for name in ("sum", "prod", "max", "min", "mean", "any", "all", "astype", "copy")}
METHODS |= {"amax": "max", "amin": "min"}
