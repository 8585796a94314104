"""The gate in the middle of a SwiGLU layer."""

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.runtime.kernel import Kernel


@Kernel
def swiglu_gate(gate: Block, up: Block) -> Block:
    return gate / (1 + np.exp(-gate)) * up
