"""An op that is made of many others, as one node whose two passes are each one command."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ttml import device
from ttml.autograd.context import enable_grad
from ttml.autograd.functional import grad
from ttml.autograd.recording import record_fused, wrap
from ttml.autograd.tensor import Tensor
from ttml.device.runtime.replayed import replayed
from ttml.device.settings import special

Composition = Callable[..., Tensor]


@replayed
def _forward(function: Composition, constants: tuple[Any, ...], *values: device.Tensor) -> device.Tensor:
    return function(*constants, *map(wrap, values)).value


@replayed
def _backward(
    function: Composition, constants: tuple[Any, ...], wanted: Sequence[bool], of_result: device.Tensor, *values: Any
) -> list[device.Tensor | None]:
    """It goes forward again, but a trace leaves out whatever the gradients do not read."""
    inputs = [Tensor(value, requires_grad=is_wanted) for value, is_wanted in zip(values, wanted, strict=True)]
    with enable_grad():
        result = function(*constants, *inputs)
    sources = [each for each in inputs if each.requires_grad]
    found = iter(grad(result, sources, wrap(of_result), materialize_grads=True))
    return [next(found).value if is_wanted else None for is_wanted in wanted]


def composite(op: str, function: Composition, constants: tuple[Any, ...], *inputs: Tensor) -> Tensor:
    """`function(*constants, *inputs)`. Its launches must depend only on the constants and the inputs' specs."""
    if special:
        return function(*constants, *inputs)
    values = [each.value for each in inputs]

    def backward(of_result: device.Tensor, wanted: Sequence[bool]) -> list[device.Tensor | None]:
        return _backward(function, constants, wanted, of_result, *values)

    result = _forward(function, constants, *values)
    return record_fused(op, result, inputs, values, backward, functools.partial(function, *constants))
