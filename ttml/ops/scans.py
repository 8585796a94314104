"""Running products and extremes. `cumsum` is among the reductions."""

import functools
from collections.abc import Callable

from ttml import device
from ttml.autograd.recording import record_fused, record_linear, wrap
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32, INT32, DataType
from ttml.device.ops import reductions
from ttml.device.ops.reductions import float_dtype
from ttml.device.tensor.strides import normalize_dim
from ttml.ops import concat, elementwise, special, views
from ttml.ops.operands import Operand, as_tensor, raw
from ttml.ops.ordering import Found
from ttml.ops.scatters import gathering

__all__ = ["cummax", "cummin", "cumprod", "logcumsumexp"]

FEW_LOGARITHMS = 16_384  # up to this many, one pass on the host is quicker than the launches of a scan by pairs


def _scanned(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """The running results of an associative op. Pairs are combined and scanned, so the work is linear."""
    count = x.shape[axis] if x.ndim else 1
    if count < 2:
        return views.clone(x)

    def every_other(tensor: Tensor, start: int, stop: int | None) -> Tensor:
        return tensor[(*[slice(None)] * axis, slice(start, stop, 2))]

    evens, odds = every_other(x, 0, None), every_other(x, 1, None)
    odds = _scanned(combine, combine(every_other(x, 0, count - 1), odds), axis)
    first, later = concat.split(evens, [1, (count - 1) // 2], axis)
    evens = concat.cat([first, combine(odds[(*[slice(None)] * axis, slice((count - 1) // 2))], later)], axis)
    evens, *last = concat.split(evens, [count // 2, *[1] * (count % 2)], axis)
    woven = views.flatten(concat.stack([evens, odds], axis + 1), axis, axis + 1)
    return concat.cat([woven, *last], axis) if last else woven


def cumprod(input: Operand, dim: int, *, dtype: DataType | None = None) -> Tensor:
    """Running products along `dim`, with the right gradient at zeros."""
    x = as_tensor("cumprod", input) if dtype is None else views.to(input, dtype)
    axis = normalize_dim("cumprod", dim, x.ndim)
    by_pairs = functools.partial(_scanned, elementwise.mul, axis=axis)
    if not (x.is_floating_point() and x.ndim):
        return by_pairs(x if x.is_floating_point() else views.to(x, INT32))
    wide = views.to(x, FLOAT32)
    values, y = wide.value, reductions.scan("cumprod", "multiply", wide.value, axis)

    def backward(grad: device.Tensor, _: object) -> list[device.Tensor]:
        return [reductions.cumprod_backward(grad, values, y, axis)]

    return views.to(record_fused("cumprod", y, (wide,), (values,), backward, by_pairs), x.dtype)


def logcumsumexp(input: Operand, dim: int) -> Tensor:
    """The running `logsumexp` along `dim`."""
    x = as_tensor("logcumsumexp", input)
    wide, axis = views.to(x, FLOAT32), normalize_dim("logcumsumexp", dim, x.ndim)
    by_pairs = functools.partial(_scanned, special.logaddexp, axis=axis)
    if not 1 < x.numel() <= FEW_LOGARITHMS:
        return views.to(by_pairs(wide), float_dtype(x.value))
    values, y = wide.value, reductions.logcumsumexp(wide.value, axis)

    def backward(grad: device.Tensor, _: object) -> list[device.Tensor]:
        return [reductions.logcumsumexp_backward(grad, values, y, axis)]

    return views.to(record_fused("logcumsumexp", y, (wide,), (values,), backward, by_pairs), float_dtype(x.value))


def _running_extreme(op: str, extreme: str, input: Operand, dim: int) -> Found:
    x = raw(op, input)
    axis = normalize_dim(op, dim, len(x.spec.shape))
    values, places = reductions.running_extremes(op, extreme, x, axis)
    return Found(record_linear(op, values, (input, *gathering(axis, places, x.spec.shape))), wrap(places))


def cummax(input: Operand, dim: int) -> Found:
    """The greatest value so far along `dim`, and its latest index."""
    return _running_extreme("cummax", "maximum", input, dim)


def cummin(input: Operand, dim: int) -> Found:
    """The least value so far along `dim`, and its latest index."""
    return _running_extreme("cummin", "minimum", input, dim)
