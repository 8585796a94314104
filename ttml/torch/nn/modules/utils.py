"""What the layers share: making parameters, and sizes given once for every axis."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ttml
from ttml import Tensor
from ttml.torch._devices import check_device
from ttml.torch._dtypes import checked_dtype
from ttml.torch.nn import init
from ttml.torch.nn.parameter import Parameter, mark


def filled(shape: Sequence[int], device: Any, dtype: Any, value: float = 0.0) -> Tensor:
    check_device(device)
    return ttml.full(shape, value, dtype=checked_dtype(dtype) or ttml.float32)


def new_parameter(shape: Sequence[int], device: Any, dtype: Any) -> Tensor:
    parameter: Tensor = mark(filled(shape, device, dtype).requires_grad_(), Parameter)  # sharing with nothing
    return parameter


def reset_by_fan_in(weight: Tensor, bias: Tensor | None) -> None:
    """How linear layers and convolutions start: uniform within one over the root of the fan in."""
    fan_in = math.prod(weight.shape[1:])
    bound = fan_in**-0.5 if fan_in else 0.0
    init.uniform_(weight, -bound, bound)
    if bias is not None:
        init.uniform_(bias, -bound, bound)


def reset_to_identity(weight: Tensor | None, bias: Tensor | None) -> None:
    """How the scale and shift of a norm start."""
    if weight is not None:
        init.ones_(weight)
    if bias is not None:
        init.zeros_(bias)


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda size: tuple(size) if isinstance(size, Iterable) else (size,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))
