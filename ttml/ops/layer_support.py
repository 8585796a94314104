"""Small steps that the layers' ops share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, get_args

from ttml import device
from ttml.autograd.recording import needs_grad, record
from ttml.autograd.tensor import Tensor
from ttml.device.ops.views import regroup
from ttml.ops.operands import raw

Op = TypeVar("Op", bound=Callable[..., Any])


def takes_operands(function: Op) -> Op:
    """Let each parameter that is annotated as a Tensor take an array or a raw tensor too, and refuse anything else."""
    slots = [
        (position, name, (Tensor, type(None)) if type(None) in get_args(each.annotation) else (Tensor,))
        for position, (name, each) in enumerate(inspect.signature(function).parameters.items())
        if Tensor in (each.annotation, *get_args(each.annotation))
    ]

    @functools.wraps(function)
    def op(*args: Any, **keywords: Any) -> Any:
        for position, name, ready in slots:
            if position < len(args):
                if not isinstance(args[position], ready):
                    args = (*args[:position], Tensor(raw(function.__name__, args[position])), *args[position + 1 :])
            elif name in keywords and not isinstance(keywords[name], ready):
                keywords[name] = Tensor(raw(function.__name__, keywords[name]))
        return function(*args, **keywords)

    return cast(Op, op)


def optional(tensor: Tensor | device.Tensor | None) -> device.Tensor | None:
    """The raw value of an operand that may be raw already, or absent."""
    return tensor.get_value() if isinstance(tensor, Tensor) else tensor


def needing_gradients(*operands: object) -> tuple[bool, ...]:
    return tuple(map(needs_grad, operands))


def constant(op: str, name: str, tensor: Tensor | None) -> device.Tensor | None:
    """The raw value of an operand that the op has no gradient for."""
    if needs_grad(tensor):
        raise ValueError(f"{op}: there is no gradient for {name}, which requires one; detach() it")
    return optional(tensor)


def regrouped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """A differentiable `views.regroup`."""
    before = tensor.shape
    if before == tuple(shape):
        return tensor
    return record(regroup(tensor.value, shape), (tensor, lambda grad: regroup(grad, before)))


def on_images(op: str, tensor: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of [N, C, H, W] to a batch, or to one image without the batch axis."""
    if len(tensor.shape) == 4:
        return function(tensor)
    if len(tensor.shape) != 3:
        raise ValueError(f"{op}: the input has shape {tensor.shape}; it must be [N, C, H, W] or [C, H, W]")
    result = function(regrouped(tensor, (1, *tensor.shape)))
    return regrouped(result, result.shape[1:])
