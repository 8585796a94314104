"""The three-operand steps of hand-written optimizers and moving averages, each rounded once."""

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.runtime.kernel import Kernel


@Kernel
def lerp(start: Block, end: Block, weight: Block) -> Block:
    """Measured from the nearer end, so that both ends are exact."""
    gap = end - start
    return np.where(weight < 0.5, start + weight * gap, end - gap * (1 - weight))


start_backward = Kernel(lambda grad, weight: grad * (1 - weight), "lerp_start_backward")
weight_backward = Kernel(lambda grad, start, end: grad * (end - start), "lerp_weight_backward")

addcmul = Kernel(lambda x, a, b, value: x + value * a * b, "addcmul")
factor_backward = Kernel(lambda grad, other, value: value * grad * other, "addcmul_backward")

addcdiv = Kernel(lambda x, a, b, value: x + value * a / b, "addcdiv")
dividend_backward = Kernel(lambda grad, b, value: value * grad / b, "addcdiv_dividend_backward")
divisor_backward = Kernel(lambda grad, a, b, value: -value * grad * (a / b) / b, "addcdiv_divisor_backward")
