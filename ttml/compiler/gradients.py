"""The backward pass of a compiled call whose results are differentiated outside it."""

import heapq
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ttml import device
from ttml.autograd import graph, recording
from ttml.autograd.backward import BackwardPass
from ttml.autograd.graph import Node, Op, Parents
from ttml.compiler.operands import Stored
from ttml.compiler.watching import Unsupported
from ttml.device.kernels.steps import Slots, Step
from ttml.device.ops import copies, creation
from ttml.device.runtime.launch import allocate
from ttml.device.runtime.trace import Recording, Trace
from ttml.device.tensor.spec import Spec


class Part(NamedTuple):
    """A stretch of the graph with one way in, which is one node in a replay.

    Nodes are numbered: first those of the tensors that the call was given, and then the parts.
    """

    spec: Spec
    gradient: tuple[int, Spec]  # the slot that it starts from
    steps: list[Step]
    parents: list[int]
    results: list[Stored]  # a gradient for each parent


def _heads(results: Sequence[Op], is_inside: Callable[[Node], bool]) -> list[Op]:
    """The nodes at which parts begin, earliest first: the results, and where the ways from two parts meet.

    An op with several results begins no part. Each part that reaches it runs its rule, on the gradients that it has.
    """
    heads: list[Op] = []
    parts: dict[Op, set[Op]] = {node: set() for node in results}  # those that reach each node
    waiting = sorted((node.number, node) for node in parts)
    while waiting:
        node = heapq.heappop(waiting)[1]
        if node.is_leaf and not (node in results or node.hooks):  # the call made it, and nothing outside can see it
            continue
        if node.is_leaf or node.saved is None:
            raise Unsupported("it returns a leaf that it made, or a result whose graph has been freed")
        if node.hooks or node.has_hidden_inputs or isinstance(node, recording._Intercept):
            raise Unsupported(f"the backward pass of {node.name} runs a hook or a callback")
        if node in results or (len(parts[node]) > 1 and node.spec):
            heads.append(node)
            parts[node] = {node}
        for parent in filter(is_inside, filter(None, node.parents)):
            if parent not in parts:
                heapq.heappush(waiting, (parent.number, parent))
            parts.setdefault(parent, set()).update(parts[node])
    return heads[::-1]


class _PartPass(BackwardPass):
    """Stops at the `ends`, and leaves their gradients in `found`."""

    def __init__(self, head: Op, is_end: Callable[[Node], bool]) -> None:
        super().__init__(reversible=True)
        self.found: dict[Node, device.Tensor] = {}
        self._head, self._is_end = head, is_end

    def send(self, node: Node, gradient: Any) -> None:
        if node is self._head or not self._is_end(node):
            super().send(node, gradient)
        else:
            assert node.spec is not None
            gradient = graph.unbroadcast(gradient, node.spec)
            self.found[node] = self._sum(node, self.found[node], gradient) if node in self.found else gradient


def capture_parts(
    into: Recording, results: Sequence[Op], given: Sequence[Node | None], start: int
) -> tuple[list[Part], dict[Node, int]]:
    """Run the backward pass of each part on ones, leaving no mark. Returns them, and the number of each node.

    The nodes that are later than number `start` are the call's own.
    """
    heads = _heads(results, lambda node: node.number < start)
    numbers = {node: number for number, node in enumerate([*given, *heads]) if node}
    parts = []
    for head in heads:
        assert head.spec is not None
        ones = creation.full(head.spec.shape, 1, head.spec.dtype, head.spec.layout)
        into.cut()
        gradient, backward = (into.give(ones), ones.spec), _PartPass(head, lambda n: n in numbers or n.number > start)
        backward.send(head, ones)
        backward.run(retain_graph=True)
        backward.undo()
        if not numbers.keys() >= backward.found.keys():
            raise Unsupported("a gradient goes to a tensor that it cannot find")
        stored = [Stored.note(into, each) for each in backward.found.values()]
        parts.append(Part(head.spec, gradient, into.cut(), [numbers[node] for node in backward.found], stored))
    return parts, numbers


class Replayed(Op):
    """The node of a `Part`. `saved` is the part, its trace, and the slots that this reads."""

    __slots__ = ()

    def backward(self, grad: device.Tensor, wanted: Parents) -> Sequence[device.Tensor]:
        part, trace, saved = self.saved
        slot, spec = part.gradient
        slots = {**saved, slot: grad if grad.spec is spec else copies.copy_into(allocate(spec), grad)}
        trace.run(slots)
        return [each.of(slots) for each in part.results]

    def recorded(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        raise RuntimeError(
            "create_graph: a compiled call has no second derivative from outside; "
            "take the gradient inside the compiled function, or do not compile it"
        )


def node_for(part: Part, trace: Trace, saves: Sequence[int], slots: Slots, nodes: Sequence[Node | None]) -> Op:
    saved = part, trace, {slot: slots[slot] for slot in saves}
    return Replayed(part.spec, "compile", [nodes[number] for number in part.parents], saved)
