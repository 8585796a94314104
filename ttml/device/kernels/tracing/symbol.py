"""The stand-in for an array that a kernel is called on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ttml.device.kernels.tracing.graph import Node
from ttml.device.kernels.tracing.vocabulary import COMPOSED, METHODS, PRIMITIVES
from ttml.device.numerics.dtypes import Block as Block

if TYPE_CHECKING:
    from ttml.device.kernels.tracing.tracer import Tracer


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
        return self._of(self.tracer.reduce("across" if axis == 0 else "along", ufunc, self.node))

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
