"""Comparisons, logic and choices."""

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.runtime.kernel import Kernel


@Kernel
def where(condition: Block, a: Block, b: Block) -> Block:
    return np.where(condition != 0, a, b)


eq = Kernel(lambda a, b: a == b, "eq")
ne = Kernel(lambda a, b: a != b, "ne")
lt = Kernel(lambda a, b: a < b, "lt")
le = Kernel(lambda a, b: a <= b, "le")
gt = Kernel(lambda a, b: a > b, "gt")
ge = Kernel(lambda a, b: a >= b, "ge")

logical_and = Kernel(lambda a, b: np.logical_and(a, b), "logical_and")
logical_or = Kernel(lambda a, b: np.logical_or(a, b), "logical_or")
logical_xor = Kernel(lambda a, b: np.logical_xor(a, b), "logical_xor")

bitwise_and = Kernel(lambda a, b: a & b, "bitwise_and")
bitwise_or = Kernel(lambda a, b: a | b, "bitwise_or")
bitwise_xor = Kernel(lambda a, b: a ^ b, "bitwise_xor")

isnan = Kernel(lambda x: np.isnan(x), "isnan")
isinf = Kernel(lambda x: np.isinf(x), "isinf")
isfinite = Kernel(lambda x: np.isfinite(x), "isfinite")
logical_not = Kernel(lambda x: np.logical_not(x), "logical_not")
bitwise_not = Kernel(lambda x: ~x, "bitwise_not")
