"""."""
from enum import Enum

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.runtime.kernel import Kernel


class GeluVariant(Enum):
    Accurate = 0
    Tanh = 1
    FastLut = 2


neg = Kernel(lambda x: -x, "neg")


@Kernel
def clamp(x: Block, low: Block, high: Block) -> Block:
    return np.clip(x, low, high)
