"""The linear layer's op."""

from ttml.autograd.recording import record, unchanged
from ttml.autograd.tensor import Tensor
from ttml.device.ops.matmul import autocast, matmul, summed_outer


def linear(tensor: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`tensor` times `weight` [out, in] transposed, plus `bias`."""
    x, w = autocast(tensor.value, weight.value)
    dtype = weight.dtype
    return record(
        matmul(x, w, transpose_b=True, bias=None if bias is None else bias.value),
        (tensor, lambda grad: matmul(grad, w)),
        (weight, lambda grad: summed_outer(grad, x, dtype)),
        (bias, unchanged),
    )
