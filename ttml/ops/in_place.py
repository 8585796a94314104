"""In-place forms. Each gives the Tensor a new value, so whatever an earlier op saved is untouched.

Outside the graph, a bfloat16 tensor is updated from the float32 values behind it, so that small updates add up.
"""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

from ttml.autograd import sharing
from ttml.autograd.recording import needs_grad
from ttml.autograd.tensor import Tensor
from ttml.device.card import ledger
from ttml.device.numerics.dtypes import BFLOAT16, FLOATS
from ttml.device.ops import unrounded
from ttml.device.ops.casts import checked_cast
from ttml.ops import draws, indexing
from ttml.ops.operands import Operand

Arguments = ParamSpec("Arguments")


def _become(op: str, tensor: Tensor, result: Tensor) -> Tensor:
    if result.dtype not in FLOATS:
        result = Tensor(checked_cast(result.value, tensor.dtype))
    return tensor.update(result, op)


def _is_unrounded(tensor: Tensor, operands: Sequence[Any]) -> bool:
    base = sharing.base_of(tensor)
    return unrounded.applies_to(tensor.value) and not any(map(needs_grad, (tensor, base, *operands)))


def _kept(operand: Any) -> bool:
    return isinstance(operand, Tensor) and sharing.has_unrounded(operand)


def _wide(operand: Any) -> Any:
    return Tensor(sharing.widened(operand)) if _kept(operand) else operand


def _update_unrounded(name: str, op: Callable[..., Tensor], tensor: Tensor, *args: Any, **keywords: Any) -> Tensor:
    with ledger.on_host():
        result = op(Tensor(sharing.widened(tensor)), *map(_wide, args), **keywords)
    tensor.check_fits(result, name)
    sharing.write_unrounded(name, tensor, result.value)
    return tensor


def form_of(op: Callable[Concatenate[Tensor, Arguments], Tensor]) -> Callable[Concatenate[Tensor, Arguments], Tensor]:
    """The in-place form of `op`."""
    name = f"{op.__name__}_"

    def in_place(tensor: Tensor, /, *args: Arguments.args, **keywords: Arguments.kwargs) -> Tensor:
        if tensor.value.spec.dtype is BFLOAT16 and _is_unrounded(tensor, (*args, *keywords.values())):
            return _update_unrounded(name, op, tensor, *args, **keywords)
        return _become(name, tensor, op(tensor, *args, **keywords))

    return in_place


def _put(name: str, tensor: Tensor, key: Any, value: Operand) -> Tensor:
    """The elements that stay keep their lower bits, and those of `value` come with it, as after `x[0] += y`."""
    if tensor.value.spec.dtype is BFLOAT16 and (_kept(tensor) or _kept(value)) and _is_unrounded(tensor, [value]):
        return _update_unrounded(name, indexing.with_item, tensor, key, value)
    return _become(name, tensor, indexing.with_item(tensor, key, value))


def setitem(tensor: Tensor, key: Any, value: Operand) -> None:
    _put("index_put", tensor, key, value)


def copy_(tensor: Tensor, src: Operand) -> Tensor:
    return _put("copy_", tensor, ..., src)


def fill_(tensor: Tensor, value: Operand) -> Tensor:
    return _put("fill_", tensor, ..., value)


def zero_(tensor: Tensor) -> Tensor:
    return _put("zero_", tensor, ..., 0)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    return copy_(tensor, draws.like("rand", tensor.value, None, a, b))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    return copy_(tensor, draws.like("randn", tensor.value, None, mean, std))
