"""Optimizer updates, each one pass over a parameter. They return new tensors, so a pending backward keeps its own."""

import numpy as np

from ttml.device import rounding
from ttml.device.kernel import Kernel
from ttml.device.tracing import Block


def rounding_noise(element: Block, seed: Block) -> tuple[Block, Block]:
    """Two 16-bit numbers for each element. A fresh uniform seed makes them uniform and independent between steps.

    That is all that unbiased rounding needs, so no hash is paid for.
    """
    bits = element * 0x9E3779B1 + seed
    return bits >> 16, bits & 0xFFFF


def _adamw(
    weight: Block,
    grad: Block,
    mean: Block,
    square: Block,
    beta1: Block,
    beta2: Block,
    step_size: Block,
    epsilon: Block,
    keep: Block,
    element: Block,
    seed: Block,
) -> tuple[Block, Block, Block]:
    """Bias correction is folded into `step_size` and `epsilon`, and decay into `keep`. A seed rounds stochastically."""
    mean = mean * beta1 + grad * (1 - beta1)
    square = square * beta2 + grad * grad * (1 - beta2)
    weight = weight * keep - step_size * mean / (np.sqrt(square) + epsilon)
    if seed is None:
        return weight, mean, square
    for_weight, for_moments = rounding_noise(element, seed)
    rounded = rounding.stochastic
    return rounded(weight, for_weight), rounded(mean, for_moments), rounded(square, for_moments)


adamw = Kernel(_adamw, flush_denormals=True)
