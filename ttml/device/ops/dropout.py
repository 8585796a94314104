"""Dropout. The mask follows from the seed, so the backward pass makes it again instead of storing it."""

from typing import NamedTuple

import numpy as np

from ttml.device.kernels.special import random_bits
from ttml.device.kernels.tracing import Block
from ttml.device.runtime.kernel import ELEMENT, Kernel
from ttml.device.tensor import Tensor


@Kernel
def _dropout(x: Block, element: Block, first: Block, seed: Block, threshold: Block, scale: Block) -> Block:
    return np.where(random_bits(element + first, seed) >> 1 >= threshold, x * scale, 0)


class Dropout(NamedTuple):
    probability: float
    seed: int

    def apply(self, tensor: Tensor, first: int = 0) -> Tensor:
        """`first` numbers the tensor's first element, so that the parts of a larger one get masks of their own."""
        scale = 1 / (1 - self.probability) if self.probability < 1 else 0.0
        return _dropout(tensor, ELEMENT, first, self.seed, round(self.probability * 2**31), scale)
