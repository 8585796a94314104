"""ttnn's ops that make, move and convert tensors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.numerics.dtypes import BFLOAT16, DataType
from ttml.device.ops import concat as joins
from ttml.device.ops import copies, creation, indexing, scatters, transfer, views
from ttml.device.runtime.context import current_device
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ROW_MAJOR, TILE, Layout
from ttml.device.tensor.strides import normalize_dim
from ttml.device.ttnn.calling import check_raw, ttnn_op

from_numpy = ttnn_op(transfer.from_numpy)
from_bytes = ttnn_op(transfer.from_bytes)
typecast = ttnn_op(copies.typecast)
to_layout = ttnn_op(views.to_layout)
reshape = ttnn_op(views.reshape)
transpose = ttnn_op(views.transpose)
concat = ttnn_op(joins.concat)
pad = ttnn_op(joins.pad)
permute = ttnn_op(views.permute)
gather = ttnn_op(scatters.gather)


@ttnn_op
def clone(tensor: Tensor, *, dtype: DataType | None = None) -> Tensor:
    return copies.copy(tensor, name="clone") if dtype in (None, tensor.dtype) else copies.typecast(tensor, dtype)


@ttnn_op
def tilize(tensor: Tensor, *, use_multicore: bool = True) -> Tensor:
    return views.to_layout(tensor, TILE)


tilize_with_zero_padding = tilize


@ttnn_op
def untilize(tensor: Tensor, *, use_multicore: bool = True) -> Tensor:
    return views.to_layout(tensor, ROW_MAJOR)


@ttnn_op
def full(
    shape: Sequence[int],
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: Any = None,
) -> Tensor:
    return creation.full(shape, fill_value, dtype or BFLOAT16, layout or ROW_MAJOR)


@ttnn_op
def zeros(
    shape: Sequence[int], dtype: DataType | None = None, layout: Layout | None = None, device: Any = None
) -> Tensor:
    return full(shape, 0, dtype, layout)


@ttnn_op
def ones(
    shape: Sequence[int], dtype: DataType | None = None, layout: Layout | None = None, device: Any = None
) -> Tensor:
    return full(shape, 1, dtype, layout)


empty = zeros  # so that reading it early shows no other tensor's memory


@ttnn_op
def from_buffer(
    buffer: Sequence[float], shape: Sequence[int], dtype: DataType, device: Any = None, layout: Layout = ROW_MAJOR
) -> Tensor:
    """A tensor from a flat list of its values."""
    values = np.asarray(buffer)
    if values.size != math.prod(shape):
        raise ValueError(f"from_buffer: {values.size} values do not fill shape {tuple(shape)}")
    return transfer.from_numpy(values.reshape(shape), dtype, layout)


@ttnn_op
def full_like(tensor: Tensor, fill_value: float, dtype: DataType | None = None, layout: Layout | None = None) -> Tensor:
    return creation.full(tensor.shape, fill_value, dtype or tensor.dtype, layout or tensor.layout)


@ttnn_op
def zeros_like(tensor: Tensor, dtype: DataType | None = None, layout: Layout | None = None) -> Tensor:
    return full_like(tensor, 0, dtype, layout)


@ttnn_op
def ones_like(tensor: Tensor, dtype: DataType | None = None, layout: Layout | None = None) -> Tensor:
    return full_like(tensor, 1, dtype, layout)


@ttnn_op
def split(tensor: Tensor, split_size: int | Sequence[int], dim: int = 0) -> list[Tensor]:
    """Parts of the given sizes, or as many as there are of one size."""
    whole = tensor.shape[normalize_dim("split", dim, len(tensor.shape))]
    if isinstance(split_size, int):
        ends = [*range(0, whole, split_size), whole]
    elif (ends := [0, *itertools.accumulate(split_size)])[-1] != whole:
        raise ValueError(f"split: sizes {list(split_size)} must add up to {whole}, the size of dim {dim}")
    return [views.card_copy(views.slice_dim(tensor, dim, *span), "split") for span in itertools.pairwise(ends)]


@ttnn_op
def scatter(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    values = scatters.corner("scatter", src, index.shape) if src.shape else src
    return scatters.scatter(input, dim, index, copies.typecast(values, input.dtype))


@ttnn_op
def roll(tensor: Tensor, shifts: int | Sequence[int], dim: int | Sequence[int]) -> Tensor:
    axes = [normalize_dim("roll", each, len(tensor.shape)) for each in np.ravel(dim).tolist()]
    return joins.roll(tensor, list(zip(axes, np.ravel(shifts).tolist(), strict=True)))


@ttnn_op
def squeeze(tensor: Tensor, dim: int) -> Tensor:
    axis = normalize_dim("squeeze", dim, len(tensor.shape))
    return views.reshape(tensor, [size for each, size in enumerate(tensor.shape) if (each, size) != (axis, 1)])


@ttnn_op
def unsqueeze(tensor: Tensor, dim: int) -> Tensor:
    axis = normalize_dim("unsqueeze", dim, len(tensor.shape) + 1)
    return views.reshape(tensor, (*tensor.shape[:axis], 1, *tensor.shape[axis:]))


@ttnn_op
def unsqueeze_to_4D(tensor: Tensor) -> Tensor:
    return views.unsqueeze_to_rank(tensor, 4)


@ttnn_op
def arange(*span: float, dtype: DataType = BFLOAT16, device: Any = None, layout: Layout = ROW_MAJOR) -> Tensor:
    """Up to an end, or from a start to an end, or by a step as well."""
    return transfer.from_numpy(np.arange(*span), dtype, layout)


@ttnn_op
def embedding(input_tensor: Tensor, weight: Tensor, *, layout: Layout | None = None) -> Tensor:
    """The rows of `weight` that the ids name."""
    return views.to_layout(indexing.embedding(input_tensor, weight), layout or weight.layout)


def _repeated(tensor: Tensor, counts: Sequence[int], interleave: bool) -> Tensor:
    """Broadcast along a new axis before or after each one that repeats, and merge the two."""
    for axis, count in enumerate(counts):
        if count != 1:
            before, size, after = math.prod(tensor.shape[:axis]), tensor.shape[axis], tensor.shape[axis + 1 :]
            one, many = ((size, 1), (size, count)) if interleave else ((1, size), (count, size))
            spread = views.broadcast_to(views.view_reshape(tensor, (before, *one, *after)), (before, *many, *after))
            tensor = views.view_reshape(
                copies.copy(spread, name="repeat"), (*tensor.shape[:axis], size * count, *after)
            )
    return tensor


@ttnn_op
def repeat(tensor: Tensor, repeat_dims: Sequence[int]) -> Tensor:
    """As PyTorch's `Tensor.repeat`."""
    return _repeated(views.unsqueeze_to_rank(tensor, len(repeat_dims)), repeat_dims, interleave=False)


@ttnn_op
def repeat_interleave(tensor: Tensor, repeats: int, dim: int) -> Tensor:
    return _repeated(tensor, [*[1] * normalize_dim("repeat_interleave", dim, len(tensor.shape)), repeats], True)


@ttnn_op
def slice(tensor: Tensor, starts: Sequence[int], ends: Sequence[int], steps: Sequence[int] | None = None) -> Tensor:
    """`start:end:step` along every axis."""
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(steps) == len(tensor.shape):
        raise ValueError(f"slice: {starts} to {ends} by {steps} needs one entry for each axis of {tensor.shape}")
    for axis, span in enumerate(zip(starts, ends, steps, strict=True)):
        tensor = views.slice_dim(tensor, axis, *span)
    return views.card_copy(tensor, "slice")


def deallocate(tensor: Tensor, force: bool = True) -> None:
    """Give the tensor's room on the card back now. The host keeps the values for any view that shares them."""
    check_raw("deallocate", [tensor])
    current_device.ledger.deallocate(tensor.buffer)
