"""The gate in the middle of a SwiGLU layer."""

import numpy as np

from ttml.device.kernels.tracing import Block
from ttml.device.runtime.kernel import Kernel


@Kernel
def swiglu_gate(gate: Block, up: Block) -> Block:
    return gate / (1 + np.exp(-gate)) * up


@Kernel
def swiglu_gate_backward(grad: Block, gate: Block, up: Block) -> tuple[Block, Block]:
    sigmoid = 1 / (1 + np.exp(-gate))
    silu = gate * sigmoid
    return grad * up * (sigmoid + silu * (1 - sigmoid)), grad * silu
