"""Layer normalisation over the last axis."""

from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.ops import norms


def normalize(tensor: Tensor, gamma: Tensor | None, beta: Tensor | None, epsilon: float, centred: bool) -> Tensor:
    """The one op behind layer norm (`centred`) and RMS norm."""
    x, gain = tensor.value, None if gamma is None else gamma.value
    y = norms.normalize(x, gain, None if beta is None else beta.value, epsilon, centred)
    operands = (tensor, gamma, beta)
    wanted = tuple([each is not None and each.node is not None for each in operands])
    return record_fused(y, operands, lambda grad: norms.normalize_backward(grad, x, gain, epsilon, centred, wanted))


def layernorm(tensor: Tensor, gamma: Tensor, beta: Tensor | None = None, *, epsilon: float = 1e-6) -> Tensor:
    return normalize(tensor, gamma, beta, epsilon, centred=True)


composite_layernorm = layernorm
