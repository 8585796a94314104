"""An op of several launches as one command, once it has seen its operands' specs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ttml.device.kernels.steps import Slots, View
from ttml.device.runtime.capture import capture
from ttml.device.runtime.context import current_device
from ttml.device.runtime.trace import Recording, Trace
from ttml.device.settings import planner, special
from ttml.device.tensor import Tensor

Op = TypeVar("Op", bound=Callable[..., Tensor | Sequence[Tensor | None]])


class _Replay:
    """Of one op on one set of specs. The first call only plans, so that a shape that never returns costs no trace."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.is_seen = function, False
        self.recorded: tuple[Trace, Slots, Any] | None = None

    def record(self, arguments: Sequence[Any], tensors: Sequence[Tensor]) -> Any:
        seen, self.is_seen = self.is_seen, True
        if not seen or len({each.buffer for each in tensors}) < len(tensors):  # a slot stands for one buffer
            return self.function(*arguments)
        recording = Recording(writes_only_new=True)
        for each in tensors:
            recording.give(each)
        result, _ = capture(self.function, *arguments, into=recording)
        is_one = type(result) is Tensor
        views = [each and recording.view(each) for each in ([result] if is_one else result)]
        trace = Trace(recording.cut(), recording.made, {each.slot for each in views if each})
        for each in recording.constants.values():  # such as a table of places, which only the host goes on holding
            current_device.ledger.free(each.buffer)
        self.recorded = trace, recording.constants, views[0] if is_one else views
        return result


@planner
def _replay_of(function: Callable[..., Any], *key: Any) -> _Replay:
    return _Replay(function)


def replayed(function: Op) -> Op:
    """Decorates an op that launches the same jobs whenever its tensors have the same specs and the rest are equal.

    It takes no keywords, writes only into tensors that it makes, and reads no value on the host.
    """

    @functools.wraps(function)
    def op(*arguments: Any) -> Any:
        if special:
            return function(*arguments)
        tensors, key = [], []
        for each in arguments:
            if type(each) is Tensor:
                tensors.append(each)
                each = each.spec
            key.append(each)
        replay = _replay_of(function, *key)
        if replay.recorded is None:
            return replay.record(arguments, tensors)
        trace, constants, results = replay.recorded
        slots = dict(enumerate(tensors)) | constants
        trace.run(slots)
        return results.of(slots) if type(results) is View else [each and each.of(slots) for each in results]

    return cast(Op, op)
