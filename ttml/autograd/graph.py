"""The graph of recorded ops. Nothing in it refers strongly to a Tensor, so there are no cycles to collect."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ttml import device
from ttml.device.card import scopes
from ttml.device.ops import copies, creation, reductions, views
from ttml.device.runtime import dry
from ttml.device.runtime.context import current_device
from ttml.device.settings import planner, special
from ttml.device.tensor import view_of
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

if TYPE_CHECKING:
    from ttml.autograd.backward import BackwardPass
    from ttml.autograd.tensor import Tensor

Parents = Sequence[Any]
"""A node for each of an op's operands, with None for one that gets no gradient."""

RawFunction = Callable[[device.Tensor], device.Tensor]

_numbers = itertools.count(0, -1)  # later nodes sort first, and every node is later than its parents
SWEEP_EVERY = 257  # nodes
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _ThreadState(threading.local):
    """Each thread records and differentiates on its own, and starts with recording on."""

    def __init__(self) -> None:
        self.recording = True
        self.detecting = False  # anomalies
        self.nodes: list[weakref.ref[Op]] = []  # for `release_all`; some are dead
        self.live = 0  # how many were not, when they were last swept
        self.passes: list[BackwardPass] = []  # a stack: a backward function may start a pass of its own


thread = _ThreadState()


def no_owner() -> None:
    return None


@dry.restored
class Node:
    """One tensor's place in the graph. A plain Node is a leaf's."""

    __slots__ = ("__weakref__", "hooks", "number", "owner", "scope", "spec")
    is_leaf = True

    def __init__(self, spec: Spec | None) -> None:
        self.spec = spec
        self.scope = scopes.thread.current
        self.number = next(_numbers)
        self.owner: Callable[[], Tensor | None] = no_owner
        self.hooks: dict[object, Callable[[Any], Any]] | None = None


class Op(Node):
    """The node of an op's result. A subclass is a kind of gradient rule, and `saved` is what that rule reads.

    An op with several results has one node with no `spec`, whose gradient is a dict from result number to gradient,
    and a `Result` for each.
    """

    __slots__ = ("name", "origin", "parents", "saved")
    is_leaf = False
    has_hidden_inputs = False  # whether the rule may send gradients to nodes that are not among its parents

    def __init__(self, spec: Spec | None, name: str, parents: Parents, saved: Any = ()) -> None:
        self.spec = spec  # Node's fields are set here, since a call would add a twentieth to a small op
        self.scope = scopes.thread.current
        self.number = number = next(_numbers)
        self.owner = no_owner
        self.hooks = None
        self.name = name
        self.parents = parents
        self.saved = saved  # None once it is freed
        self.origin = _users_line() if thread.detecting else None
        thread.nodes.append(weakref.ref(self))
        if not number % SWEEP_EVERY and len(thread.nodes) > 2 * thread.live:  # cheaper than a callback for each
            thread.nodes = [reference for reference in thread.nodes if reference()]
            thread.live = len(thread.nodes)

    def backward(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        """From a raw gradient, a raw one for each `wanted` parent. They may ignore broadcasting and dtype."""
        raise NotImplementedError

    def recorded(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        """`backward` on Tensors, so that it is itself recorded."""
        return self.backward(grad, wanted)

    def release(self) -> None:
        self.saved, self.parents = None, ()
        if current_device.ledger.graph:
            current_device.ledger.release(self)

    def __repr__(self) -> str:
        return f"<backward of {self.name}>"


def _users_line() -> traceback.FrameSummary | None:
    """The innermost line on the stack that is not ttml's own."""
    for frame, line in traceback.walk_stack(None):
        if not frame.f_code.co_filename.startswith(_PACKAGE):
            return traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name, lookup_line=False)
    return None


def release_all() -> None:
    """Free what every op that this thread recorded has saved."""
    for reference in list(thread.nodes):
        if node := reference():
            node.release()
    thread.nodes, thread.live = [], 0
    current_device.ledger.reset_graph()


class Identity(Op):
    """Hands its gradient to every parent: the rule of a sum, a broadcast or a cast."""

    __slots__ = ()

    def backward(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        return (grad,) * len(wanted)


class Result(Op):
    """One of an op's several results. `saved` is its number."""

    __slots__ = ()

    def backward(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        return ({self.saved: grad},)


class Linear(Op):
    """An op that is linear in each parent. `saved` has a pair of raw functions for each: the map and its transpose.

    The transpose is the gradient rule. It is linear too, and its own rule is the map, so the pair serves any order.
    """

    __slots__ = ()

    def backward(self, grad: device.Tensor, wanted: Parents) -> Sequence[device.Tensor | None]:
        if len(wanted) == 1:
            return (self.saved[0][1](grad),)
        return [parent and transpose(grad) for parent, (_, transpose) in zip(wanted, self.saved, strict=True)]

    def recorded(self, grad: Tensor, wanted: Parents) -> Sequence[Tensor | None]:
        pairs = zip(wanted, self.saved, strict=True)
        return [parent and _transposed(self.name, grad, parent, *pair) for parent, pair in pairs]


def _transposed(op: str, grad: Tensor, parent: Any, forward: RawFunction, transpose: RawFunction) -> Tensor:
    spec = parent.spec

    def whole(g: device.Tensor) -> device.Tensor:
        return unbroadcast(transpose(g), spec)

    value = whole(grad.value)
    return grad.made_by(value, grad.node and Linear(value.spec, op, [grad.node], [(whole, forward)]))


class Part(Op):
    """A view that leaves elements out, whose gradient is zero. `saved` has its function and the whole's spec."""

    __slots__ = ()

    def backward(self, grad: device.Tensor, wanted: Parents) -> Sequence[device.Tensor | None]:
        (view_fn, spec), backward = self.saved, thread.passes[-1]
        if not backward.adds_exactly(wanted[0], grad):
            return (_padded(self.name, view_fn, spec, grad),)
        if not special and backward.add_to_part(wanted[0], view_fn, grad):
            return ()
        return (_padded(self.name, view_fn, spec, grad, -0.0),)  # adding this zero changes no bit either

    def recorded(self, grad: Tensor, wanted: Parents) -> Sequence[Tensor | None]:
        padded = functools.partial(_padded, self.name, *self.saved)
        return (_transposed(self.name, grad, wanted[0], self.saved[0], padded),)


def _padded(op: str, view_fn: RawFunction, spec: Spec, part: device.Tensor, zero: float = 0.0) -> device.Tensor:
    whole = creation.full(spec.shape, zero, part.spec.dtype, spec.layout, copies.channels_order(spec))
    copies.copy_into(view_fn(whole), part, f"{op}_backward")
    return whole


def unchanged(x: device.Tensor) -> device.Tensor:
    """The map, and the transpose, of an operand that is only added or broadcast."""
    return x


class Refusal(Op):
    """Stands where a gradient was computed on raw tensors, and so cannot be differentiated in its turn."""

    __slots__ = ()

    def backward(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        raise RuntimeError(f"{self.name} has no second derivative, because its backward works on raw tensors")


class HiddenRefusal(Refusal):
    __slots__ = ()
    has_hidden_inputs = True


class Manual(Op):
    """tt-train's node. `saved` is a function that reads its results' `get_grad()` and calls its inputs' `add_grad`."""

    __slots__ = ()
    has_hidden_inputs = True

    def backward(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        self.saved()
        return ()


class ManualResult(Op):
    """A result of a `Manual` node, which needs only to be woken."""

    __slots__ = ()

    def backward(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        return ({},)


@planner
def _unbroadcasting(given: Spec, wanted: Spec) -> Sizes | Spec:
    """The axes of a gradient that broadcasting stretched, or if there are none, its view in the wanted shape."""
    shape, extra = given.shape, max(len(given.shape) - len(wanted.shape), 0)
    aligned = (1,) * extra + wanted.shape
    stretched = tuple(axis for axis in range(-len(shape), 0) if aligned[axis] == 1 != shape[axis])
    return stretched or views.broadcast_spec(given.view(shape[extra:], given.strides[extra:]), wanted.shape)


def unbroadcast(gradient: device.Tensor, spec: Spec) -> device.Tensor:
    """Give a gradient its tensor's shape and dtype. This is the one place where broadcasting is undone."""
    while gradient.spec.shape != spec.shape:
        found = _unbroadcasting(gradient.spec, spec)
        if isinstance(found, Spec):
            gradient = view_of(gradient, found)
        else:
            gradient = reductions.sum_gradient(gradient, found, spec.dtype)
    return gradient if gradient.spec.dtype is spec.dtype else copies.typecast(gradient, spec.dtype)
