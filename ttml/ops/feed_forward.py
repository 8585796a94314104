"""A transformer's gated feed-forward layer, SwiGLU."""

from ttml.autograd.kernels import launch
from ttml.autograd.tensor import Tensor
from ttml.device.ops.elementwise import swiglu_gate
from ttml.ops.linalg import linear
from ttml.ops.operands import raw, shape_of

__all__ = ["swiglu"]


def gated(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`."""
    return launch(swiglu_gate, (gate, up), values=(raw("swiglu", gate), raw("swiglu", up)))[0]


def swiglu(input: Tensor, w1: Tensor, w2: Tensor, w3: Tensor) -> Tensor:
    """`linear(silu(linear(input, w1)) * linear(input, w3), w2)`."""
    if (gate := shape_of("swiglu", w1))[-2:] != (up := shape_of("swiglu", w3))[-2:]:
        raise ValueError(f"swiglu: the gate w1 {gate} and the up weight w3 {up} must match; w2 is down")
    return linear(gated(linear(input, w1), linear(input, w3)), w2)
