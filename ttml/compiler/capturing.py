"""Runs a call once, eagerly, and writes down all that a replay of it has to do."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ttml import device
from ttml.autograd import Tensor, graph, views
from ttml.autograd.graph import Node
from ttml.compiler import gradients
from ttml.compiler.guards import PLAIN, TENSOR_FIELDS, Guard, as_key
from ttml.compiler.operands import Given, Stored, can_write, describe, family, flatten, marks, rebuilt
from ttml.compiler.watching import LiveCall, Seen, Unsupported, Watcher
from ttml.device.kernels.steps import Number, Step, View
from ttml.device.runtime.capture import capture
from ttml.device.runtime.trace import Recording

# Bytes of new tensors. Beyond these Python costs next to nothing, and only fusion makes a replay worth having.
LARGEST, LARGEST_MEAN = 256 << 20, 1 << 20  # in a call, and for each tensor if they add up to an eighth of that
MOST_REPLACED = 8 << 20  # bytes of a large call's old values and gradients, which a replay holds beside the new ones
FREED = -1  # for a result's node: the call ran its backward pass


class Stretch(NamedTuple):
    """What a call does up to a live call, or to its end."""

    given: Given
    seeds: list[int]
    steps: list[Step]
    writes: list[tuple[int, str, Stored | None]]  # the number of a tensor, and which of its attributes becomes what
    live: LiveCall | None = None

    @property
    def changes_nothing(self) -> bool:
        """Whether the call can still start again after it."""
        return not (self.steps or self.writes) and self.live is not None and self.live.function.__name__ == "zero_grad"


class Result(NamedTuple):
    value: Stored
    gradient: Stored | None
    node: int | None


class _Constant:
    """An operand that is no tensor. An object equals only itself, and is held so that no other can take its id."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and as_key(self.value) == as_key(other.value)


class Changed(Unsupported):
    """A reason that may be gone at the next call, as when the first fills a cache."""


def _has_backward(result: Tensor) -> bool:
    return result.node is not None and getattr(result.node, "saved", ()) is not None


class Capture:
    """One watched call of `function`, whose tensor arguments are `arguments`."""

    def __init__(self, seen: Seen, guard: Guard, arguments: Sequence[Tensor]) -> None:
        self.guard, self.recording = guard, Recording()
        self.uses_gradients = "raw_grad" in seen.attributes
        self.stretches: list[Stretch] = []
        self.parts: list[gradients.Part] = []
        self.results: list[int | Result] = []  # a number stands for a tensor that it was given
        self.template: Any = None
        self.writes: list[tuple[int, str]] = []  # those for which `can_write` must hold
        self.heads: list[Node] = []  # of the results that have a backward pass
        self.is_large, self._replaced = False, 0
        self._seen, self._watcher = seen, Watcher(seen, self.recording, self)
        self._tensors = [*guard.tensors, *arguments]
        self._nodes, self._count = [each.node for each in self._tensors], len(self._tensors)
        self._marks = list(map(marks, self._tensors))
        self._start = Node(None).number
        self._begin()

    def _begin(self) -> None:
        raws = list(self.guard.raw_tensors)
        self._given = Given.note(self.recording, describe(self._tensors, self.uses_gradients, raws), raws)
        self._held = raws  # so that no op writes into them
        self._before = [(each.value, each.raw_grad) for each in self._tensors]

    def _end(self) -> None:
        steps, seeds = self.recording.cut(), self._watcher.seeds
        writes: list[tuple[int, str, Stored | None]] = []
        for number, (tensor, before) in enumerate(zip(self._tensors, self._before, strict=True)):
            for name, old in zip(("value", "raw_grad"), before, strict=True):
                if (new := getattr(tensor, name)) is not old:
                    writes.append((number, name, new and Stored.note(self.recording, new)))
                    self._replaced += old.spec.host_bytes if old and steps else 0
                    if name == "value" and old and (new.shape, new.dtype) != (old.shape, old.dtype):
                        self._watcher.refuse("it changes a tensor's shape or dtype")
        if steps and self._watcher.foreign_live_code:
            self._watcher.refuse("it computes after a step that runs your own code")
        is_late = not all(each.changes_nothing for each in self.stretches)
        if is_late and self._seen.handles_errors and any(each.may_raise for each in steps):
            self._watcher.refuse("it might catch an op's error after an optimizer's step")
        self.stretches.append(Stretch(self._given, seeds, steps, writes))
        self._watcher.seeds, self._held, self._before = [], [], []

    def before_live(self) -> None:
        self._end()
        self.recording.is_paused = True
        if len(self._seen.scopes) != self._known:  # no replay can follow, and the step would not free the old weights
            constants, new = self.recording.constants, self.recording.new_buffers
            self.recording.constants = {slot: each for slot, each in constants.items() if each.buffer in new}

    def after_live(self, call: LiveCall, result: Any) -> None:
        self.recording.is_paused = False
        self.stretches[-1] = self.stretches[-1]._replace(live=call)
        _, *options = call.arguments.values()
        if not all(type(each) in PLAIN or isinstance(each, float) for each in options):
            self._watcher.refuse(f"it passes an object to {call.function.__qualname__}")
        if isinstance(result, Tensor):
            self._tensors.append(result)
            self._nodes.append(result.node)
            self._marks.append(marks(result))
        elif result is not None:
            self._watcher.refuse(f"{call.function.__qualname__} returns a {type(result).__name__}")
        self._begin()

    def run(self, function: Callable[[], Any]) -> Any:
        """The function's result, whether or not it can be replayed."""
        self._known, self._mode = len(self._seen.scopes), graph.thread.recording
        return capture(self._watcher.run, function, into=self.recording)[0]

    def finish(self, result: Any, containers: Sequence[Any]) -> None:
        """Write down the result and its backward pass, or raise `Unsupported`. `containers` are the arguments'."""
        watcher, tensors = self._watcher, self._tensors
        if not watcher.problem:
            self._end()
        self._require_no_problem()
        sizes = [spec.host_bytes for spec in self.recording.made.values()]
        flatten(result, returned := list[Tensor](), [], [])
        self.is_large = sum(sizes) > min(LARGEST, max(LARGEST // 8, LARGEST_MEAN * len(sizes)))
        if self.is_large and (self._replaced > MOST_REPLACED or any(map(_has_backward, returned))):
            raise Unsupported("its tensors are large, and a replay would hold more of them at once")
        if len(self._seen.scopes) != self._known:
            raise Changed("it runs code that earlier calls did not")
        if change := self.guard.change():
            raise Changed(f"it changes {change}")
        if list(map(marks, tensors)) != self._marks:
            raise Changed("it changes a tensor's place in the graph, its hooks or its attributes")
        if graph.thread.recording != self._mode:
            raise Unsupported("it changes the gradient mode")
        if watcher.runs_backward and not all(each.is_leaf for each in tensors):
            raise Unsupported("it runs a backward pass, and one of its tensors is the result of an earlier op")
        if any(node.hooks for node in self._nodes if node) and watcher.runs_backward:
            raise Unsupported("one of its tensors has a hook")
        self.writes = sorted({write[:2] for each in self.stretches for write in each.writes})
        if "_grad_alias" not in self._seen.attributes:  # which `.grad` names
            self.writes = [(number, name) for number, name in self.writes if name == "value"]
        if views.separate.__code__ in self._seen.code:  # as `x.data = y` does
            self.writes = [(number, "data" if name == "value" else name) for number, name in self.writes]
        if not all(number < self._count and can_write(tensors[number], name, tensors) for number, name in self.writes):
            raise Changed("it changes a tensor that shares its memory with another")
        self._note_results(result, containers)
        self._require_no_problem()
        steps = [step for each in self.stretches for step in each.steps]
        used = {each for step in steps for each in step.operands if type(each) is Number}
        if len(used) != len(self.recording.numbers) or watcher.seeds:
            raise Unsupported("it draws random numbers on the host")

    def _require_no_problem(self) -> None:
        if problem := self._watcher.problem or self.recording.problem:
            raise Unsupported(problem)

    def _note_results(self, result: Any, containers: Sequence[Any]) -> None:
        returned: list[Tensor] = []
        others: list[Any] = []
        nested: list[Any] = []
        self._shape = flatten(result, returned, others, nested)
        for each in others:
            if type(as_key(each)) is int and id(each) not in self.guard.reached and not isinstance(each, type):
                raise Unsupported(f"it returns a {type(each).__name__}")
        if not {*self.guard.reached, *map(id, containers)}.isdisjoint(map(id, nested)):
            raise Unsupported("it returns a container that it did not make")
        given = {id(each): number for number, each in enumerate(self._tensors)}
        new = [each for each in returned if id(each) not in given]
        families = set(map(family, new))
        if len(families) < len(new) or not families.isdisjoint(map(family, self._tensors)):
            raise Unsupported("a result shares its memory with another tensor")
        for each in new:
            if type(each) is not Tensor or not TENSOR_FIELDS.issuperset(vars(each)) or each._gradient_of is not None:
                raise Unsupported("a result is more than a plain Tensor")
        stored = {id(each): self._stored(each) for each in new}
        heads: list[Any]
        self.heads = heads = [each.node for each in new if _has_backward(each)]
        numbers: dict[Node, int] = {}
        if heads:
            self._watcher.stops = True
            self.parts, numbers = self.run(
                lambda: gradients.capture_parts(self.recording, heads, self._nodes, self._start)
            )
        self.results = [
            given[id(each)]
            if id(each) in given
            else Result(*stored[id(each)], numbers.get(each.node, FREED) if each.node else None)
            for each in returned
        ]
        self.template = rebuilt(result, (Tensor.__new__(Tensor) for _ in returned))

    def _stored(self, tensor: Tensor) -> tuple[Stored, Stored | None]:
        gradient = tensor.raw_grad
        return Stored.note(self.recording, tensor.value), Stored.note(self.recording, gradient) if gradient else None

    def release(self) -> None:
        """Let go of the call's tensors."""
        self._tensors, self._nodes, self._marks, self._held, self._before = [], [], [], [], []
        self.heads = []
        self._watcher = None  # type: ignore[assignment]

    def summary(self) -> Any:
        """What is equal for two captures that do the same. No seed is in it, so a number made from one shows."""

        def listed(steps: Sequence[Step]) -> list[Any]:
            return [
                (plan, [each if type(each) in (View, Number) else _Constant(each) for each in operands], outputs)
                for plan, operands, outputs in steps
            ]

        def called(live: LiveCall | None) -> Any:
            return live and (live.function, as_key(tuple(live.arguments.values())), live.recording)

        return (
            [each._replace(steps=listed(each.steps), live=called(each.live)) for each in self.stretches],
            [each._replace(steps=listed(each.steps)) for each in self.parts],
            [(slot, each.spec, self._contents(each)) for slot, each in self.recording.constants.items()],
            self.results,
            self._shape,
        )

    def _contents(self, constant: device.Tensor) -> Any:
        return constant.stored().tobytes() if constant.buffer in self.recording.new_buffers else constant.buffer
