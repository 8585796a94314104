"""New tensors."""

from collections.abc import Sequence

from ttml.device.dtypes import BFLOAT16, DataType
from ttml.device.kernel import Kernel
from ttml.device.launch import allocate
from ttml.device.layout import TILE, Layout
from ttml.device.spec import make_spec
from ttml.device.tensor import Tensor
from ttml.device.tracing import Block


@Kernel
def _fill(value: Block) -> Block:
    return value


def empty(shape: Sequence[int], dtype: DataType = BFLOAT16, layout: Layout = TILE) -> Tensor:
    """A tensor to be filled through `out=` before anything reads it."""
    return allocate(make_spec(tuple(shape), dtype, layout))


def full(shape: Sequence[int], value: float, dtype: DataType = BFLOAT16, layout: Layout = TILE) -> Tensor:
    return _fill(value, out=empty(shape, dtype, layout))


def full_like(tensor: Tensor, value: float) -> Tensor:
    return full(tensor.shape, value, tensor.dtype, tensor.layout)


def zeros_like(tensor: Tensor) -> Tensor:
    return full_like(tensor, 0)


def ones_like(tensor: Tensor) -> Tensor:
    return full_like(tensor, 1)
