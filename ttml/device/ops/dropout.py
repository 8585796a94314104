"""Dropout. The mask follows from the seed, so the backward pass makes it again instead of storing it."""

import numpy as np

from ttml.device.kernel import ELEMENT, Kernel
from ttml.device.special import random_bits
from ttml.device.tensor import Tensor
from ttml.device.tracing import Block


@Kernel
def _dropout(x: Block, element: Block, seed: Block, threshold: Block, scale: Block) -> Block:
    return np.where(random_bits(element, seed) >> 1 >= threshold, x * scale, 0)


def dropout(tensor: Tensor, probability: float, seed: int) -> Tensor:
    scale = 1 / (1 - probability) if probability < 1 else 0.0
    return _dropout(tensor, ELEMENT, seed, round(probability * 2**31), scale)
