"""Layer normalisation over the last axis."""

from ttml.autograd.recording import record_fused
from ttml.autograd.tensor import Tensor
from ttml.device.ops import norms


def layernorm(tensor: Tensor, gamma: Tensor, beta: Tensor | None = None, *, epsilon: float = 1e-6) -> Tensor:
    x, gain = tensor.value, gamma.value
    y = norms.layernorm(x, gain, None if beta is None else beta.value, epsilon)
    return record_fused(y, (tensor, gamma, beta), lambda grad: norms.layernorm_backward.several(grad, x, gain, epsilon))
