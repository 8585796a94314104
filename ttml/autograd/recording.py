"""How an op joins the graph. Its gradient rules work on raw tensors, and may ignore broadcasting and dtype."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ttml import device
from ttml.autograd.graph import Backward, Node, thread
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOATS
from ttml.device.ops import creation

Rule = Callable[[device.Tensor], device.Tensor]


def needs_grad(operand: Any) -> bool:
    """Whether an op that is recorded now will be asked for this operand's gradient."""
    return thread.recording and isinstance(operand, Tensor) and operand.node is not None


def get_links(tensors: Iterable[Tensor | None]) -> list[Node]:
    """The nodes of those tensors that an op made."""
    return [node for tensor in tensors if tensor is not None and (node := tensor.get_node()) is not None]


def _recorded(value: device.Tensor, backward: Backward, parents: Sequence[Node | None]) -> Tensor:
    result = Tensor(value)
    if value.spec.dtype in FLOATS:
        result.node = node = Node(value.spec, backward, parents)
        node.owner = weakref.ref(result)
    return result


def record(value: device.Tensor, *rules: tuple[Any, Rule]) -> Tensor:
    """Wrap an op's result, given each operand with the rule for its gradient. Unneeded rules are dropped at once."""
    if thread.recording:
        parents, needed = [], []
        for operand, rule in rules:
            if isinstance(operand, Tensor) and operand.node is not None:
                parents.append(operand.node)
                needed.append(rule)
        if len(needed) == 1:
            return _recorded(value, lambda grad: (needed[0](grad),), parents)
        if needed:
            return _recorded(value, lambda grad: [rule(grad) for rule in needed], parents)
    return Tensor(value)


def record_fused(value: device.Tensor, operands: Sequence[Any], backward: Backward) -> Tensor:
    """`record` for an op whose one `backward` returns a gradient, or None, for each operand."""
    parents = [each.node if isinstance(each, Tensor) else None for each in operands]
    return _recorded(value, backward, parents) if thread.recording and any(parents) else Tensor(value)


def record_several(values: Sequence[device.Tensor], operands: Sequence[Any], backward: Backward) -> list[Tensor]:
    """`record_fused` for several results. `backward` takes a list of their gradients, with zeros for unused ones."""
    parents = [each.node if isinstance(each, Tensor) else None for each in operands]
    if thread.recording and any(parents):
        return share_node(values, parents, backward)
    return [Tensor(value) for value in values]


def share_node(values: Sequence[device.Tensor], parents: Sequence[Node | None], backward: Backward) -> list[Tensor]:
    """Wrap `values` as the results of one node."""
    specs = [value.spec for value in values]

    def gathered(grads: dict[int, device.Tensor]) -> Sequence[device.Tensor | None]:
        return backward(
            [grads[n] if n in grads else creation.full(s.shape, 0, s.dtype, s.layout) for n, s in enumerate(specs)]
        )

    def numbering(number: int) -> Any:
        return lambda grad: [{number: grad}]

    shared = [Node(None, gathered, parents)]
    return [_recorded(value, numbering(number), shared) for number, value in enumerate(values)]


def unchanged(grad: device.Tensor) -> device.Tensor:
    """The rule for an operand that is only added or broadcast."""
    return grad
