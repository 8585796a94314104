"""Decides, at each call of a compiled function, whether to replay it, capture it or only run it."""

import functools
import sys
import threading
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ttml.autograd import Tensor, graph
from ttml.autograd.backward import gradient_nodes
from ttml.autograd.context import repeating
from ttml.compiler.capturing import Capture, Changed
from ttml.compiler.guards import TENSOR_FIELDS, Guard
from ttml.compiler.operands import flatten
from ttml.compiler.replaying import MISS, Refused, Replay
from ttml.compiler.watching import Seen, Unsupported
from ttml.device.runtime.context import current_device
from ttml.device.settings import active

SIGNATURES_KEPT = 32
VARIANTS_KEPT = 4  # for each signature: training and evaluation, with gradients to add to and without
TRIES = 12  # captures of one signature with no replay between them
CAPTURES = 48  # that a function may make before replays have paid for them
REPLAYS_PER_CAPTURE = 16  # that pay for one


@dataclass
class _Signature:
    """What is known of calls with one kind of arguments."""

    replays: list[Replay] = field(default_factory=list)
    summaries: list[Any] = field(default_factory=list)  # of captures that wait for one that agrees with them
    tries: int = 0
    reason: str = ""
    is_eager: bool = False

    def give_up(self, error: Exception) -> None:
        """Whatever goes wrong in a capture, as with an op that has no gradient, the eager call is still right."""
        self.reason = str(error) if isinstance(error, Unsupported) else f"capturing it raised {error!r}"
        self.is_eager = not isinstance(error, Changed)

    def on_gradient(self, gradient: Any) -> Any:
        """A hook on the results of a captured call. Under `create_graph` the gradient is a Tensor."""
        if isinstance(gradient, Tensor):
            self.replays, self.is_eager, self.reason = [], True, "its gradient is differentiated in its turn"
        return gradient


class Compiled:
    """A function that is replayed where that is safe.

    `replays` and `captures` count the calls of each kind. `reason` says why the latest call was not a replay.
    """

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.replays = self.captures = 0
        self.reason = "it has not been called"
        self._seen = Seen()
        self._signatures: dict[Any, _Signature] = {}
        self._busy = threading.Lock()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.__wrapped__,)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        is_plain = not (current_device.special or active.limited or graph.thread.detecting or gradient_nodes)
        if not is_plain or self._busy.locked():
            self.reason = "it is inside another call, a profile, a dry run or a mesh, or the card's limits are on"
            return self.__wrapped__(*args, **keywords)
        with self._busy:
            return self._call(args, keywords)

    def _call(self, args: Any, keywords: Any) -> Any:
        tensors: list[Tensor] = []
        others: list[Any] = []
        try:
            nesting = flatten((args, keywords) if keywords else args, tensors, others, [])
        except RecursionError:
            nesting, self.reason = None, "an argument holds itself"
        if nesting is None:
            return self.__wrapped__(*args, **keywords)
        firsts: dict[int, int] = {}
        operands = [(each.value.spec, firsts.setdefault(id(each), len(firsts))) for each in tensors]
        key = nesting, bool(keywords), *operands, graph.thread.recording, active.plans, threading.get_ident()
        if (signature := self._signatures.get(key)) is None:
            if len(self._signatures) >= SIGNATURES_KEPT:
                del self._signatures[min(self._signatures, key=lambda each: bool(self._signatures[each].replays))]
            self._signatures[key], self.reason = _Signature(), "its arguments are of a new kind"
            return self.__wrapped__(*args, **keywords)

        seeds = None
        try:
            for replay in signature.replays:
                if (result := replay(tensors)) is not MISS:
                    self.replays, signature.tries, self.reason = self.replays + 1, 0, ""
                    return result
        except Refused as refusal:
            self.reason, (seeds,) = "an op raised an error", refusal.args
        if seeds is not None:  # an eager call meets the same error, where the function may handle it
            with repeating(seeds):
                return self.__wrapped__(*args, **keywords)
        is_spent = self.captures >= CAPTURES + self.replays // REPLAYS_PER_CAPTURE or signature.tries >= TRIES
        if signature.is_eager or is_spent or sys.getprofile():
            self.reason = signature.reason or "its arguments keep changing, or Python's profiler is on"
            return self.__wrapped__(*args, **keywords)
        try:
            return self._capture(signature, args, keywords, tensors, others)
        finally:
            self.reason = signature.reason

    def _capture(
        self, signature: _Signature, args: Any, keywords: Any, tensors: Sequence[Tensor], others: Sequence[Any]
    ) -> Any:
        self.captures, signature.tries = self.captures + 1, signature.tries + 1
        call = functools.partial(self.__wrapped__, *args, **keywords)
        try:
            guard = Guard(self._seen, [self.__wrapped__, *others, *map(type, tensors)])
            if any(id(each) in guard.reached or not TENSOR_FIELDS.issuperset(vars(each)) for each in tensors):
                raise Changed("an argument is a tensor that it also keeps, or that has attributes of its own")
        except Exception as error:
            signature.give_up(error)
            guard = None
        if guard is None:
            return call()

        containers: list[Any] = []
        before = flatten((args, keywords), [], [], containers)
        capture = Capture(self._seen, guard, tensors)
        result = capture.run(call)
        try:
            after: list[Tensor] = []
            if flatten((args, keywords), after, [], []) != before or list(map(id, after)) != list(map(id, tensors)):
                raise Unsupported("it changes a list or a dict that it was given")
            capture.finish(result, containers)
            for node in capture.heads:
                node.hooks = {self: signature.on_gradient}
            if (summary := capture.summary()) in signature.summaries:
                signature.replays = [Replay(capture), *signature.replays][:VARIANTS_KEPT]
                signature.reason = "it was being captured"
            else:
                signature.reason = "no two calls have done the same"
                signature.summaries = [summary, *signature.summaries][:VARIANTS_KEPT]
        except Exception as error:
            signature.give_up(error)
        finally:
            capture.release()
        return result
