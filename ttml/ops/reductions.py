"""Reductions. `dim` is one axis, several, or None for all of them."""

import math
from typing import Any

from ttml import device
from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import BOOL, FLOAT32, FLOATS, DataType
from ttml.device.ops import binary, creation, reductions, statistics, unary
from ttml.device.ops.reductions import Reduction, float_dtype
from ttml.device.ops.views import regroup
from ttml.device.tensor.strides import Dims
from ttml.ops import casts
from ttml.ops.operands import Operand, keeping_input, raw

__all__ = ["all", "amax", "amin", "any", "logsumexp", "mean", "norm", "prod", "std", "sum", "var"]


def _over(op: str, input: Operand, dim: Dims) -> tuple[device.Tensor, Reduction]:
    x = raw(op, input)
    everything = isinstance(dim, (tuple, list)) and not dim
    return x, reductions.describe(op, x.spec.shape, None if everything else reductions.hashable(dim))


def _summable(input: Operand, dtype: DataType | None) -> Operand:
    """Any float result is accumulated in float32, so only an integer one needs its terms cast first."""
    return input if dtype is None or dtype in FLOATS else casts.to(input, dtype)


def sum(input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DataType | None = None) -> Tensor:
    """The sum, accumulated in float32. Integers and masks give int32."""
    x, (axes, kept_shape, _) = _over("sum", _summable(input, dtype), dim)
    return record(reductions.sum(x, axes, keepdim, dtype), (input, lambda grad: regroup(grad, kept_shape)))


def mean(input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DataType | None = None) -> Tensor:
    """The mean. Integers and masks give float32."""
    if dtype is not None and dtype not in FLOATS:
        raise TypeError(f"mean: dtype {dtype!r} is not a float; use ttml.float32 or ttml.bfloat16")
    x, (axes, kept_shape, terms) = _over("mean", input, dim)
    y, own = reductions.mean(x, axes, keepdim, dtype), x.spec.dtype
    return record(y, (input, lambda grad: binary.divide(regroup(grad, kept_shape), float(terms), dtype=own)))


def prod(input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DataType | None = None) -> Tensor:
    """The product, with the right gradient at zeros."""
    x, (axes, kept_shape, _) = _over("prod", _summable(input, dtype), dim)
    y = reductions.prod(x, axes, keepdim, dtype)
    return record(y, (input, lambda grad: statistics.prod_backward(regroup(grad, kept_shape), x, axes)))


def _extreme(op: str, reduce: Any, input: Operand, dim: Dims, keepdim: bool) -> Tensor:
    x, (axes, kept, _) = _over(op, input, dim)
    y = reduce(x, axes, keepdim)
    return record(y, (input, lambda grad: statistics.extreme_backward(regroup(grad, kept), x, regroup(y, kept), axes)))


def amax(input: Operand, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The greatest value. Ties share the gradient evenly."""
    return _extreme("amax", reductions.amax, input, dim, keepdim)


def amin(input: Operand, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The least value. Ties share the gradient evenly."""
    return _extreme("amin", reductions.amin, input, dim, keepdim)


def any(input: Operand, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element is nonzero."""
    return Tensor(reductions.reduce("any", "any", raw("any", input), dim, keepdim, BOOL))


def all(input: Operand, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return Tensor(reductions.reduce("all", "all", raw("all", input), dim, keepdim, BOOL))


def _spread(
    op: str, input: Operand, dim: Dims, keepdim: bool, correction: float | None, wide: bool = False
) -> tuple[Tensor, DataType]:
    """The squared deviations from the mean over their count less `correction`, or with None the sum of squares."""
    x, (axes, kept_shape, terms) = _over(op, input, dim)
    centre = 0.0 if correction is None else reductions.mean(x, axes, keepdim=True, dtype=FLOAT32)
    divisor = 1.0 if correction is None else float(max(terms - correction, 0))
    squares, dtype = statistics.squared_deviation(x, centre, dtype=FLOAT32), float_dtype(x)
    y = reductions.reduce(op, "sum", squares, axes, keepdim, FLOAT32 if wide else dtype, divisor)

    def backward(grad: device.Tensor) -> device.Tensor:
        return statistics.variance_backward(regroup(grad, kept_shape), x, centre, divisor, dtype=dtype)

    return record(y, (input, backward)), dtype


def _root(squared: Tensor, dtype: DataType) -> Tensor:
    y = unary.sqrt(squared.value, dtype=dtype)
    return record(y, (squared, lambda grad: statistics.root_backward(grad, y, dtype=FLOAT32)))


def _correction(op: str, dim: Dims, unbiased: bool, correction: float | None) -> float:
    if isinstance(dim, bool):
        raise TypeError(f"{op}: dim is {dim}; write unbiased={dim}")
    return float(unbiased) if correction is None else correction


def var(
    input: Operand, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The variance, over the count less `correction` (1 unless `unbiased` is False)."""
    return _spread("var", input, dim, keepdim, _correction("var", dim, unbiased, correction))[0]


def std(
    input: Operand, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The square root of `var`."""
    return _root(*_spread("std", input, dim, keepdim, _correction("std", dim, unbiased, correction), wide=True))


def norm(input: Operand, p: float | str = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The vector norm for p of 1, 2 or infinity."""
    if p in (2, "fro"):
        return _root(*_spread("norm", input, dim, keepdim, None, wide=True))
    if p not in (1, math.inf):
        raise ValueError(f"norm: p is {p!r}; use 1, 2 or inf, or write (x.abs() ** p).sum() ** (1 / p)")
    lengths = keeping_input("norm", input, unary.absolute, unary.absolute_backward)
    return sum(lengths, dim, keepdim) if p == 1 else amax(lengths, dim, keepdim)


def logsumexp(input: Operand, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The logarithm of the sum of exponentials, without overflow."""
    x, (axes, kept_shape, terms) = _over("logsumexp", input, dim)
    peak = reductions.amax(x, axes, keepdim=True) if terms else creation.full(kept_shape, 0, x.dtype)
    total, dtype = reductions.sum(statistics.shifted_exp(x, peak, dtype=FLOAT32), axes, keepdim=True), float_dtype(x)
    y = statistics.shifted_log(total, peak, dtype=dtype)
    return record(
        y if keepdim else regroup(y, [size for axis, size in enumerate(kept_shape) if axis not in axes]),
        (input, lambda grad: statistics.logsumexp_backward(regroup(grad, kept_shape), x, peak, total, dtype=dtype)),
    )
