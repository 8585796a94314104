"""Does what a captured call did, on this call's tensors."""

from collections.abc import Sequence
from typing import Any

from ttml import device
from ttml.autograd import Tensor
from ttml.autograd.context import context
from ttml.autograd.graph import Op
from ttml.compiler import gradients
from ttml.compiler.capturing import FREED, Capture, Result
from ttml.compiler.operands import can_write, describe, rebuilt
from ttml.device.kernels.steps import Slots
from ttml.device.runtime.trace import LargeTrace, Trace

MISS = object()


class Refused(Exception):
    """An op refused its values before anything had changed. The argument is the list of the seeds that were drawn."""


class _Drawing(dict[int, Any]):
    """Slots that draw each seed when it is first needed, so that an error leaves the later ones undrawn."""

    def __init__(self, slots: Slots, waiting: Sequence[int]) -> None:
        super().__init__(slots)
        self._waiting = iter(waiting)

    def __missing__(self, wanted: int) -> Any:
        for slot in self._waiting:
            self[slot] = context.next_seed()
            if slot == wanted:
                return self[slot]
        raise KeyError(wanted)


class Replay:
    def __init__(self, capture: Capture) -> None:
        self.guard, self._uses_gradients = capture.guard, capture.uses_gradients
        self._results, self._template = capture.results, capture.template
        self._constants, made = capture.recording.constants, capture.recording.made
        self._own_tensors = frozenset(map(id, self.guard.tensors))

        self._parts = [gradients.PartTrace(part, made) for part in capture.parts]
        wanted = {slot for part in self._parts for slot in part.saves}
        for result in self._results:
            if isinstance(result, Result):
                wanted.update(result.value.slots(), result.gradient.slots() if result.gradient else ())
        self._stretches: list[Any] = []
        for stretch in reversed(capture.stretches):
            later = frozenset(wanted)
            wanted.update(slot for _, _, stored in stretch.writes if stored for slot in stored.slots())
            trace = (LargeTrace if capture.is_large else Trace)(stretch.steps, made, wanted)
            wanted |= trace.reads
            is_read = bool(stretch.steps or stretch.writes) or not wanted.isdisjoint(stretch.given.slots)
            self._stretches.insert(0, (stretch, trace, is_read, later))
        self._written = capture.writes
        self.traces = [*(each[1] for each in self._stretches), *(part.summing for part in self._parts)]

    def __call__(self, arguments: Sequence[Tensor]) -> Any:
        """The call's result, or `MISS` if it must run eagerly after all, in which case nothing has changed."""
        tensors = [*self.guard.tensors, *arguments]
        if not (self.guard.holds() and self._own_tensors.isdisjoint(map(id, arguments))):
            return MISS
        if not all(can_write(tensors[number], name, tensors) for number, name in self._written):
            return MISS
        slots: Slots = dict(self._constants)
        can_start_again, is_first = True, True
        for stretch, trace, is_read, later in self._stretches:
            if is_first or is_read:
                raws = list(self.guard.raw_tensors)
                if not stretch.given.fit(kinds := describe(tensors, self._uses_gradients, raws), raws):
                    if can_start_again:
                        return MISS
                    raws = stretch.given.reordered(kinds, raws)
                slots.update(zip(stretch.given.slots, raws, strict=True))
                del raws
            if stretch.seeds:
                slots = _Drawing(slots, stretch.seeds)
            try:
                if trace.steps:
                    trace.run(slots)
            except Exception as error:
                if can_start_again:
                    raise Refused([slots[slot] for slot in stretch.seeds if slot in slots]) from error
                raise
            if stretch.seeds:
                slots[stretch.seeds[-1]]  # draws any that only the backward pass or a dropped launch would read
            for number, name, stored in stretch.writes:
                if name == "value":
                    tensors[number].set_value(stored.of(slots))
                else:
                    tensors[number].raw_grad = stored and stored.of(slots)
            if stretch.live:
                slots = {slot: slots[slot] for slot in later.intersection(slots)}  # so that a step frees old weights
                if (result := stretch.live()) is not None:
                    tensors.append(result)
                can_start_again, is_first = can_start_again and stretch.changes_nothing, False
        return rebuilt(self._template, iter(self._returned(tensors, slots)))

    def _returned(self, tensors: Sequence[Tensor], slots: Slots) -> list[Tensor]:
        nodes = [each.node for each in tensors] if self._parts else []
        for part in self._parts:
            nodes.append(part.node(slots, nodes))
        returned = []
        for result in self._results:
            if not isinstance(result, Result):
                returned.append(tensors[result])
                continue
            value: device.Tensor = result.value.of(slots)
            node = Op(value.spec, "compile", (), None) if result.node == FREED else None
            returned.append(
                tensor := Tensor.made_by(value, node or (None if result.node is None else nodes[result.node]))
            )
            if result.gradient:
                tensor.raw_grad = result.gradient.of(slots)
        return returned
