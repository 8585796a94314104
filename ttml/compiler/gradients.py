"""The backward pass of a compiled call whose results are differentiated outside it."""

import functools
import heapq
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ttml import device
from ttml.autograd import graph, recording
from ttml.autograd.backward import BackwardPass
from ttml.autograd.graph import Node, Op, Parents
from ttml.compiler.operands import Stored
from ttml.compiler.watching import Unsupported
from ttml.device.kernels.steps import Slots, Step
from ttml.device.ops import copies, creation
from ttml.device.runtime.context import current_device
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
    terms: list[tuple[int, Stored]]  # what those are the sums of, in order, each with its parent's place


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

    def __init__(self, head: Op, is_end: Callable[[Node], bool], into: Recording) -> None:
        super().__init__(reversible=True)
        self.found: dict[Node, device.Tensor] = {}
        self.terms: list[tuple[Node, Stored]] = []
        self._head, self._is_end, self._into = head, is_end, into

    def send(self, node: Node, gradient: Any) -> None:
        if node is self._head or not self._is_end(node):
            super().send(node, gradient)
        else:
            assert node.spec is not None
            gradient = graph.unbroadcast(gradient, node.spec)
            self.terms.append((node, Stored.note(self._into, gradient)))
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
        gradient = into.give(ones), ones.spec
        backward = _PartPass(head, lambda node: node in numbers or node.number > start, into)
        backward.send(head, ones)
        backward.run(retain_graph=True)
        backward.undo()
        if not numbers.keys() >= backward.found.keys():
            raise Unsupported("a gradient goes to a tensor that it cannot find")
        stored = [Stored.note(into, each) for each in backward.found.values()]
        places = {node: place for place, node in enumerate(backward.found)}
        terms = [(places[node], term) for node, term in backward.terms]
        parts.append(Part(head.spec, gradient, into.cut(), [numbers[node] for node in places], stored, terms))
    return parts, numbers


class PartTrace:
    """Replays a `Part`. `saves` are the slots of the forward pass that it reads."""

    def __init__(self, part: Part, made: Mapping[int, Spec]) -> None:
        self.part, self._made = part, made
        results = {slot for each in part.results for slot in each.slots()}
        self.summing = Trace(part.steps, made, results)
        own = {each.slot for step in part.steps for each in step.outputs}
        self.saves = sorted((self.summing.reads | results) - own - {part.gradient[0]})
        self.summed = [place for place, count in Counter(place for place, _ in part.terms).items() if count > 1]

    @functools.cached_property
    def by_terms(self) -> Trace:
        return Trace(self.part.steps, self._made, {slot for _, each in self.part.terms for slot in each.slots()})

    def node(self, slots: Slots, nodes: Sequence[Node | None]) -> Op:
        saved = self, {slot: slots[slot] for slot in self.saves}
        return Replayed(self.part.spec, "compile", [nodes[number] for number in self.part.parents], saved)


class Replayed(Op):
    """The node of a `Part`. `saved` is its `PartTrace`, and the slots that this reads."""

    __slots__ = ()

    def backward(self, grad: device.Tensor, wanted: Parents) -> Sequence[device.Tensor | None]:
        if current_device.observers and current_device.is_watched():
            raise RuntimeError(
                "compile: a profile began after a replayed forward pass, whose backward pass has no card programs "
                "to show it; begin the profile before the forward pass"
            )
        (replay, saved), backward = self.saved, graph.thread.passes[-1]
        slot, spec = replay.part.gradient
        slots = {**saved, slot: grad if grad.spec is spec else copies.copy_into(allocate(spec), grad)}
        if not any(_has_gradient(wanted[place], backward) for place in replay.summed):
            replay.summing.run(slots)
            return [each.of(slots) for each in replay.part.results]
        replay.by_terms.run(slots)  # they join the earlier gradient one by one, and so round as they do eagerly
        for place, term in replay.part.terms:
            if wanted[place]:
                backward.send(wanted[place], term.of(slots))
        return [None] * len(wanted)

    def recorded(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        raise RuntimeError(
            "create_graph: a compiled call has no second derivative from outside; "
            "take the gradient inside the compiled function, or do not compile it"
        )


def _has_gradient(node: Node | None, backward: BackwardPass) -> bool:
    owner = node.owner() if node else None
    return node in backward._pending or (owner is not None and owner.raw_grad is not None)
