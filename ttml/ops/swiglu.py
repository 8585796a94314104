"""Llama's gated feed-forward layer."""

from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.ops.swiglu import swiglu_gate, swiglu_gate_backward
from ttml.ops.dropout import dropout
from ttml.ops.layer_support import takes_operands
from ttml.ops.linear import linear

__all__ = ["swiglu"]


def gated(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`."""
    a, b = gate.get_value(), up.get_value()
    return record_fused(swiglu_gate(a, b), (gate, up), lambda grad: swiglu_gate_backward.several(grad, a, b))


@takes_operands
def swiglu(
    tensor: Tensor, w1: Tensor, w2: Tensor, w3: Tensor, dropout_prob: float = 0.0, use_per_device_seed: bool = True
) -> Tensor:
    """`dropout(down(silu(gate(x)) * up(x)))`, for the linear weights `w1` (gate), `w2` (down) and `w3` (up)."""
    if w1.shape[-2:] != w3.shape[-2:]:
        raise ValueError(f"swiglu: the gate w1 {w1.shape} and the up weight w3 {w3.shape} must match; w2 is down")
    return dropout(linear(gated(linear(tensor, w1), linear(tensor, w3)), w2), dropout_prob, use_per_device_seed)
