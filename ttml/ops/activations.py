"""The activations of mobile and detection networks. The common ones are in `elementwise.py`."""

import numpy as np

from ttml.device.kernels.special import as_float
from ttml.device.kernels.tracing import Block
from ttml.ops.pointwise import pointwise

__all__ = ["hardsigmoid", "hardswish", "hardtanh", "mish"]


def _between(grad: Block, x: Block, low: Block, high: Block) -> Block:
    return np.where((x <= low) | (x >= high), 0, grad)


@pointwise(input=lambda grad, input, min_val, max_val: _between(grad, input, min_val, max_val))
def hardtanh(input: Block, min_val: float = -1.0, max_val: float = 1.0) -> Block:
    """`clamp`, but with no gradient at the two ends."""
    return np.clip(input, min_val, max_val)


def _ramp(x: Block) -> Block:
    return np.clip(x + 3.0, 0, 6) / 6


@pointwise(input=lambda grad, input: _between(grad * (1 / 6), input, -3, 3))
def hardsigmoid(input: Block) -> Block:
    """A straight line from 0 at -3 to 1 at 3, and flat beyond."""
    return _ramp(input)


@pointwise(
    input=lambda grad, input: np.where(input <= -3, 0, np.where(input >= 3, grad, grad * (input * (1 / 3) + 0.5)))
)
def hardswish(input: Block) -> Block:
    """x times hardsigmoid(x)."""
    return input * _ramp(input)


@pointwise()
def mish(input: Block) -> Block:
    """x times tanh(softplus(x))."""
    power = np.exp(np.minimum(as_float(input), 20.0))  # beyond which the tanh is 1
    gain = power * (power + 2)
    return input * (gain / (gain + 2))
