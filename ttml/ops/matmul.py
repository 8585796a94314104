"""The matrix product."""

import math

from ttml import device
from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.matmul import autocast, matmul, summed_outer
from ttml.ops.operands import Operand, raw

__all__ = ["matmul_op"]


def _is_shared(grad: device.Tensor, own: device.Tensor) -> bool:
    """Whether an operand serves several batches, whose gradients must be added before they are rounded."""
    return own.spec.shape[:-2] != grad.spec.shape[:-2]


def matmul_op(a: Operand, b: Operand, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """a @ b on the last two axes, either transposed first, with the batch axes broadcast."""
    x, y = raw("matmul", a), raw("matmul", b)
    a_dtype, b_dtype = x.spec.dtype, y.spec.dtype
    x, y = autocast(x, y)

    def of_a(grad: device.Tensor) -> device.Tensor:
        dtype = FLOAT32 if _is_shared(grad, x) else a_dtype
        if transpose_a:
            return matmul(y, grad, transpose_b, True, dtype=dtype)
        return matmul(grad, y, False, not transpose_b, dtype=dtype)

    def of_b(grad: device.Tensor) -> device.Tensor:
        batched = _is_shared(grad, y)
        if batched and not transpose_a and math.prod(y.shape[:-2]) == 1:  # one product, with no gradient per batch
            return summed_outer(grad, x, b_dtype) if transpose_b else summed_outer(x, grad, b_dtype)
        dtype = FLOAT32 if batched else b_dtype
        if transpose_b:
            return matmul(grad, x, True, transpose_a, dtype=dtype)
        return matmul(x, grad, not transpose_a, False, dtype=dtype)

    return record(matmul(x, y, transpose_a, transpose_b), (a, of_a), (b, of_b))
