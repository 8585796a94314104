"""The linear layer's op."""

from ttml.autograd.recording import record, unchanged
from ttml.autograd.tensor import Tensor
from ttml.device.ops.linear import linear_operands
from ttml.device.ops.matmul import matmul, summed_outer
from ttml.ops.layer_support import optional, regrouped, takes_operands


@takes_operands
def linear(tensor: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`tensor` [..., in] times `weight` [out, in] transposed, plus `bias`. The parameters may have leading ones."""
    if len(tensor.shape) == 1:
        row = linear(regrouped(tensor, (1, *tensor.shape)), weight, bias)
        return regrouped(row, row.shape[1:])
    x, w, b = linear_operands(tensor.get_value(), stored := weight.get_value(), optional(bias))
    dtype = stored.spec.dtype
    return record(
        matmul(x, w, transpose_b=True, bias=b),
        (tensor, lambda grad: matmul(grad, w)),
        (weight, lambda grad: summed_outer(grad, x, dtype)),
        (bias, unchanged),
    )
