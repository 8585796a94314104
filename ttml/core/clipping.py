"""Gradient clipping."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ttml import device
from ttml.autograd import Tensor
from ttml.autograd.backward import gradient_nodes
from ttml.device.ops import clipping


def measure(tensors: Iterable[Tensor], max_norm: float, order: float = 2.0) -> tuple[device.Tensor, device.Tensor]:
    """The norm of the tensors' gradients, and the factor that clips it."""
    if not (max_norm >= 0 and order > 0):
        raise ValueError(f"clip_grad_norm: max_norm {max_norm} must be 0 or more, and the norm type {order} above 0")
    pairs = [(each.raw_grad, each.value) for each in tensors if each.raw_grad is not None]
    return clipping.measure(pairs, float(max_norm), order)


def clip_grad_norm(
    parameters: Mapping[str, Tensor], max_norm: float, p_norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`, and return the norm that they had."""
    tensors: list[Any] = [each for each in dict.fromkeys(parameters.values()) if each.raw_grad is not None]
    norm, factor = measure(tensors, max_norm, p_norm_type)
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(f"clip_grad_norm: the gradients' norm is {norm.item()}; try a lower learning rate")
    alike = [each for each in tensors if each.raw_grad.spec.dtype is tensors[0].raw_grad.spec.dtype]
    places = () if gradient_nodes else clipping.scale_in_place([each.raw_grad for each in alike], factor)
    done = {alike[place] for place in places}
    for tensor in tensors:
        if tensor not in done:
            tensor._change_grad(clipping.scaled(tensor.raw_grad, factor))
    return Tensor(norm)
