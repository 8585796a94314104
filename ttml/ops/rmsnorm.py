"""Root-mean-square normalisation over the last axis."""

from ttml.autograd.tensor import Tensor
from ttml.ops.layer_support import takes_operands
from ttml.ops.layernorm import normalize


@takes_operands
def rmsnorm(tensor: Tensor, gamma: Tensor, epsilon: float) -> Tensor:
    """`gamma * x / sqrt(mean(x * x) + epsilon)`."""
    return normalize(tensor, gamma, None, epsilon, centred=False)


rmsnorm_composite = rmsnorm
