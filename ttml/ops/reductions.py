"""Reductions. `dim` is one axis, several, or None for all of them."""

import functools
import math
import operator
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.graph import Linear, RawFunction
from ttml.autograd.kernels import Differentiable, launch
from ttml.autograd.recording import record_fused, record_linear, record_unary
from ttml.autograd.tensor import Tensor
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import BOOL, FLOAT32, FLOATS, DataType
from ttml.device.ops import creation, reductions
from ttml.device.ops.elementwise import divide
from ttml.device.ops.reductions import Reduction, float_dtype
from ttml.device.ops.views import transpose, view_reshape
from ttml.device.settings import planner
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Dims, Sizes, normalize_dim
from ttml.ops import concat, elementwise, views
from ttml.ops.operands import Operand, apply_linear, as_tensor, raw

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "cumsum",
    "log_softmax",
    "logsumexp",
    "mean",
    "norm",
    "prod",
    "softmax",
    "std",
    "sum",
    "var",
]


def _over(op: str, input: Operand, dim: Dims) -> tuple[device.Tensor, Reduction]:
    x = raw(op, input)
    everything = isinstance(dim, (tuple, list)) and not dim
    return x, reductions.describe(op, x.spec.shape, None if everything else reductions.hashable(dim))


def _summable(input: Operand, dtype: DataType | None) -> Operand:
    """Any float result is accumulated in float32, so only an integer one needs its terms cast first."""
    return input if dtype is None or dtype in FLOATS else views.to(input, dtype)


@planner
def _plan_total(op: str, spec: Spec, dim: Dims, keepdim: bool, dtype: DataType | None) -> tuple[RawFunction, Any]:
    """What computes a sum or a mean, and what its `Linear` node saves."""
    axes, kept_shape, terms = reductions.describe(op, spec.shape, None if isinstance(dim, tuple) and not dim else dim)
    reduce = reductions.mean if op == "mean" and terms else reductions.sum  # the mean of nothing is NaN, but is fixed

    def backward(grad: device.Tensor) -> device.Tensor:
        grad = view_reshape(grad, kept_shape)
        if op == "sum":
            return grad
        is_own = grad.spec.dtype is spec.dtype
        return divide.binary(grad, float(terms)) if is_own else divide(grad, float(terms), dtype=spec.dtype)

    maps = [(lambda x: reduce(x, axes, keepdim, dtype), backward)]
    return reductions.plan_total(op, spec, axes, keepdim, dtype), maps


def sum(input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DataType | None = None) -> Tensor:
    """The sum, accumulated in float32. Integers and masks give int32."""
    x = raw("sum", input if dtype is None else _summable(input, dtype))
    total, maps = _plan_total("sum", x.spec, tuple(dim) if type(dim) is list else dim, keepdim, dtype)
    return record_unary(Linear, "sum", total(x), input, maps)


def mean(input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DataType | None = None) -> Tensor:
    """The mean. Integers and masks give float32."""
    if dtype is not None and dtype not in FLOATS:
        raise TypeError(f"mean: dtype {dtype!r} is not a float; use ttml.float32 or ttml.bfloat16")
    x = raw("mean", input)
    total, maps = _plan_total("mean", x.spec, tuple(dim) if type(dim) is list else dim, keepdim, dtype)
    return record_unary(Linear, "mean", total(x), input, maps)


def _pairwise_product(x: Tensor, axes: Sizes, shape: Sizes) -> Tensor:
    """Plain multiplications have the right derivatives at zeros, to any order."""
    x = views.to(x, FLOAT32)
    for axis in axes:
        while (size := x.shape[axis]) > 1:
            first, second, *odd = concat.split(x, [size // 2, size // 2, *[1] * (size % 2)], axis)
            x = concat.cat([first * second, *odd], axis)
    return views.view_reshaped(x if x.numel() else sum(x, axes), shape)


def prod(input: Operand, dim: Dims = None, keepdim: bool = False, *, dtype: DataType | None = None) -> Tensor:
    """The product, with the right gradient at zeros."""
    x, (axes, kept_shape, _) = _over("prod", _summable(input, dtype), dim)
    y = reductions.prod(x, axes, keepdim, dtype)
    composition = functools.partial(_pairwise_product, axes=axes, shape=y.spec.shape)
    return record_fused(
        "prod",
        y,
        (input,),
        (x,),
        lambda grad, _: [reductions.prod_backward(view_reshape(grad, kept_shape), x, axes)],
        composition,
    )


def _extreme(op: str, reduce: Any, input: Operand, dim: Dims, keepdim: bool) -> Tensor:
    x, (axes, kept, _) = _over(op, input, dim)
    y = reduce(x, axes, keepdim)

    def shared(values: device.Tensor) -> device.Tensor:
        return reductions.extreme_backward(values, x, view_reshape(y, kept), axes)

    maps = lambda values: reductions.sum(shared(values), axes, keepdim), lambda grad: shared(view_reshape(grad, kept))
    return record_linear(op, y, (input, *maps))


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
    squares, dtype = reductions.squared_deviation(x, centre, dtype=FLOAT32), float_dtype(x)
    y = reductions.reduce(op, "sum", squares, axes, keepdim, FLOAT32 if wide else dtype, divisor)

    def backward(grad: device.Tensor, _: object) -> list[device.Tensor]:
        return [reductions.variance_backward(view_reshape(grad, kept_shape), x, centre, divisor, dtype=dtype)]

    def composition(x: Tensor) -> Tensor:
        x = views.to(x, FLOAT32)
        return sum(elementwise.square(x if correction is None else x - mean(x, axes, True)), axes, keepdim) / divisor

    return record_fused(op, y, (input,), (x,), backward, composition), dtype


def _root_gradient(grad: Block, result: Block) -> Block:
    """Taken as 0 at 0: `std` and `norm` have a subgradient there."""
    return np.where(result == 0, 0, grad / (2 * result))


_ROOT = Differentiable(device.Kernel(lambda x: np.sqrt(x), "sqrt"), x=_root_gradient)


def _root(squared: Tensor, dtype: DataType) -> Tensor:
    return _ROOT((squared,), (squared.value,), dtype=dtype)


def _correction(dim: Dims, unbiased: bool, correction: float | None) -> tuple[Dims, float]:
    """A truth value in the place of `dim` is `unbiased`."""
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    return dim, float(unbiased) if correction is None else correction


def var(
    input: Operand, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The variance, over the count less `correction` (1 unless `unbiased` is False)."""
    dim, correction = _correction(dim, unbiased, correction)
    return _spread("var", input, dim, keepdim, correction)[0]


def std(
    input: Operand, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, *, correction: float | None = None
) -> Tensor:
    """The square root of `var`."""
    dim, correction = _correction(dim, unbiased, correction)
    return _root(*_spread("std", input, dim, keepdim, correction, wide=True))


_POWER = Differentiable(  # its gradient too is taken as 0 at 0
    device.Kernel(lambda x, p: x**p, "power"), x=lambda grad, x, p: np.where(x == 0, 0, grad * p * x ** (p - 1))
)


def _length(input: Operand, dim: Dims, keepdim: bool) -> Tensor:
    def composition(x: Operand) -> Tensor:
        return _root(*_spread("norm", x, dim, keepdim, None, wide=True))

    def backward(grad: device.Tensor, _: object) -> list[device.Tensor]:
        return [reductions.norm_backward(view_reshape(grad, kept_shape), x, view_reshape(y, kept_shape))]

    x, (axes, kept_shape, _) = _over("norm", input, dim)
    y: Any = reductions.norm(x, axes, keepdim)
    return record_fused("norm", y, (input,), (x,), backward, composition) if y else composition(input)


def norm(input: Operand, p: float | str = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The vector norm of order `p`. Order 0 counts the nonzero elements."""
    if p in (2, "fro"):
        return _length(input, dim, keepdim)
    if isinstance(p, str):
        raise ValueError(f"norm: p is {p!r}; give a number, or 'fro'")
    lengths = elementwise.abs(input)
    if p in (0, 1):
        return sum(lengths if p else elementwise.sign(lengths), dim, keepdim)
    if math.isinf(p):
        return (amax if p > 0 else amin)(lengths, dim, keepdim)
    powers = _POWER((lengths, None), (lengths.get_value(), float(p)), dtype=FLOAT32)
    total = sum(powers, dim, keepdim)
    return _POWER((total, None), (total.value, 1 / p), dtype=float_dtype(lengths.value))


def logsumexp(input: Operand, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The logarithm of the sum of exponentials, without overflow."""
    x, (axes, kept_shape, terms) = _over("logsumexp", input, dim)
    peak = reductions.amax(x, axes, keepdim=True) if terms else creation.full(kept_shape, 0, x.dtype)
    total, dtype = reductions.sum(reductions.shifted_exp(x, peak, dtype=FLOAT32), axes, keepdim=True), float_dtype(x)
    y = reductions.shifted_log(total, peak, dtype=dtype)

    def backward(grad: device.Tensor, _: object) -> list[device.Tensor]:
        return [reductions.logsumexp_backward(view_reshape(grad, kept_shape), x, peak, total, dtype=dtype)]

    def composition(x: Tensor) -> Tensor:
        """Less the peak, which as a constant changes no derivative."""
        (powers,) = launch(reductions.shifted_exp, (x, peak), {"dtype": FLOAT32})
        total = sum(powers, axes, keepdim)
        return elementwise.log(total) if terms else total

    y = y if keepdim else view_reshape(y, [size for axis, size in enumerate(kept_shape) if axis not in axes])
    return record_fused("logsumexp", y, (input,), (x,), backward, composition)


def cumsum(input: Operand, dim: int, *, dtype: DataType | None = None) -> Tensor:
    """Running sums along `dim`."""
    input, dim = input if dtype is None else views.to(input, dtype), operator.index(dim)
    return apply_linear(
        "cumsum", input, lambda x: reductions.cumsum(x, dim), lambda g: reductions.cumsum(g, dim, reverse=True)
    )


_SOFTMAX = Differentiable(reductions.softmax, x=reductions.softmax_backward)
_LOG_SOFTMAX = Differentiable(reductions.log_softmax, x=reductions.log_softmax_backward)


def _along_rows(kernel: Differentiable, input: Operand, dim: int, dtype: DataType | None) -> Tensor:
    """Run a row kernel with axis `dim` as its rows."""
    tensor = as_tensor(kernel.name, input) if dtype is None else views.to(input, dtype)
    if (dim := operator.index(dim)) == -1 or normalize_dim(kernel.name, dim, tensor.ndim) >= tensor.ndim - 1:
        return kernel((tensor,), (tensor.get_value(),))
    there, back = functools.partial(reductions.as_rows, dim=dim), functools.partial(transpose, dim0=dim, dim1=-1)
    result = _along_rows(kernel, apply_linear(kernel.name, tensor, there, back), -1, None)
    return apply_linear(kernel.name, result, back, there)


def softmax(input: Operand, dim: int, dtype: DataType | None = None) -> Tensor:
    """Exponentials that sum to one along `dim`."""
    return _along_rows(_SOFTMAX, input, dim, dtype)


def log_softmax(input: Operand, dim: int, dtype: DataType | None = None) -> Tensor:
    """The logarithm of softmax along `dim`, without overflow."""
    return _along_rows(_LOG_SOFTMAX, input, dim, dtype)
