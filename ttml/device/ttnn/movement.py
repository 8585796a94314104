"""ttnn's ops that make, move and convert tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.card import ledger
from ttml.device.numerics.dtypes import DataType
from ttml.device.ops import copies, creation, joins, transfer, views
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ROW_MAJOR, Layout
from ttml.device.ttnn.calling import check_raw, ttnn_op

from_numpy = ttnn_op(transfer.from_numpy)
from_bytes = ttnn_op(transfer.from_bytes)
typecast = ttnn_op(copies.typecast)
to_layout = ttnn_op(views.to_layout)
reshape = ttnn_op(views.reshape)
transpose = ttnn_op(views.transpose)
concat = ttnn_op(joins.concat)
pad = ttnn_op(joins.pad)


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
def slice(tensor: Tensor, starts: Sequence[int], ends: Sequence[int], steps: Sequence[int] | None = None) -> Tensor:
    """`start:end:step` along every axis."""
    steps = [1] * len(starts) if steps is None else steps
    if not len(starts) == len(ends) == len(steps) == len(tensor.shape):
        raise ValueError(f"slice: {starts} to {ends} by {steps} needs one entry for each axis of {tensor.shape}")
    for axis, span in enumerate(zip(starts, ends, steps, strict=True)):
        tensor = views.slice_dim(tensor, axis, *span)
    return views.moved(tensor, "slice")


def deallocate(tensor: Tensor, force: bool = True) -> None:
    """Give the tensor's room on the card back now. The host keeps the values for any view that shares them."""
    check_raw("deallocate", [tensor])
    if tensor.buffer.key in ledger.live:
        ledger.strike(tensor.buffer.key)
