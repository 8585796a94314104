"""The graph of recorded ops, and the backward pass over it."""

from __future__ import annotations

import heapq
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ttml import device
from ttml.device.card import scopes
from ttml.device.ops import binary, copies, reductions, unrounded, views
from ttml.device.runtime.settings import planner
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

Backward = Callable[[Any], Sequence[device.Tensor | None]]
"""Takes a node's gradient and returns one, or None, for each parent."""


class Owner(Protocol):
    raw_grad: device.Tensor | None


_numbers = itertools.count(0, -1)  # later nodes sort first, and every node is later than its parents
SHORT_SUM = 4  # so few gradients are added in their own dtype, since rounding costs them little


class _ThreadState(threading.local):
    """Each thread records and differentiates on its own, and starts with recording on."""

    def __init__(self) -> None:
        self.recording = True
        self.forwarding = 0  # how many Functions are in their `forward`
        self.nodes: set[weakref.ref[Node]] = set()  # those that ops recorded
        self.passes: list[BackwardPass] = []  # a stack: a backward function may start a pass of its own


thread = _ThreadState()


class Node:
    """One tensor's place in the graph. Nothing here refers strongly to a tensor, so there are no cycles to collect.

    A leaf has no `backward`. An op with several results has one node with no `spec`, whose gradient is a dict from
    result number to gradient, and a child of it for each result.
    """

    __slots__ = ("__weakref__", "backward", "number", "owner", "parents", "scope", "spec")

    def __init__(
        self, spec: Spec | None, backward: Backward | None = None, parents: Sequence[Node | None] = ()
    ) -> None:
        self.spec = spec
        self.backward = backward
        self.parents = parents
        self.scope = scopes.current
        self.number = next(_numbers)
        self.owner: Callable[[], Owner | None] = no_owner
        if backward:
            nodes = thread.nodes
            nodes.add(weakref.ref(self, nodes.discard))

    def release(self) -> None:
        self.backward, self.parents = _released, ()


def no_owner() -> None:
    return None


def _released(gradient: Any) -> Sequence[None]:
    raise RuntimeError(
        "backward: This backward function should not be called: its graph was freed by an earlier backward() or by "
        "reset_graph(). Pass retain_graph=True to the first call, or detach() values carried between steps"
    )


def release_all() -> None:
    """Free what every op that this thread recorded has saved."""
    for reference in list(thread.nodes):
        if node := reference():
            node.release()
    thread.nodes.clear()


@planner
def _fitting(given: Spec, wanted: Spec) -> tuple[Sizes, Sizes]:
    """The axes of a gradient that broadcasting stretched, and its shape once they are summed and any extra are gone."""
    shape = given.shape
    aligned = (1,) * (len(shape) - len(wanted.shape)) + wanted.shape
    stretched = tuple(axis for axis in range(-len(shape), 0) if aligned[axis] == 1 != shape[axis])
    kept = range(-min(len(shape), len(wanted.shape)), 0)
    return stretched, tuple(1 if axis in stretched else shape[axis] for axis in kept)


def fit(gradient: device.Tensor, spec: Spec) -> device.Tensor:
    """Give a gradient its tensor's shape and dtype. This is the one place where broadcasting is undone."""
    if gradient.spec.shape != spec.shape:
        stretched, shape = _fitting(gradient.spec, spec)
        if stretched:
            gradient = reductions.reduce("sum", "sum", gradient, stretched, True, spec.dtype)
        if gradient.spec.shape != shape:
            gradient = views.regroup(gradient, shape)
        if shape != spec.shape:
            gradient = views.broadcast_to(gradient, spec.shape)
    return gradient if gradient.spec.dtype is spec.dtype else copies.typecast(gradient, spec.dtype)


def passing_on(gradient: device.Tensor) -> Sequence[device.Tensor]:
    """The `backward` of a node that hands its gradient to its one parent."""
    return (gradient,)


class BackwardPass:
    """Visits nodes from the latest to the earliest, without recursion, dropping each gradient once it is used.

    A pass that fails takes back the gradients that it made. A leaf's earlier gradient is added to at once and the old
    one let go, so that accumulating never holds two sets. Only a `reversible` pass keeps it, to take that back too.
    """

    def __init__(self, reversible: bool = False) -> None:
        self._reversible: bool = reversible or any(outer._reversible for outer in thread.passes)
        self._added_to: set[Node] = set()
        self._terms: dict[Node, int] = {}
        self._queue: list[tuple[int, Node]] = []
        self._pending: dict[Node, Any] = {}
        self._replaced: list[tuple[Callable[[], Owner | None], device.Tensor | None]] = []

    def send(self, node: Node, gradient: Any) -> None:
        """Add `gradient` to what `node` will be visited with."""
        earlier, spec = self._pending.get(node), node.spec
        if spec is not None and gradient.spec is not spec:
            gradient = fit(gradient, spec)
        if earlier is None:
            owner = node.owner() if node.backward is None and not self._reversible else None
            if owner is None or owner.raw_grad is None:
                heapq.heappush(self._queue, (node.number, node))
                self._pending[node] = gradient
            else:
                owner.raw_grad = unrounded.accumulate(owner.raw_grad, gradient)
                self._added_to.add(node)
        elif spec is None:
            self._pending[node] = earlier | gradient
        else:
            terms = self._terms[node] = self._terms.get(node, 1) + 1
            self._pending[node] = (binary.add if terms <= SHORT_SUM else unrounded.accumulate)(earlier, gradient)

    def start_from(self, owner: Owner, node: Node, gradient: device.Tensor) -> None:
        """Send the gradient that `owner` holds already, so that the visit does not count it twice."""
        self._replaced.append((node.owner, gradient))
        owner.raw_grad = None
        self.send(node, gradient)

    def run(self, retain_graph: bool) -> None:
        passes = thread.passes
        passes.append(self)
        scope = scopes.current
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
            scopes.current = scope
            if passes:
                passes[-1]._added_to |= self._added_to
        if passes:
            passes[-1]._replaced += self._replaced

    def undo(self) -> None:
        """Take back the gradients that this pass, and those inside it, made or replaced."""
        while self._replaced:
            reference, before = self._replaced.pop()
            if (owner := reference()) is not None:
                owner.raw_grad = before

    def _visit_all(self, retain_graph: bool) -> None:
        queue, pending, replaced, send = self._queue, self._pending, self._replaced, self.send
        while queue:
            node = heapq.heappop(queue)[1]
            gradient, scopes.current = pending.pop(node), node.scope.backward
            if (owner := node.owner()) is not None:
                before = owner.raw_grad
                replaced.append((node.owner, before))
                owner.raw_grad = gradient if before is None else unrounded.accumulate(before, gradient)
            if node.backward is not None:
                for parent, result in zip(node.parents, node.backward(gradient), strict=True):
                    if parent is not None and result is not None:
                        send(parent, result)
                if not retain_graph:
                    node.release()
