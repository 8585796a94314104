"""PyTorch's functions that select and arrange elements, as short compositions of the flat face's ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import ttml
from ttml import Tensor
from ttml.device.tensor.strides import normalize_dim

METHODS = [
    "argwhere",
    "diag",
    "diag_embed",
    "diff",
    "fliplr",
    "flipud",
    "index_put",
    "masked_scatter",
    "masked_select",
    "narrow",
    "ravel",
    "rot90",
    "select",
    "take",
    "take_along_dim",
    "tensor_split",
    "tile",
    "unflatten",
]
__all__ = [
    "atleast_1d",
    "atleast_2d",
    "block_diag",
    "broadcast_tensors",
    "cartesian_prod",
    "column_stack",
    "dstack",
    "hstack",
    "meshgrid",
    "vstack",
]
__all__ += METHODS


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
        later, earlier = _along("diff", input, dim, slice(1, None)), _along("diff", input, dim, slice(-1))
        input = later != earlier if input.dtype is ttml.bool else later - earlier
    return input if n else input.clone()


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
    return ravel(input)[ravel(index)].reshape(index.shape)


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
    return ttml.cat(list(map(atleast_2d, tensors)))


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


def index_put(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    result = input.clone()
    if not accumulate:
        result[tuple(indices)] = values
        return result
    places = ttml.arange(input.numel()).reshape(input.shape)[tuple(indices)]
    return ttml.scatter_add(ravel(result), 0, ravel(places), ravel(values.expand(places.shape))).reshape(input.shape)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    chosen = mask.expand(input.shape)
    return index_put(input, [chosen], ravel(source)[: int(chosen.sum())])


def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    parts = np.array_split(np.arange(input.size(dim)), np.asarray(indices_or_sections).tolist())
    return tuple(narrow(input, dim, int(part[0]) if len(part) else 0, len(part)) for part in parts)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    for _ in range(k % 4):
        input = ttml.flip(input, dims[1]).transpose(*dims)
    return input if k % 4 else input.clone()


def atleast_1d(input: Tensor) -> Tensor:
    return input if input.ndim else ravel(input)


def atleast_2d(input: Tensor) -> Tensor:
    return input if input.ndim > 1 else input.reshape(1, -1)


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    return ttml.cat([each if each.ndim > 2 else atleast_2d(each).unsqueeze(2) for each in tensors], 2)


def block_diag(*tensors: Tensor) -> Tensor:
    blocks = list(map(atleast_2d, tensors))
    edges = np.cumsum([0, *(each.shape[1] for each in blocks)]).tolist()
    return ttml.cat([ttml.pad(each, (edges[n], edges[-1] - edges[n + 1])) for n, each in enumerate(blocks)])


def cartesian_prod(*tensors: Tensor) -> Tensor:
    return ttml.stack([ravel(each) for each in meshgrid(*tensors)], 1) if len(tensors) > 1 else tensors[0]
