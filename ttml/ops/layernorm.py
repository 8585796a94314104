"""Layer normalisation over the last axis."""

from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.ops import norms
from ttml.ops.layer_support import needing_gradients, optional, takes_operands

__all__ = ["composite_layernorm", "layernorm"]


def normalize(tensor: Tensor, gamma: Tensor | None, beta: Tensor | None, epsilon: float, centred: bool) -> Tensor:
    """The one op behind layer norm (`centred`) and RMS norm."""
    x, gain = tensor.get_value(), optional(gamma)
    y = norms.normalize(x, gain, optional(beta), epsilon, centred)
    operands = (tensor, gamma, beta)
    wanted = needing_gradients(*operands)
    return record_fused(y, operands, lambda grad: norms.normalize_backward(grad, x, gain, epsilon, centred, wanted))


@takes_operands
def layernorm(tensor: Tensor, gamma: Tensor, beta: Tensor | None = None, *, epsilon: float = 1e-6) -> Tensor:
    """Give each row mean 0 and variance 1; then scale by `gamma` and add `beta`."""
    return normalize(tensor, gamma, beta, epsilon, centred=True)


composite_layernorm = layernorm
