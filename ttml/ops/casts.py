"""The same values in another dtype, or with another place in the graph."""

from ttml import device
from ttml.autograd.recording import record, unchanged
from ttml.autograd.sharing import detached
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import DataType
from ttml.device.ops.casts import checked_cast
from ttml.device.ops.copies import standalone
from ttml.device.tensor.spec import storage_for
from ttml.ops.operands import Operand, raw

__all__ = ["clone", "detach", "to"]


def stored(op: str, input: Operand) -> device.Tensor:
    """The raw tensor in its own dtype, under any numerics."""
    return input.value if isinstance(input, Tensor) else raw(op, input)


def to(input: Operand, dtype: DataType | Tensor) -> Tensor:
    """Cast to a dtype, or to another tensor's. `ttml.bool` asks whether each element is nonzero."""
    x = stored("to", input)
    dtype = dtype.dtype if isinstance(dtype, Tensor) else dtype
    if dtype is x.spec.dtype and isinstance(input, Tensor):
        return input
    storage_for(dtype)  # refuses what is not a dtype
    return record(checked_cast(x, dtype), (input, unchanged))


def detach(input: Operand) -> Tensor:
    """The same values, outside the graph."""
    return detached(input) if isinstance(input, Tensor) else Tensor(raw("detach", input))


def clone(input: Operand) -> Tensor:
    """A tensor that changes independently, and passes its gradient back."""
    return record(standalone(stored("clone", input)), (input, unchanged))
