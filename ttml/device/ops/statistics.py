"""The elementwise steps around the reductions that take more than one pass, and around their gradients."""

import numpy as np

from ttml.device.kernels.special import as_float
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import BOOL, FLOAT32
from ttml.device.ops import logic, reductions
from ttml.device.runtime.kernel import Kernel
from ttml.device.tensor import Tensor
from ttml.device.tensor.strides import Sizes


@Kernel
def squared_deviation(x: Block, mean: Block) -> Block:
    return (x - mean) ** 2


@Kernel
def variance_backward(grad: Block, x: Block, mean: Block, divisor: Block) -> Block:
    return (x - mean) * (grad * 2 / divisor)


def _finite(peak: Block) -> Block:
    return np.where(np.isinf(peak), 0, as_float(peak))


@Kernel
def shifted_exp(x: Block, peak: Block) -> Block:
    return np.exp(x - _finite(peak))


@Kernel
def shifted_log(total: Block, peak: Block) -> Block:
    return np.log(total) + _finite(peak)


@Kernel
def logsumexp_backward(grad: Block, x: Block, peak: Block, total: Block) -> Block:
    return shifted_exp.function(x, peak) * (grad / total)


@Kernel
def _extreme_backward(grad: Block, x: Block, extreme: Block, ties: Block) -> Block:
    return np.where(x == extreme, grad / ties, 0)


def extreme_backward(grad: Tensor, x: Tensor, extreme: Tensor, axes: Sizes) -> Tensor:
    """Tied maxima or minima share the gradient evenly."""
    ties = reductions.sum(logic.eq(x, extreme), axes, keepdim=True)
    return _extreme_backward(grad, x, extreme, ties)


@Kernel
def _without_zeros(x: Block) -> tuple[Block, Block]:
    return np.where(x == 0, 1, x), x == 0


@Kernel
def _prod_backward(grad: Block, x: Block, others: Block, zeros: Block) -> Block:
    return grad * np.where(x == 0, np.where(zeros == 1, others, 0), np.where(zeros == 0, others / x, 0))


def prod_backward(grad: Tensor, x: Tensor, axes: Sizes) -> Tensor:
    """Each element's gradient is the product of the others, so zeros are counted instead of divided by."""
    factors, is_zero = _without_zeros.several(x, dtype=(x.dtype, BOOL))
    others = reductions.prod(factors, axes, keepdim=True, dtype=FLOAT32)
    return _prod_backward(grad, x, others, reductions.sum(is_zero, axes, keepdim=True), dtype=x.dtype)
