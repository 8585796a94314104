"""What a kernel computes, as a graph of typed operations."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One value. `op` is a ufunc's name or one of these, with its `detail`:

    input (position), constant (value), width, cast, view (the same bits as another dtype), where,
    along (a reduction along the row; its ufunc's name) and across (one across rows; likewise).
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
        return not any(self.find(op) for op in ("along", "across", "width"))

    def find(self, op: str) -> list[Node]:
        return [node for node in self.nodes if node.op == op]


def identity(reduction: Node) -> Any:
    """The value that an `along` or `across` node starts from."""
    dtype = reduction.dtype
    if reduction.detail in ("add", "multiply"):
        return dtype.type(reduction.detail == "multiply")
    if dtype.kind == "b":
        return np.bool_(reduction.detail == "minimum")
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(low if reduction.detail == "maximum" else high)
