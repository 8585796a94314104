"""One declaration for a pointwise op: its function, its method, its in-place form and its derivatives."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, cast

import numpy as np

from ttml import device
from ttml.autograd.kernels import Differentiable
from ttml.autograd.tensor import Tensor
from ttml.device.kernels.forms import Form
from ttml.device.kernels.tracing import Block
from ttml.device.ops.casts import check_overflow
from ttml.device.settings import special
from ttml.ops.in_place import form_of
from ttml.ops.operands import raw, raw_or_number

Arguments = ParamSpec("Arguments")

DECLARED: list[Callable[..., Tensor]] = []


@functools.cache
def _unnamed(formula: Callable[..., Block], count: int, *keywords: str) -> list[tuple[str, Any]] | None:
    """The parameters after the first `count`, with their defaults. None if such a call does not fit."""
    signature = inspect.signature(formula)
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return None
    return [(each.name, each.default) for each in signature.parameters.values()][count:]


def pointwise(
    *, exact: np.ufunc | None = None, hardware: Form | None = None, **rules: Callable[..., Block] | None
) -> Callable[[Callable[Arguments, Block]], Callable[Arguments, Tensor]]:
    """Decorates a kernel function, making it the op `NAME` and the methods `Tensor.NAME` and `Tensor.NAME_`.

    Every parameter is an operand: the first a tensor, and the others tensors or floats. The derivative comes from the
    kernel's graph, but for operands that have one of `rules`, which are `Differentiable`'s. With `exact`, the same
    function of one operand as a ufunc, an integer that overflows is an error. `hardware` is the op's form on the card.
    """

    def declare(formula: Callable[..., Block]) -> Callable[Arguments, Tensor]:
        name, names = formula.__name__, list(inspect.signature(formula).parameters)

        def by_position(*operands: Block) -> Block:
            return formula(**dict(zip(names, operands, strict=True)))

        kernel = Differentiable(device.Kernel(by_position, name, hardware=hardware), names, **rules)

        def of_several(*given: Any, **keywords: Any) -> Tensor:
            operands = list(given)
            if (rest := _unnamed(formula, len(given), *keywords)) is None:
                formula(*given, **keywords)  # for Python's own TypeError
            for each, default in rest or ():
                operands.append(keywords.get(each, default))
            values: list[Any] = [raw(name, operands[0])]
            for each in operands[1:]:
                if type(each) is float:
                    values.append(each)
                elif isinstance(each, Tensor) and not special:
                    values.append(each.value)
                else:
                    value = raw_or_number(name, each)
                    values.append(value if type(value) is device.Tensor else float(value))
            return kernel.binary(operands[0], operands[1], *values) if len(values) == 2 else kernel(operands, values)

        def of_one(input: Any) -> Tensor:
            result = kernel.unary(input, x := raw(name, input))
            if exact and not x.spec.is_float:
                check_overflow(name, result.value, exact, x)
            return result

        op: Any = functools.wraps(formula)(of_one if names == ["input"] else of_several)
        setattr(Tensor, name, op)
        setattr(Tensor, f"{name}_", form_of(op))
        DECLARED.append(op)
        return cast(Callable[Arguments, Tensor], op)

    return declare
