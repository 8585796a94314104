"""Which values a tensor holds, and how often. None of these has a gradient."""

import operator
from typing import Any

from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import INT32
from ttml.device.ops import counting
from ttml.device.ops.copies import typecast
from ttml.device.ops.creation import full
from ttml.device.ops.reductions import float_dtype
from ttml.device.ops.views import broadcast_to
from ttml.device.tensor.strides import normalize_dim
from ttml.ops.operands import Operand, raw

__all__ = ["bincount", "isin", "unique"]


def bincount(input: Operand, weights: "Operand | None" = None, minlength: int = 0) -> Tensor:
    """How often each integer from 0 up occurs in a vector, or the sum of its `weights`."""
    values, minlength = raw("bincount", input), operator.index(minlength)
    if weights is None:
        return Tensor(counting.bincount(values, broadcast_to(full((), 1, INT32), values.shape), minlength))
    terms = raw("bincount", weights)
    return Tensor(counting.bincount(values, typecast(terms, float_dtype(terms)), minlength))


def unique(
    input: Operand,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct values, or slices along `dim`, always sorted; if asked, each one's index there, and their counts."""
    x = raw("unique", input)
    axis = None if dim is None else normalize_dim("unique", dim, len(x.shape))
    values, *extras = map(Tensor, counting.unique(x, return_inverse, return_counts, axis))
    return (values, *extras) if extras else values


def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element is among `test_elements`."""
    return Tensor(counting.isin(raw("isin", elements), raw("isin", test_elements), invert))
