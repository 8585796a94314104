"""Reshaping."""

from collections.abc import Sequence

from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.ops import views
from ttml.ops.operands import Operand, raw

__all__ = ["reshape"]


def reshape(tensor: Operand, shape: Sequence[int]) -> Tensor:
    """The same elements in row-major order. One size may be -1."""
    x = raw("reshape", tensor)
    before = x.spec.shape
    return record(views.reshape(x, shape), (tensor, lambda grad: views.reshape(grad, before)))
