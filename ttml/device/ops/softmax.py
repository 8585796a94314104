"""Softmax along the last axis."""

import numpy as np

from ttml.device.kernel import Kernel
from ttml.device.tracing import Block


@Kernel
def softmax(x: Block) -> Block:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers * (1 / powers.sum(axis=-1, keepdims=True))


@Kernel
def softmax_backward(grad: Block, y: Block) -> Block:
    return y * (grad - (grad * y).sum(axis=-1, keepdims=True))
