"""In-place forms. Each gives the Tensor a new value, so whatever an earlier op saved is untouched."""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOATS
from ttml.device.ops.casts import checked_cast
from ttml.ops import draws, indexing
from ttml.ops.operands import Operand

Arguments = ParamSpec("Arguments")


def _become(op: str, tensor: Tensor, result: Tensor) -> Tensor:
    if result.dtype not in FLOATS:
        result = Tensor(checked_cast(result.value, tensor.dtype))
    return tensor.update(result, op)


def form_of(op: Callable[Concatenate[Tensor, Arguments], Tensor]) -> Callable[Concatenate[Tensor, Arguments], Tensor]:
    """The in-place form of `op`."""
    name = f"{op.__name__}_"

    def in_place(tensor: Tensor, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Tensor:
        return _become(name, tensor, op(tensor, *args, **keywords))

    return in_place


def setitem(tensor: Tensor, key: Any, value: Operand) -> None:
    _become("index_put", tensor, indexing.with_item(tensor, key, value))


def copy_(tensor: Tensor, src: Operand) -> Tensor:
    return _become("copy_", tensor, indexing.with_item(tensor, ..., src))


def fill_(tensor: Tensor, value: Operand) -> Tensor:
    return _become("fill_", tensor, indexing.with_item(tensor, ..., value))


def zero_(tensor: Tensor) -> Tensor:
    return _become("zero_", tensor, indexing.with_item(tensor, ..., 0))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return copy_(tensor, draws.rand(tensor.shape, a, b, dtype=tensor.dtype))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return copy_(tensor, draws.randn(tensor.shape, mean, std, dtype=tensor.dtype))
