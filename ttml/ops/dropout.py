"""Dropout."""

from ttml.autograd.context import context
from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.mesh import shards
from ttml.device.ops.dropout import Dropout
from ttml.device.ops.layer_checks import require_floats
from ttml.ops.layer_support import takes_operands

__all__ = ["dropout"]


def check_probability(op: str, probability: float) -> float:
    if not 0 <= probability <= 1:
        raise ValueError(f"{op}: the dropout probability is {probability}; it must be between 0 and 1")
    return float(probability)


def draw_mask(op: str, tensor: Tensor, probability: float, per_device: bool = False) -> Dropout | None:
    """A new random mask, or None if nothing would be dropped."""
    if not check_probability(op, probability):
        return None
    require_floats(op, input=tensor.value.spec)
    return Dropout(float(probability), shards.seed_for(tensor.value, context.next_seed(), per_device))


@takes_operands
def dropout(tensor: Tensor, probability: float, use_per_device_seed: bool = False) -> Tensor:
    """Zero each element with `probability`, and scale the survivors to keep the mean."""
    mask = draw_mask("dropout", tensor, probability, use_per_device_seed)
    return tensor if mask is None else record(mask.apply(tensor.get_value()), (tensor, mask.apply))
