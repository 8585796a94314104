"""Gather and scatter: each element has its own index along one axis."""

import operator

from ttml import device
from ttml.autograd.graph import Linear, RawFunction, unchanged
from ttml.autograd.recording import record_linear, record_unary, wrap
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import BOOL, INT32
from ttml.device.ops import scatters
from ttml.device.ops.casts import checked_cast
from ttml.device.ops.creation import full
from ttml.device.tensor.strides import Sizes
from ttml.ops.operands import Operand, as_element, as_tensor, raw, raw_or_number, shape_of
from ttml.ops.views import part_of

__all__ = ["gather", "scatter", "scatter_add", "scatter_reduce"]


def gathering(dim: int, places: device.Tensor, shape: Sizes) -> tuple[RawFunction, RawFunction]:
    """Reading at `places`, which lie in a tensor of `shape`, and its transpose: adding there."""
    dim = operator.index(dim)  # a tensor may change before the backward pass
    return lambda x: scatters.take(x, dim, places), lambda terms: scatters.gather_backward(terms, dim, places, shape)


def gather(input: Operand, dim: int, index: Operand) -> Tensor:
    """The elements that `index` names along `dim`, in its shape."""
    x, places = raw("gather", input), raw("gather", index)
    return record_unary(
        Linear, "gather", scatters.gather(x, dim, places), input, (gathering(dim, places, x.spec.shape),)
    )


def _used(op: str, src: Operand, places: device.Tensor) -> Tensor:
    """The corner of `src` that an index covers."""
    if shape_of(op, src) == (shape := places.spec.shape):
        return as_tensor(op, src)
    return part_of("index", src, lambda whole: scatters.corner(op, whole, shape))


def scatter(input: Operand, dim: int, index: Operand, src: Operand) -> Tensor:
    """Put each element of `src`, or one number, where `index` says along `dim`. Of repeats the last counts."""
    return _scattered(raw("scatter", input), input, dim, index, src, False)


def scattered(input: Tensor, dim: int, index: Operand, src: Operand, overwrite: bool = False) -> Tensor:
    """`scatter` of the values as they are stored. With `overwrite` it writes into their memory."""
    return _scattered(input.value, input, dim, index, src, overwrite)


def _scattered(x: device.Tensor, input: Operand, dim: int, index: Operand, src: Operand, overwrite: bool) -> Tensor:
    dim, places, given = operator.index(dim), raw("scatter", index), raw_or_number("scatter", src)
    if isinstance(given, device.Tensor):
        terms = _used("scatter", src, places)
    else:
        terms = wrap(full((), as_element("scatter", given, x.dtype), x.dtype))

    def cleared(whole: device.Tensor) -> device.Tensor:
        return scatters.scatter(whole, dim, places, full((), 0.0, whole.dtype))

    y = scatters.scatter(x, dim, places, checked_cast(terms.value, x.spec.dtype), overwrite)
    read, add = gathering(dim, places, x.spec.shape)
    return record_linear("scatter", y, (input, cleared, cleared), (terms, add, read))


def scatter_add(input: Operand, dim: int, index: Operand, src: Operand) -> Tensor:
    """Add each element of `src` where `index` says along `dim`."""
    places = raw("scatter_add", index)
    return added("scatter_add", input, dim, places, _used("scatter_add", src, places))


def added(op: str, input: Operand, dim: int, places: device.Tensor, terms: Tensor) -> Tensor:
    x = raw(op, input)
    read, add = gathering(dim, places, x.spec.shape)
    y = scatters.scatter_add(x, dim, places, terms.value, op)
    return record_linear(op, y, (input, unchanged, unchanged), (terms, add, read))


_EXTREMES = {"amax": "maximum", "amin": "minimum"}


def _scatter_extreme(input: Tensor, dim: int, places: device.Tensor, terms: Tensor, reduce: str, own: bool) -> Tensor:
    """Its gradient is that of the mean of the winners, which are found only when it is asked for."""
    x, src, dim = input.value, terms.value, operator.index(dim)
    found, (read, add) = (
        scatters.scatter_extreme(x, dim, places, src, _EXTREMES[reduce], own),
        gathering(dim, places, x.shape),
    )

    def shares() -> tuple[device.Tensor, device.Tensor]:
        return scatters.winners_shares(x, dim, places, src, found, own)

    def of_own(values: device.Tensor) -> device.Tensor:
        return scatters.shared(values, shares()[0], dtype=values.dtype)

    def of_terms(values: device.Tensor) -> device.Tensor:
        return scatters.shared(values, shares()[1], dtype=values.dtype)

    of_src = terms, lambda values: add(of_terms(values)), lambda grad: of_terms(read(grad))
    return record_linear("scatter_reduce", found, (input, of_own, of_own), of_src)


def scatter_reduce(
    input: Operand, dim: int, index: Operand, src: Operand, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_add` with a choice of "sum", "mean", "amax" or "amin". Ties share the gradient."""
    op = "scatter_reduce"
    if reduce not in ("sum", "mean", *_EXTREMES):
        raise ValueError(f"{op}: reduce is {reduce!r}; give 'sum', 'mean', 'amax' or 'amin'")
    x, places = as_tensor(op, input), raw(op, index)
    terms = _used(op, src, places)
    if reduce in _EXTREMES:
        return _scatter_extreme(x, dim, places, terms, reduce, include_self)
    result = added(op, x if include_self else scatter(x, dim, places, 0), dim, places, terms)
    if reduce == "sum":
        return result
    counts = scatter_add(full(x.shape, int(include_self), INT32), dim, places, full(places.shape, 1, BOOL)).clamp(1)
    return result / counts if x.is_floating_point() else result // counts
