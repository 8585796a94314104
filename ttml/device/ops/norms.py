"""Normalisation along the last axis."""

import numpy as np

from ttml.device.kernel import Kernel
from ttml.device.tracing import Block


def _standardize(x: Block, epsilon: Block) -> tuple[Block, Block]:
    centred = x - x.mean(axis=-1, keepdims=True)
    inverse_deviation = 1 / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + epsilon)
    return centred * inverse_deviation, inverse_deviation


@Kernel
def layernorm(x: Block, gamma: Block, beta: Block, epsilon: Block) -> Block:
    y, _ = _standardize(x, epsilon)
    y = y if gamma is None else y * gamma
    return y if beta is None else y + beta


@Kernel
def layernorm_backward(grad: Block, x: Block, gamma: Block, epsilon: Block) -> tuple[Block, Block, Block]:
    """The gradients of x, gamma and beta."""
    normal, inverse_deviation = _standardize(x, epsilon)
    scaled = grad if gamma is None else grad * gamma
    drift = scaled.mean(axis=-1, keepdims=True) + normal * (scaled * normal).mean(axis=-1, keepdims=True)
    return (scaled - drift) * inverse_deviation, (grad * normal).sum(axis=0), grad.sum(axis=0)
