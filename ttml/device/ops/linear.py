"""The operands of a linear layer, as matmul takes them."""

from ttml.device.ops.layer_checks import require_floats, require_vectors, trailing
from ttml.device.ops.matmul import as_weight, autocast
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec


@planner
def _plan_linear(x: Spec, weight: Spec, bias: Spec | None) -> tuple[Spec, Spec | None]:
    require_floats("linear", input=x, weight=weight)
    matrix = trailing("linear", "weight", weight, 2)
    if x.shape[-1:] != matrix.shape[-1:]:
        raise ValueError(
            f"linear: the input {x.shape} and the weight {weight.shape} must end in the same size, {matrix.shape[1]}"
        )
    require_vectors("linear", matrix.shape[0], bias=bias)
    return matrix, bias and bias.view(matrix.shape[:1], bias.strides[-1:] or (0,))


def linear_operands(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Checked, in the dtype of the product, and without the parameters' leading ones, so that `x` sets the rank."""
    matrix, vector = _plan_linear(x.spec, weight.spec, bias.spec if bias else None)
    x, weight = autocast(x, as_weight(Tensor(matrix, weight.buffer, weight.offset)))
    return x, weight, Tensor(vector, bias.buffer, bias.offset) if bias and vector else None
