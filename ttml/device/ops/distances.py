"""Losses that measure how far each prediction is from its target."""

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.ops.unary import as_float
from ttml.device.runtime.kernel import Kernel


@Kernel
def smooth_l1(x: Block, target: Block, beta: Block) -> Block:
    """With `beta` 0 it is the absolute difference."""
    gap = abs(x - target)
    return np.where(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta)


@Kernel
def smooth_l1_backward(grad: Block, own: Block, other: Block, beta: Block) -> Block:
    gap = own - other
    return grad * np.where(abs(gap) < beta, gap / beta, np.sign(gap))


@Kernel
def kl_div(x: Block, target: Block, *, log_target: bool) -> Block:
    """A target of zero adds nothing, even against a log-probability of -inf."""
    share = np.exp(target) if log_target else as_float(target)
    return np.where(share == 0, 0, share * ((target if log_target else np.log(share)) - x))


@Kernel
def kl_div_backward(grad: Block, target: Block, *, log_target: bool) -> Block:
    return -grad * (np.exp(target) if log_target else target)


@Kernel
def kl_div_target_backward(grad: Block, x: Block, target: Block, *, log_target: bool) -> Block:
    if not log_target:
        return np.where(target == 0, 0, grad * (np.log(target) - x + 1))
    share = np.exp(target)
    return np.where(share == 0, 0, grad * share * (target - x + 1))
