"""PyTorch's tensor functions that are short compositions of the flat face's ops. Most are methods too."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import ttml
from ttml import Tensor
from ttml.device.tensor.strides import normalize_dim
from ttml.torch.amp import autocasting

METHODS = [
    "addmm",
    "allclose",
    "argwhere",
    "baddbmm",
    "bincount",
    "clamp_max",
    "clamp_min",
    "count_nonzero",
    "diag",
    "diag_embed",
    "diff",
    "dist",
    "div",
    "dot",
    "equal",
    "fliplr",
    "flipud",
    "fmod",
    "frac",
    "isclose",
    "masked_select",
    "mv",
    "narrow",
    "ravel",
    "select",
    "take",
    "take_along_dim",
    "tile",
    "trace",
    "trunc",
    "unflatten",
    "unique",
]
__all__ = [
    "broadcast_tensors",
    "cdist",
    "column_stack",
    "hstack",
    "is_floating_point",
    "is_tensor",
    "meshgrid",
    "numel",
    "std_mean",
    "t",
    "var_mean",
    "vstack",
    "where",
]
__all__ += METHODS

SYNONYMS = {
    "absolute": "abs",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
    "divide": "div",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "moveaxis": "movedim",
    "multiply": "mul",
    "negative": "neg",
    "not_equal": "ne",
    "subtract": "sub",
    "swapaxes": "transpose",
    "swapdims": "transpose",
    "true_divide": "div",
}

# Questions

numel, is_floating_point, t = Tensor.numel, Tensor.is_floating_point, Tensor.t


def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(ttml.all(input == other))


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    close: Tensor = (input == other) | (ttml.isfinite(other) & (abs(input - other) <= atol + rtol * abs(other)))
    return close | (ttml.isnan(input) & ttml.isnan(other)) if equal_nan else close


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(ttml.all(isclose(input, other, rtol, atol, equal_nan)))


# Elementwise


def clamp_min(input: Tensor, min: Any) -> Tensor:
    return ttml.clamp(input, min, None)


def clamp_max(input: Tensor, max: Any) -> Tensor:
    return ttml.clamp(input, None, max)


def trunc(input: Tensor) -> Tensor:
    return ttml.where(input < 0, ttml.ceil(input), ttml.floor(input))


def frac(input: Tensor) -> Tensor:
    return input - trunc(input)


def fmod(input: Tensor, other: Any) -> Tensor:
    size = ttml.remainder(abs(input), abs(other))
    return ttml.where(input < 0, -size, size)


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return ttml.div(input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"div: rounding_mode is {rounding_mode!r}; give None, 'floor' or 'trunc'")
    if rounding_mode == "floor":
        return ttml.floor_divide(input, other)
    size = ttml.floor_divide(abs(input), abs(other))
    return ttml.where((input < 0) != (other < 0), -size, size)


def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    if input is None and other is None:
        return ttml.nonzero(condition, as_tuple=True)
    return ttml.where(condition, input, other)


# Selecting and arranging


def _along(op: str, input: Tensor, dim: int, key: int | slice) -> Tensor:
    return input[(*[slice(None)] * normalize_dim(op, dim, input.ndim), key)]


def select(input: Tensor, dim: int, index: int) -> Tensor:
    return _along("select", input, dim, index)


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    size = input.size(dim)
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise IndexError(f"narrow: {length} elements from {start} do not lie within the {size} of dim {dim}")
    return _along("narrow", input, dim, slice(first, first + length))


def diff(input: Tensor, n: int = 1, dim: int = -1) -> Tensor:
    for _ in range(n):
        input = _along("diff", input, dim, slice(1, None)) - _along("diff", input, dim, slice(-1))
    return input


def ravel(input: Tensor) -> Tensor:
    return ttml.reshape(input, -1)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    axis = normalize_dim("unflatten", dim, input.ndim)
    return ttml.reshape(input, *input.shape[:axis], *sizes, *input.shape[axis + 1 :])


def tile(input: Tensor, *dims: Any) -> Tensor:
    repeats = np.ravel(dims).tolist()
    return ttml.repeat(input, *[1] * (input.ndim - len(repeats)), *repeats)


def flipud(input: Tensor) -> Tensor:
    return ttml.flip(input, 0)


def fliplr(input: Tensor) -> Tensor:
    return ttml.flip(input, 1)


def take(input: Tensor, index: Tensor) -> Tensor:
    return ravel(input)[index]


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return take(input, ravel(indices))
    axis = normalize_dim("take_along_dim", dim, input.ndim)
    shape = [max(sizes) for sizes in zip(input.shape, indices.shape, strict=True)]
    source, places = (each.expand(*shape[:axis], -1, *shape[axis + 1 :]) for each in (input, indices))
    return ttml.gather(source, axis, places)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    values, chosen = broadcast_tensors(input, mask)
    return values[chosen]


def argwhere(input: Tensor) -> Any:
    return ttml.nonzero(input)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = np.broadcast_shapes(*(each.shape for each in tensors))
    return tuple(ttml.broadcast_to(each, shape) for each in tensors)


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    if indexing not in (None, "ij", "xy"):
        raise ValueError(f"meshgrid: indexing is {indexing!r}; give 'ij' or 'xy'")
    vectors = tensors[0] if isinstance(tensors[0], list | tuple) else tensors
    grids = broadcast_tensors(*(each.reshape(-1, *[1] * (len(vectors) - 1 - n)) for n, each in enumerate(vectors)))
    return tuple(each.transpose(0, 1) for each in grids) if indexing == "xy" and len(grids) > 1 else grids


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    return ttml.cat(tensors, 1) if tensors[0].ndim > 1 else ttml.cat([ravel(each) for each in tensors])


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return ttml.cat([each if each.ndim > 1 else each.reshape(1, -1) for each in tensors])


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return ttml.cat([each if each.ndim > 1 else each.reshape(-1, 1) for each in tensors], 1)


def diag_embed(input: Tensor, offset: int = 0) -> Tensor:
    side = input.shape[-1] + abs(offset)
    matrices = input.new_zeros(*input.shape[:-1], side, side)
    ttml.diagonal(matrices, offset, -2, -1).copy_(input)
    return matrices


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    if input.ndim not in (1, 2):
        raise ValueError(f"diag: shape {input.shape} must be a vector's or a matrix's")
    return diag_embed(input, diagonal) if input.ndim == 1 else ttml.diagonal(input, diagonal).clone()


# Products and reductions


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    if not input.ndim == tensor.ndim == 1:
        raise ValueError(f"dot: shapes {input.shape} and {tensor.shape} must both be vectors")
    return ttml.matmul(input, tensor)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    return ttml.mm(input, vec.unsqueeze(1)).squeeze(1)


def _added(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    return ttml.add(input if beta == 1 else input * beta, product, alpha=alpha) if beta else product * alpha


@autocasting
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, ttml.mm(mat1, mat2), beta, alpha)


@autocasting
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, ttml.bmm(batch1, batch2), beta, alpha)


def trace(input: Tensor) -> Tensor:
    return ttml.sum(ttml.diagonal(input))


def count_nonzero(input: Tensor, dim: Any = None) -> Tensor:
    return ttml.sum(input != 0, dim)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return ttml.norm(input - other, p)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    return ttml.norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


def var_mean(input: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **keywords: Any) -> Any:
    return ttml.var(input, dim, unbiased, keepdim, **keywords), ttml.mean(input, dim, keepdim)


def std_mean(input: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **keywords: Any) -> Any:
    return ttml.std(input, dim, unbiased, keepdim, **keywords), ttml.mean(input, dim, keepdim)


# The shapes of these results depend on the values, so the host reads them.


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    return ttml.tensor(np.bincount(input.numpy(), None if weights is None else weights.numpy(), minlength))


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    values, inverse, counts = np.unique(input.numpy(), False, True, True, dim, equal_nan=False)
    extras = [ttml.tensor(each) for each, asked in ((inverse, return_inverse), (counts, return_counts)) if asked]
    return (ttml.tensor(values, input.dtype), *extras) if extras else ttml.tensor(values, input.dtype)
