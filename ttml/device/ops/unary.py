"""Elementwise functions of one tensor. Each `_backward` kernel takes the upstream gradient first."""

import math

import numpy as np

from ttml.device.kernel import Kernel
from ttml.device.special import normal_cdf
from ttml.device.tracing import Block


@Kernel
def neg(x: Block) -> Block:
    return -x


@Kernel
def relu(x: Block) -> Block:
    return np.maximum(x, 0)


@Kernel
def relu_backward(grad: Block, y: Block) -> Block:
    return np.where(y > 0, grad, 0)


@Kernel
def gelu(x: Block) -> Block:
    return x * normal_cdf(x)


@Kernel
def gelu_backward(grad: Block, x: Block) -> Block:
    density = np.exp(-0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    return grad * (normal_cdf(x) + x * density)
