"""How an op joins the graph. Each way is a kind of gradient rule that serves every order of derivative.

A rule runs on raw tensors in a plain backward pass, and may ignore broadcasting and dtype. Kernels have their own way,
in `kernels.py`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import ref

from ttml import device
from ttml.autograd.backward import RecordedPass
from ttml.autograd.graph import Identity, Linear, Node, Op, Parents, RawFunction, Result, thread
from ttml.autograd.tensor import Tensor
from ttml.device.ops import creation
from ttml.device.runtime.context import current_device
from ttml.device.settings import special
from ttml.device.tensor.spec import Spec

RawPairFunction = Callable[[device.Tensor, device.Tensor], device.Tensor]
RawListFunction = Callable[[Sequence[device.Tensor]], Sequence[device.Tensor]]

_new, _start = object.__new__, Op.__init__  # calling a class enters the interpreter anew, which is slower


def wrap(value: device.Tensor) -> Tensor:
    """`Tensor(value)` for an op's result, in half the time."""
    tensor = _new(Tensor)
    tensor.value = value
    return tensor


def new_leaf(value: device.Tensor, requires_grad: bool) -> Tensor:
    """Likewise for a tensor that is made from nothing."""
    tensor = _new(Tensor)
    tensor.value = value
    if requires_grad:
        tensor.requires_grad = True
    return tensor


def needs_grad(operand: Any) -> bool:
    """Whether an op that is recorded now may be asked for this operand's gradient."""
    return thread.recording and isinstance(operand, Tensor) and operand.node is not None


def get_links(tensors: Iterable[Tensor | None]) -> list[Node]:
    """The nodes of those tensors that an op made."""
    return [node for tensor in tensors if tensor is not None and (node := tensor.get_node()) is not None]


def parents_of(operands: Iterable[Any]) -> Parents | None:
    """The operands' nodes, or None if there is nothing to record."""
    if not thread.recording:
        return None
    parents: list[Node | None] = []
    for each in operands:  # a comprehension would cost a call more
        parents.append(each.node if isinstance(each, Tensor) else None)
    return parents if any(parents) else None


def record(kind: type[Op], op: str, value: device.Tensor, parents: Parents | None, saved: Any = ()) -> Tensor:
    """Wrap `value` as the result of a new node, unless `parents` is None."""
    result = _new(Tensor)
    result.value = value
    if parents is not None and value.spec.is_float:
        result.node = node = _new(kind)
        _start(node, value.spec, op, parents, saved)
        node.owner = ref(result)
        if special:
            current_device.hold(node, value)
    return result


def record_unary(kind: type[Op], op: str, value: device.Tensor, operand: Any, saved: Any = ()) -> Tensor:
    """`record` for an op of one operand."""
    if isinstance(operand, Tensor) and (node := operand.node) is not None and thread.recording:
        return record(kind, op, value, (node,), saved)
    result = _new(Tensor)  # `wrap`, without the cost of the call
    result.value = value
    return result


def parents_of_pair(a: Any, b: Any) -> Parents | None:
    """`parents_of((a, b))`, in half the time."""
    first, second = a.node if isinstance(a, Tensor) else None, b.node if isinstance(b, Tensor) else None
    return None if (first is None and second is None) or not thread.recording else (first, second)


def restored(value: Any, node: Node | None) -> Any:
    """A saved raw value as a Tensor again, at the place in the graph that it had. Anything else is left as it is."""
    if type(value) is not device.Tensor:
        return value
    tensor = wrap(value)
    tensor.node = node
    return tensor


def record_linear(op: str, value: device.Tensor, *terms: tuple[Any, RawFunction, RawFunction]) -> Tensor:
    """Record an op that is linear in its operands, given each with its map to the result and that map's transpose."""
    parents, pairs = [], []
    if thread.recording:
        for term in terms:
            if isinstance(operand := term[0], Tensor) and operand.node is not None:
                parents.append(operand.node)
                pairs.append(term[1:])
    return record(Linear, op, value, parents or None, pairs)


class _Bilinear(Op):
    __slots__ = ()

    def backward(self, grad: device.Tensor, wanted: Parents) -> Sequence[device.Tensor | None]:
        x, y, (_, of_x, of_y) = self.saved
        return wanted[0] and of_x(grad, y), wanted[1] and of_y(grad, x), grad

    def recorded(self, grad: Tensor, wanted: Parents) -> Sequence[Tensor | None]:
        (x, y, (product, of_x, of_y)), g = self.saved, grad.value
        for_x = for_y = None
        if wanted[0]:
            functions: Any = of_x, product, lambda h, g: of_y(g, h)
            for_x = record_bilinear(self.name, of_x(g, y), (grad, restored(y, self.parents[1]), None), g, y, functions)
        if wanted[1]:
            functions = of_y, lambda h, x: product(x, h), lambda h, g: of_x(g, h)
            for_y = record_bilinear(self.name, of_y(g, x), (grad, restored(x, self.parents[0]), None), g, x, functions)
        return for_x, for_y, grad


def record_bilinear(
    op: str,
    value: device.Tensor,
    operands: tuple[Any, Any, Any],
    x: device.Tensor,
    y: device.Tensor,
    functions: tuple[RawPairFunction, RawPairFunction, RawPairFunction],
) -> Tensor:
    """Record `product(x, y) + bias`, for `operands` (x, y, bias) and a product that is linear in each factor.

    `functions` are `product(x, y)`, `of_x(grad, y)` and `of_y(grad, x)`. The gradients of any one are the other two.
    """
    a, b, bias = operands  # `parents_of`, without its loop
    first, second = a.node if isinstance(a, Tensor) else None, b.node if isinstance(b, Tensor) else None
    third = bias.node if isinstance(bias, Tensor) else None
    if (first or second or third) and thread.recording:  # each factor is kept only for the other's gradient
        return record(_Bilinear, op, value, (first, second, third), (second and x, first and y, functions))
    return wrap(value)


class _Fused(Op):
    __slots__ = ()

    def backward(self, grad: device.Tensor, wanted: Parents) -> Sequence[device.Tensor | None]:
        gradients: Sequence[device.Tensor | None] = self.saved[0](grad, tuple(map(bool, wanted)))
        return gradients

    def recorded(self, grad: Tensor, wanted: Parents) -> Sequence[Tensor | None]:
        return _through_composition(self, [grad], wanted)


def _through_composition(op: Op, grads: Sequence[Tensor | None], wanted: Parents) -> list[Tensor | None]:
    _, composition, values = op.saved
    # Each operand gets a node of its own, so that one tensor given twice has two gradients.
    inputs = [
        value and record(Identity, op.name, value, parent and [parent])
        for value, parent in zip(values, op.parents, strict=True)
    ]
    nodes: list[Any] = [parent and each.node for each, parent in zip(inputs, wanted, strict=True)]
    inner, made = RecordedPass(set(filter(None, nodes))), composition(*inputs)
    for result, grad in zip([made] if isinstance(made, Tensor) else made, grads, strict=True):
        if result.node is not None and grad is not None:
            inner.start(result.node, grad)
    inner.run(retain_graph=True)
    return [inner.found.get(node) for node in nodes]


def record_fused(
    op: str,
    value: device.Tensor,
    operands: Sequence[Any],
    values: Sequence[device.Tensor | None],
    backward: Callable[[device.Tensor, tuple[bool, ...]], Sequence[device.Tensor | None]],
    composition: Callable[..., Tensor],
) -> Tensor:
    """Record an op with a fused `backward(grad, wanted)`, which gives a raw gradient for each wanted operand.

    Under `create_graph`, `composition` is differentiated instead: the same op made of others, on Tensors that hold
    the operands' raw `values`.
    """
    return record(_Fused, op, value, parents_of(operands), (backward, composition, values))


class Several(Op):
    """An op whose rule takes a list of gradients, one for each of its results."""

    __slots__ = ("results",)
    results: Sequence[Spec]  # it may be unset where there is only one

    def listed(self, grad: Any) -> list[Any]:
        """With None for a result that nothing used."""
        return [grad] if self.spec else [grad.get(number) for number in range(len(self.results))]

    def filled(self, grad: Any, wrapped: Callable[[device.Tensor], Any] = lambda raw: raw) -> list[Any]:
        """With zeros for a result that nothing used."""
        if self.spec:
            return [grad]
        return [
            wrapped(creation.full(spec.shape, 0, spec.dtype, spec.layout)) if each is None else each
            for each, spec in zip(self.listed(grad), self.results, strict=True)
        ]


def record_several(
    kind: type[Several], op: str, values: Sequence[device.Tensor], parents: Parents | None, saved: Any
) -> list[Tensor]:
    """`record` for any number of results."""
    if parents is None:
        return list(map(wrap, values))
    if len(values) == 1 and (spec := values[0].spec).is_float:
        result: Any = record(kind, op, values[0], parents, saved)
        result.node.results = (spec,)
        return [result]
    node = _new(kind)
    _start(node, None, op, parents, saved)
    node.results = specs = []
    results: list[Tensor] = []
    source = (node,)
    for value in values:  # comprehensions would cost two calls more
        specs.append(value.spec)
        results.append(record(Result, op, value, source, len(results)))
    return results


class _FusedSeveral(Several):
    __slots__ = ()

    def backward(self, grad: Any, wanted: Parents) -> Any:
        return self.saved[0](self.listed(grad), tuple(map(bool, wanted)))

    def recorded(self, grad: Any, wanted: Parents) -> Sequence[Tensor | None]:
        return _through_composition(self, self.listed(grad), wanted)


def record_fused_several(
    op: str,
    results: Sequence[device.Tensor],
    operands: Sequence[Any],
    values: Sequence[device.Tensor | None],
    backward: Callable[[list[device.Tensor | None], tuple[bool, ...]], Sequence[device.Tensor | None]],
    composition: Callable[..., Sequence[Tensor]],
) -> list[Tensor]:
    """`record_fused` for several results. `backward` gets None as the gradient of one that nothing used."""
    return record_several(_FusedSeveral, op, results, parents_of(operands), (backward, composition, values))


class _Rearrangement(Several):
    __slots__ = ()

    def backward(self, grad: Any, wanted: Parents) -> Sequence[device.Tensor]:
        gradients: Sequence[device.Tensor] = self.saved[1](self.filled(grad))
        return gradients

    def recorded(self, grad: Any, wanted: Parents) -> Sequence[Tensor]:
        (forward, inverse), grads = self.saved, self.filled(grad, Tensor)
        return record_rearrangement(self.name, inverse([each.value for each in grads]), grads, inverse, forward)


def record_rearrangement(
    op: str,
    values: Sequence[device.Tensor],
    operands: Sequence[Any],
    forward: RawListFunction,
    inverse: RawListFunction,
) -> list[Tensor]:
    """Record an op that joins or splits tensors, moving each element once. Both functions take and give lists."""
    return record_several(_Rearrangement, op, values, parents_of(operands), (forward, inverse))


def record_join(
    op: str, value: device.Tensor, operands: Sequence[Any], maps: tuple[RawListFunction, RawListFunction]
) -> Tensor:
    """`record_rearrangement` for one result."""
    return record(_Rearrangement, op, value, parents_of(operands), maps)


class _Intercept(Several):
    __slots__ = ()

    def backward(self, grad: Any, wanted: Parents) -> Sequence[device.Tensor | None]:
        gradients = self.saved([each and Tensor(each) for each in self.listed(grad)])
        return [None if each is None else each.value for each in gradients]

    def recorded(self, grad: Any, wanted: Parents) -> Sequence[Tensor | None]:
        gradients: Sequence[Tensor | None] = self.saved(self.listed(grad))
        return gradients


def intercept(
    op: str, tensors: Sequence[Tensor], function: Callable[[list[Tensor | None]], Sequence[Tensor | None]]
) -> list[Tensor]:
    """The same tensors, whose gradients pass through `function` together. One that nothing used is None."""
    return record_several(_Intercept, op, [each.value for each in tensors], parents_of(tensors), function)


def callback(tensor: Tensor, fn: Callable[[], object]) -> Tensor:
    """The same values. Backward calls `fn()` when it reaches them, before the gradient goes on."""

    def calling(grads: list[Tensor | None]) -> list[Tensor | None]:
        fn()
        return grads

    parents = [tensor.node] if thread.recording else None
    return record_several(_Intercept, "callback", [tensor.value], parents, calling)[0]
