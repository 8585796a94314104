"""The quickest NumPy for each op of a kernel. Every function takes the array to fill as its last argument."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttml.device.engines.numpy.workers import register
from ttml.device.kernels.graph import identity
from ttml.device.kernels.tracing import Node
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor.strides import Sizes

SHORT_ROW = 1024  # up to this width, `einsum` and `reduceat` beat `reduce`, and a running sum is accurate enough
SHORT_RUN = 64  # elements side by side: on fewer, a ufunc spends most of its time between the runs
DOT_ROWS = range(32, 8193)  # widths: a call of BLAS for each narrower row is slow, and it would share out a wider one
SUM_ROWS = range(256, DOT_ROWS.stop)  # likewise, for a plain sum as a product with ones
LONG_RUN = 1024  # elements side by side: on this many, a ufunc is at its full speed
BUFFER = 8192  # elements: NumPy copies a broadcast operand to a buffer of this size, unless a row about fills it
WIDE_ROW = 512  # from this width, that copy costs more than it saves
SHARED_MASK = 4  # a mask that serves this many elements with each of its own is worth widening to their size
FEW_EXCEPTIONS = 1 / 16  # of a mask: up to this share, patching them is quicker than a pass over all

Function = Callable[..., Any]


def copy(source: Array, out: Array) -> None:
    out[...] = source


def in_short_runs(array: Array) -> bool:
    return not array.flags.c_contiguous and 1 < array.shape[-1] < SHORT_RUN and array.strides[-1] == array.itemsize


def move(source: Array, out: Array) -> None:
    """A copy to or from a tensor. It takes each short run as one wide element, which is up to five times as fast."""
    alike = (source.dtype, source.shape[-1:], source.strides[-1:]) == (out.dtype, out.shape[-1:], out.strides[-1:])
    if alike and (in_short_runs(source) or in_short_runs(out)):
        run = f"V{out.shape[-1] * out.itemsize}"
        source, out = source.view(run), out.view(run)
    out[...] = source


def where(condition: Array, chosen: Array, otherwise: Array, out: Array) -> None:
    """Selects with bit operations: `np.where` branches, which costs 5 ns an element on a random mask."""
    exceptions = condition.size - np.count_nonzero(condition)
    if not exceptions:
        out[...] = chosen
        return
    bits = np.dtype(f"u{out.itemsize}")
    if not otherwise.ndim and SHARED_MASK * condition.size <= out.size:
        kept = np.negative(condition, dtype=bits)
        result = np.bitwise_and(chosen.view(bits), kept, out.view(bits))
        if otherwise.view(bits):
            result |= ~kept & otherwise.view(bits)
    elif np.may_share_memory(out, condition) or np.may_share_memory(out, otherwise):
        out[...] = np.where(condition, chosen, otherwise)
    elif not otherwise.ndim and not otherwise.view(bits):
        np.multiply(chosen.view(bits), condition, out.view(bits))
    elif exceptions <= FEW_EXCEPTIONS * condition.size:
        out[...] = chosen
        np.copyto(out, otherwise, where=~condition)
    else:
        result = np.bitwise_xor(chosen.view(bits), otherwise.view(bits), out.view(bits))
        result *= condition
        result ^= otherwise.view(bits)


def _where_up_to(columns: Array, last: Array, chosen: Array, otherwise: Array, out: Array) -> None:
    """`where(columns <= last, ...)`. A causal mask leaves most of a long row as it is."""
    first = np.count_nonzero(columns <= last.min())
    if 2 * first < out.shape[-1] or columns.shape[-1] < out.shape[-1]:
        return where(columns <= last, chosen, otherwise, out)
    out[...] = chosen
    np.copyto(out[..., first:], otherwise, where=columns[..., first:] > last)


def _lookup(table: Array, x: Array, out: Array) -> None:
    codes = register(-1, x.shape, np.dtype(np.intp))
    np.right_shift(x.view(np.uint32), 16, out=codes, casting="unsafe")
    table.take(codes, out=out, mode="wrap")  # the checked mode would copy through a buffer


_NOT_UFUNCS: dict[str, Function] = {"cast": copy, "load": move, "where": where, "where_up_to": _where_up_to}
# Against one number, NumPy vectorises `clip` but not these.
_BOUNDS: dict[str, Function] = {
    "maximum": lambda x, low, out: x.clip(low, np.inf, out),
    "minimum": lambda x, high, out: x.clip(-np.inf, high, out),
}


def _abreast(rows: int, width: int, run: int) -> int:
    """How many rows to take as one, for a run of up to `run` elements."""
    return next((count for count in range(min(run // max(width, 1), rows // 8), 3, -1) if not rows % count), 1)


def _with_each_row(ufunc: Function, rows: int, width: int, dtype: np.dtype[Any]) -> Function:
    """`ufunc` of a matrix and one row. A short row is repeated until NumPy no longer buffers it."""
    count = _abreast(rows, width, 2 * BUFFER)
    if width >= WIDE_ROW or 2 * count * width <= BUFFER:
        return ufunc
    repeated = register(-1, (count, width), dtype)

    def apply(x: Array, row: Array, out: Array) -> None:
        if x.flags.c_contiguous and out.flags.c_contiguous:
            repeated[...] = row
            x, row, out = x.reshape(-1, repeated.size), repeated.ravel(), out.reshape(-1, repeated.size)
        ufunc(x, row, out)

    return apply


def elementwise(node: Node, shapes: Sequence[Sizes]) -> Function:
    if node.op == "lookup":
        return functools.partial(_lookup, node.detail)
    if node.op in ("add", "subtract", "multiply") and len(shapes[0]) == 2 and shapes[1] == (1, shapes[0][1]):
        return _with_each_row(getattr(np, node.op), *shapes[0], node.dtype)
    if node.op not in _BOUNDS:
        return _NOT_UFUNCS.get(node.op) or getattr(np, node.op)
    if node.dtype.kind == "f" and shapes[0] and not shapes[1]:
        return _BOUNDS[node.op]
    extreme = getattr(np, node.op)
    return lambda a, b, out: extreme(a, b, out=out)  # these two want the keyword


def overwritable(node: Node) -> Sequence[Node]:
    """The arguments whose memory the function for `node` may write its result to."""
    if node.op in ("where", "where_up_to"):
        return node.args[-2:-1]
    return () if node.op in ("cast", "load", "lookup", "reduce_row", "reduce_column") else node.args


def _column_sums(rows: int, width: int) -> Function:
    """Short rows are first added up several side by side."""
    abreast = _abreast(rows, width, LONG_RUN)

    def add_up(x: Array, out: Array) -> None:
        if abreast > 1 and x.flags.c_contiguous:
            x = np.add.reduce(x.reshape(-1, abreast * width)).reshape(-1, width)
        np.einsum("ij->j", x, out=out[0])

    return add_up


def reducer(node: Node, given: Sequence[Sizes], spanned: Sizes, axes: Sizes) -> Function:
    """Reduces an array, or the product of two, of the `given` shapes and broadcast to `spanned`, along `axes`."""
    if len(given) == 2:
        if given[0][-1:] == given[1][-1:] == spanned[-1:] and spanned[-1] in DOT_ROWS:
            return lambda a, b, out: np.vecdot(a, b, out[..., 0])
        product = register(-1, np.broadcast_shapes(*given), node.dtype)
        add_up = reducer(node, [product.shape], spanned, axes)
        return lambda a, b, out: add_up(np.multiply(a, b, product), out)
    ufunc, sums_floats = getattr(np, node.detail), node.detail == "add" and node.dtype.kind == "f"
    reduce = functools.partial(ufunc.reduce, axis=axes, keepdims=True, initial=identity(node))
    short_rows = node.op == "reduce_row" and 0 < spanned[-1] <= SHORT_ROW
    if given[0] != spanned:
        return lambda x, out: reduce(np.broadcast_to(x, spanned), out=out)
    if node.op == "reduce_row" and sums_floats and spanned[-1] in SUM_ROWS:
        ones = np.ones(spanned[-1], node.dtype)
        return lambda x, out: np.vecdot(x, ones, out[..., 0])
    if short_rows and sums_floats:
        return lambda x, out: np.einsum("...i->...", x, out=out[..., 0])
    if short_rows and node.detail in ("maximum", "minimum"):
        starts = np.arange(0, math.prod(spanned), spanned[-1])
        return lambda x, out: copy(ufunc.reduceat(x.ravel(), starts).reshape(out.shape), out)
    if sums_floats and len(spanned) == 2 and axes == (0,) and 0 < spanned[1] < WIDE_ROW // 2:
        return _column_sums(*spanned)
    return lambda x, out: reduce(x, out=out)
