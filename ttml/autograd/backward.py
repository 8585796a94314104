"""The backward pass: the plain one of a training step, the one behind `grad`, and the one that is itself recorded."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

import numpy as np

from ttml import device
from ttml.autograd.graph import HiddenRefusal, Identity, ManualResult, Node, Op, RawFunction, thread, unbroadcast
from ttml.device import settings
from ttml.device.card import scopes
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import collectives, elementwise, reductions, unrounded
from ttml.device.runtime.context import current_device
from ttml.device.runtime.ownership import is_exclusive
from ttml.device.settings import lock

if TYPE_CHECKING:
    from ttml.autograd.tensor import Tensor

SHORT_SUM = 4  # so few gradients are added in their own dtype, since rounding costs them little

gradient_nodes: dict[weakref.ref[device.Tensor], Node] = {}
"""What made each `raw_grad` that came from `backward(create_graph=True)`. It goes when that gradient does."""


def with_graph(gradient: device.Tensor, made_by: Sequence[Node | None]) -> device.Tensor:
    """`gradient` as a `raw_grad` that can be differentiated. It is a new object, which no op has saved."""
    key = device.Tensor(gradient.spec, gradient.buffer, gradient.offset)
    gradient_nodes[weakref.ref(key, gradient_nodes.pop)] = Identity(key.spec, "add", made_by)
    return key


def _freed(node: Op) -> RuntimeError:
    return RuntimeError(
        f"backward: This backward function should not be called: the graph of {node.name} was freed by an earlier "
        "backward() or grad(), or by reset_graph(). Pass retain_graph=True to the first call, or detach() values "
        "carried between steps"
    )


class BackwardPass:
    """Visits nodes from the latest to the earliest, without recursion, dropping each gradient once it is used.

    A pass that fails takes back the gradients that it made. A leaf's earlier gradient is added to at once and the old
    one let go, so that accumulating never holds two sets. Only a `reversible` pass keeps it, to take that back too.
    """

    def __init__(self, reversible: bool = False) -> None:
        passes = thread.passes
        self._reversible: bool = reversible or (bool(passes) and passes[-1]._reversible)
        self._added_to: set[Node] = set()
        self._terms: dict[Node, int] = {}
        self._queue: list[tuple[int, Any]] = []
        self._pending: dict[Node, Any] = {}
        self._replaced: list[tuple[Callable[[], Tensor | None], device.Tensor | None]] = []

    def send(self, node: Node, gradient: Any) -> None:
        """Add `gradient` to what `node` will be visited with."""
        earlier, spec = self._pending.get(node), node.spec
        if spec is not None and gradient.spec is not spec:
            gradient = unbroadcast(gradient, spec)
        if earlier is None:
            owner = node.owner() if node.is_leaf and not (self._reversible or node.hooks) else None
            if owner is None or owner.raw_grad is None:
                heappush(self._queue, (node.number, node))
                self._pending[node] = gradient
            else:
                _add_to(owner, gradient)
                self._added_to.add(node)
        elif spec is None:
            self._pending[node] = earlier | gradient
        else:
            self._pending[node] = self._sum(node, earlier, gradient)

    def _sum(self, node: Node, earlier: device.Tensor, gradient: device.Tensor) -> device.Tensor:
        if gradient.spec.dtype is not FLOAT32:
            terms = self._terms[node] = self._terms.get(node, 1) + 1
            if terms > SHORT_SUM:
                return unrounded.accumulate(earlier, gradient)
        return elementwise.add.binary(earlier, gradient)

    def adds_exactly(self, node: Node, gradient: device.Tensor) -> bool:
        """Whether `send` would add `gradient` to an earlier one, in plain float32."""
        earlier = self._pending.get(node)
        is_float32 = earlier is not None and earlier.spec.dtype is gradient.spec.dtype is FLOAT32
        return is_float32 and settings.current().numerics != "hardware"

    def add_to_part(self, node: Node, view_fn: RawFunction, gradient: device.Tensor) -> bool:
        """Add to a view of that earlier gradient in place, unless another holds it too. Returns whether it did."""
        if can_add := is_exclusive([self._pending[node]]):
            part = view_fn(self._pending[node])
            elementwise.add(part, gradient, out=part)
        return can_add

    def start(self, node: Node, gradient: Tensor) -> None:
        self.send(node, gradient.value)

    def forget(self, owner: Tensor, node: Node) -> None:
        """Clear the gradient that the pass starts from, so that the visit does not count it twice."""
        self._replaced.append((node.owner, owner.raw_grad))
        owner.raw_grad = None

    def run(self, retain_graph: bool) -> None:
        passes = thread.passes
        passes.append(self)
        scope = scopes.thread.current
        try:
            self._visit_all(retain_graph)
        except BaseException as error:
            self._pending.clear()
            self.undo()
            owners = [node.owner() for node in self._added_to]
            if len(passes) == 1 and (count := sum(each is not None and each.raw_grad is not None for each in owners)):
                error.add_note(f"backward had already added to {count} earlier gradients; zero them before going on")
            raise
        finally:
            passes.pop()
            scopes.thread.current = scope
            if passes:
                passes[-1]._added_to |= self._added_to
        if passes:
            passes[-1]._replaced += self._replaced

    def on_undo(self, action: Callable[[], None]) -> None:
        """Have `undo` call `action`, in its turn among the gradients that it takes back."""
        self._replaced.append((action, None))

    def undo(self) -> None:
        """Take back the gradients that this pass, and those inside it, made or replaced."""
        while self._replaced:
            reference, before = self._replaced.pop()
            if (owner := reference()) is not None:
                owner.raw_grad = before

    def _visit_all(self, retain_graph: bool) -> None:
        queue, pending, send, on_card = self._queue, self._pending, self.send, current_device.ledger.graph
        scope = None
        while queue:
            node = heappop(queue)[1]
            gradient = pending.pop(node)
            if node.scope is not scope:
                scope = node.scope
                scopes.thread.current = scope.backward
            if node.hooks:
                gradient = _hooked(node, gradient)
            if (owner := node.owner()) is not None:
                if owner.raw_grad is None:  # `_accumulate`, without the cost of the call
                    owner.raw_grad = gradient
                    self._replaced.append((node.owner, None))
                else:
                    self._accumulate(owner, node, gradient)
            if not node.is_leaf:
                if node.saved is None:
                    raise _freed(node)
                parents, place = node.parents, 0
                for result in node.backward(gradient, parents):
                    if result is not None and (parent := parents[place]) is not None:
                        send(parent, result)
                    place += 1  # noqa: SIM113 (`enumerate` and `zip` are slow to start)
                if not retain_graph:
                    node.saved, node.parents = None, ()
                    if on_card:
                        current_device.ledger.release(node)

    def _accumulate(self, owner: Tensor, node: Node, gradient: Any) -> None:
        self._replaced.append((node.owner, owner.raw_grad))
        _add_to(owner, gradient)


def _add_to(owner: Tensor, gradient: device.Tensor) -> None:
    while True:  # again, if another thread's pass got there first
        before = owner.raw_grad
        total = gradient if before is None else unrounded.accumulate(before, gradient)
        with lock:
            if owner.raw_grad is before:
                owner._change_grad(total)
                return


def _hooked(node: Any, gradient: Any) -> Any:
    for hook in list(node.hooks.values()):
        gradient = hook(gradient)
    return gradient


class GradPass(BackwardPass):
    """With `inputs`, visits only what leads to them, and leaves their gradients in `found`, and in no tensor.

    If it `accumulates`, the inputs then get theirs. It is also the pass that looks for anomalies.
    """

    records = False

    def __init__(self, inputs: Collection[Node] | None = None, accumulates: bool = False) -> None:
        super().__init__(reversible=True)
        self.found: dict[Node, Any] = {}
        self._inputs, self._accumulates = inputs, accumulates
        if inputs is not None or self.records:
            current_device.ledger.stop_keeping_stale_graphs()

    def _visit_all(self, retain_graph: bool) -> None:
        queue, pending, inputs = self._queue, self._pending, self._inputs
        needed = None if inputs is None else _leading_to(inputs, pending)
        while queue:
            node = heappop(queue)[1]
            gradient, scopes.thread.current = pending.pop(node), node.scope.backward
            if node.hooks:
                gradient = _hooked(node, gradient)
            if inputs is not None and node in inputs:
                self.found[node] = gradient
            if (inputs is None or type(node) is ManualResult) and (owner := node.owner()) is not None:
                if inputs is not None:  # lent to a node that reads it for itself
                    self.forget(owner, node)
                self._accumulate(owner, node, gradient)
            if node.is_leaf or (needed is not None and not needed(node)):
                continue
            wanted = node.parents
            if needed is not None and not all(map(needed, filter(None, wanted))):
                wanted = [parent if parent and needed(parent) else None for parent in wanted]
            if inputs is not None and node in inputs and not (any(wanted) or node.has_hidden_inputs):
                continue
            if node.saved is None:
                raise _freed(node)
            rule = node.recorded if self.records else node.backward
            for parent, result in zip(wanted, rule(gradient, wanted)):  # noqa: B905
                if parent is not None and result is not None:
                    if thread.detecting:
                        _check_finite(node, result)
                    self.send(parent, result)
            if not retain_graph:
                node.release()
        if inputs is not None:
            self.undo()
        for node, gradient in self.found.items() if self._accumulates else ():
            if (owner := node.owner()) is not None:
                self._accumulate(owner, node, gradient)


def _leading_to(inputs: Collection[Node], outputs: Collection[Node]) -> Callable[[Node], bool]:
    """A test of whether a node lies between `outputs` and one of `inputs`."""
    earliest = max(node.number for node in inputs)
    later: set[Op] = set()
    stack: list[Any] = list(outputs)
    while stack:
        node = stack.pop()
        if node and node.number < earliest and not node.is_leaf and node not in later:
            if node.has_hidden_inputs:
                return lambda node: node.number <= earliest
            later.add(node)
            stack += node.parents
    needed = set(inputs)
    for node in sorted(later, key=operator.attrgetter("number"), reverse=True):
        if node.saved is None or not needed.isdisjoint(node.parents):  # a freed node has forgotten where it led
            needed.add(node)
    return needed.__contains__


class RecordedPass(GradPass):
    """The pass under `create_graph`. Its gradients are Tensors, and what it does to them is recorded."""

    records = True

    def start(self, node: Node, gradient: Tensor) -> None:
        self._made_by = gradient.made_by
        self.send(node, gradient)

    def send(self, node: Node, gradient: Any) -> None:
        earlier, spec = self._pending.get(node), node.spec
        if type(gradient) is device.Tensor:  # from `add_grad`
            gradient = self._made_by(gradient, HiddenRefusal(gradient.spec, "add_backward_node", ()))
        if spec is not None and gradient.value.spec is not spec:
            value = unbroadcast(gradient.value, spec)
            gradient = self._made_by(value, gradient.node and Identity(value.spec, "sum", [gradient.node]))
        if earlier is None:
            heappush(self._queue, (node.number, node))
        elif spec is None:
            gradient = earlier | gradient
        else:
            total, terms = self._sum(node, earlier.value, gradient.value), (earlier.node, gradient.node)
            gradient = self._made_by(total, Identity(total.spec, "add", terms) if any(terms) else None)
        self._pending[node] = gradient

    def run(self, retain_graph: bool) -> None:
        before, thread.recording = thread.recording, True
        try:
            super().run(retain_graph)
        finally:
            thread.recording = before

    def _accumulate(self, owner: Tensor, node: Node, gradient: Tensor) -> None:
        earlier = None if owner.raw_grad is None else gradient_nodes.get(weakref.ref(owner.raw_grad))
        owner._grad_alias = None  # a recorded sum is a new tensor in PyTorch too
        super()._accumulate(owner, node, gradient.value)
        if (earlier or gradient.node) and (self._inputs is None or self._accumulates) and (total := owner.raw_grad):
            owner.raw_grad = with_graph(total, [earlier, gradient.node])


def new_pass(create_graph: bool, inputs: Any = None) -> BackwardPass:
    """The pass that adds to every tensor's gradient, or only to that of `inputs`: a Tensor, or several."""
    if inputs is None:
        return RecordedPass() if create_graph else GradPass() if thread.detecting else BackwardPass()
    nodes = {each.node for each in ([inputs] if hasattr(inputs, "node") else inputs)}
    if not nodes or None in nodes:
        raise RuntimeError("backward: inputs must be one tensor or more, each of which requires a gradient")
    return (RecordedPass if create_graph else GradPass)(nodes, accumulates=True)


class AnomalyError(FloatingPointError, RuntimeError):
    """A gradient has stopped being finite."""


_not_finite = device.Kernel(lambda x: ~np.isfinite(x), "not_finite")


def _check_finite(node: Op, gradient: Any) -> None:
    if current_device.dry or isinstance(gradient, dict):
        return
    flags = _not_finite(getattr(gradient, "value", gradient))
    if count := collectives.all_reduce(reductions.sum(flags), None, "max").item():
        place = "To see the line that called it, run the forward pass under detect_anomaly() too"
        if line := node.origin:
            place = f"It was called at {line.filename}, line {line.lineno}, in {line.name}:\n    {line.line}"
        raise AnomalyError(
            f"backward of {node.name} gave a gradient of shape {gradient.shape} with {count} NaN or infinite values. "
            f"{place}"
        )


@contextmanager
def detect_anomaly(enabled: bool = True) -> Iterator[None]:
    """Inside a `with` block, backward raises `AnomalyError` at the first op whose gradient is not finite.

    The error names the op and the line of the forward pass that called it. Checking every gradient is slow.
    """
    before, thread.detecting = thread.detecting, enabled
    try:
        yield
    finally:
        thread.detecting = before
