"""Dropout."""

from ttml.autograd.context import context
from ttml.autograd.recording import record
from ttml.autograd.tensor import Tensor
from ttml.device.ops.dropout import dropout as drop


def dropout(tensor: Tensor, probability: float, use_per_device_seed: bool = False) -> Tensor:
    """Zero each element with `probability`, and scale the survivors to keep the mean."""
    if not 0 <= probability <= 1:
        raise ValueError(f"dropout: probability {probability} must be between 0 and 1")
    if probability == 0:
        return tensor
    seed = context.next_seed()
    return record(drop(tensor.value, probability, seed), (tensor, lambda grad: drop(grad, probability, seed)))
