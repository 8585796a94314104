"""How an op joins the graph. Its gradient rules work on raw tensors, and may ignore broadcasting and dtype."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ttml import device
from ttml.autograd.context import context
from ttml.autograd.graph import Backward, Node
from ttml.autograd.tensor import Tensor
from ttml.device.ops import creation

Rule = Callable[[device.Tensor], device.Tensor]


def _node_of(operand: Any) -> Node | None:
    return operand.node if isinstance(operand, Tensor) else None


def _recorded(value: device.Tensor, backward: Backward, parents: Sequence[Node | None]) -> Tensor:
    result = Tensor(value)
    if value.spec.dtype.is_floating_point:
        result.node = node = Node(value.spec, backward, parents)
        node.owner = weakref.ref(result)
    return result


def record(value: device.Tensor, *rules: tuple[Any, Rule]) -> Tensor:
    """Wrap an op's result, given each operand with the rule for its gradient. Unneeded rules are dropped at once."""
    if context.recording:
        needed = [pair for pair in rules if isinstance(pair[0], Tensor) and pair[0].node is not None]
        if needed:
            functions = [rule for _, rule in needed]
            return _recorded(value, lambda grad: [rule(grad) for rule in functions], [x.node for x, _ in needed])
    return Tensor(value)


def record_fused(value: device.Tensor, operands: Sequence[Any], backward: Backward) -> Tensor:
    """`record` for an op whose one `backward` returns a gradient, or None, for each operand."""
    parents = list(map(_node_of, operands))
    return _recorded(value, backward, parents) if context.recording and any(parents) else Tensor(value)


def record_several(values: Sequence[device.Tensor], operands: Sequence[Any], backward: Backward) -> list[Tensor]:
    """`record_fused` for several results. `backward` takes a list of their gradients, with zeros for unused ones."""
    parents = list(map(_node_of, operands))
    if not (context.recording and any(parents)):
        return [Tensor(value) for value in values]
    specs = [value.spec for value in values]

    def gathered(grads: dict[int, device.Tensor] | None) -> Sequence[device.Tensor | None]:
        if grads is None:
            return [None] * len(parents)
        return backward([grads.get(n) or creation.full(spec.shape, 0, spec.dtype) for n, spec in enumerate(specs)])

    def passing_on(number: int) -> Any:
        return lambda grad: [{number: grad}]

    shared = [Node(None, gathered, parents)]
    return [_recorded(value, passing_on(number), shared) for number, value in enumerate(values)]


def unchanged(grad: device.Tensor) -> device.Tensor:
    """The rule for an operand that is only added or broadcast."""
    return grad
