"""The graph of recorded ops, and the backward pass over it."""

from __future__ import annotations

import heapq
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ttml import device
from ttml.device.ops import binary, copies, reductions, views
from ttml.device.spec import Spec

Backward = Callable[[Any], Sequence[device.Tensor | None]]
"""Takes a node's gradient and returns one, or None, for each parent."""


class Owner(Protocol):
    def _accumulate(self, gradient: device.Tensor) -> None: ...


_numbers = itertools.count(0, -1)  # later nodes sort first, and every node is later than its parents
_recorded: set[weakref.ref[Node]] = set()


class Node:
    """One tensor's place in the graph. Nothing here refers strongly to a tensor, so there are no cycles to collect.

    A leaf has no `backward`. An op with several results has one node with no `spec`, whose gradient is a dict from
    result number to gradient, and a child of it for each result.
    """

    __slots__ = ("__weakref__", "backward", "number", "owner", "parents", "spec")

    def __init__(
        self, spec: Spec | None, backward: Backward | None = None, parents: Sequence[Node | None] = ()
    ) -> None:
        self.spec = spec
        self.backward = backward
        self.parents = parents
        self.number = next(_numbers)
        self.owner: Callable[[], Owner | None] = no_owner
        if backward:
            _recorded.add(weakref.ref(self, _recorded.discard))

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
    """Free what every recorded op saved."""
    for reference in list(_recorded):
        if node := reference():
            node.release()
    _recorded.clear()


def fit(gradient: device.Tensor, spec: Spec) -> device.Tensor:
    """Give a gradient its tensor's shape and dtype. This is the one place where broadcasting is undone."""
    shape, wanted = gradient.spec.shape, spec.shape
    if shape != wanted:
        aligned = (1,) * (len(shape) - len(wanted)) + wanted
        stretched = tuple(axis for axis in range(-len(shape), 0) if aligned[axis] == 1 != shape[axis])
        if stretched:
            gradient = reductions.sum(gradient, stretched, keepdim=True, dtype=spec.dtype)
        if len(shape) > len(wanted):
            gradient = views.regroup(gradient, gradient.shape[len(shape) - len(wanted) :])
        gradient = views.broadcast_to(gradient, wanted)
    return copies.typecast(gradient, spec.dtype)


class BackwardPass:
    """Visits nodes from the latest to the earliest, without recursion, dropping each gradient once it is used."""

    running: list[BackwardPass] = []  # noqa: RUF012 (a stack: a backward function may start a pass of its own)

    def __init__(self) -> None:
        self._queue: list[tuple[int, Node]] = []
        self._pending: dict[Node, Any] = {}

    def send(self, node: Node, gradient: Any) -> None:
        """Add `gradient` to what `node` will be visited with. With None it is visited all the same."""
        if node not in self._pending:
            heapq.heappush(self._queue, (node.number, node))
            self._pending[node] = None
        if gradient is None:
            return
        earlier = self._pending[node]
        if node.spec is None:
            self._pending[node] = gradient if earlier is None else earlier | gradient
            return
        if gradient.spec is not node.spec:
            gradient = fit(gradient, node.spec)
        self._pending[node] = gradient if earlier is None else binary.add(earlier, gradient)

    def run(self, retain_graph: bool) -> None:
        self.running.append(self)
        try:
            while self._queue:
                self._visit(heapq.heappop(self._queue)[1], retain_graph)
        finally:
            self.running.pop()

    def _visit(self, node: Node, retain_graph: bool) -> None:
        gradient = self._pending.pop(node)
        backward, parents = node.backward, node.parents
        if backward is _released:
            _released(gradient)
        if gradient is not None and (owner := node.owner()) is not None:
            owner._accumulate(gradient)
        if backward is None or (gradient is None and node.spec is not None):
            return
        results = backward(gradient)
        if not retain_graph:
            node.release()
        for parent, result in zip(parents, results, strict=True):
            if parent is not None and (result is not None or parent.spec is None):
                self.send(parent, result)
