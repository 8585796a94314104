"""Softmax and its logarithm. The kernels work along the last axis, and `along` points them at any other."""

import numpy as np

from ttml.device.kernels.special import as_float
from ttml.device.kernels.tracing import Block
from ttml.device.ops.views import transpose
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor
from ttml.device.tensor.strides import normalize_dim


def along(kernel: Kernel, dim: int, *operands: Tensor) -> Tensor:
    """Run a row kernel with axis `dim` as its rows."""
    rank = len(operands[0].spec.shape)
    if dim == -1 or normalize_dim(kernel.definition.name, dim, rank) >= rank - 1:
        return kernel(*operands)
    return transpose(kernel(*[transpose(each, dim, -1) for each in operands]), dim, -1)


def _shifted(x: Block) -> Block:
    x = as_float(x)
    return x - x.max(axis=-1, keepdims=True)


@Kernel
def softmax(x: Block) -> Block:
    powers = np.exp(_shifted(x))
    return powers * (1 / powers.sum(axis=-1, keepdims=True))


@Kernel
def softmax_backward(grad: Block, result: Block) -> Block:
    return result * (grad - (grad * result).sum(axis=-1, keepdims=True))


@Kernel
def log_softmax(x: Block) -> Block:
    shifted = _shifted(x)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


@Kernel
def log_softmax_backward(grad: Block, x: Block) -> Block:
    """From the input: a result rounded to bfloat16 would give each probability an error of several percent."""
    return grad - softmax.function(x) * grad.sum(axis=-1, keepdims=True)
