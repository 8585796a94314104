"""Running a function without keeping its activations: the backward pass runs it again to build its graph."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from ttml.autograd.context import enable_grad, no_grad, repeating
from ttml.autograd.graph import Identity, Parents, thread
from ttml.autograd.recording import Several, record, record_several
from ttml.autograd.tensor import Tensor


class _Recomputed(Several):
    __slots__ = ()
    has_hidden_inputs = True  # the parameters, and whatever else the function reads

    def backward(self, grad: Any, wanted: Parents) -> Sequence[None]:
        function, values, conditions = self.saved
        inputs = [record(Identity, self.name, x, node and [node]) for x, node in zip(values, self.parents, strict=True)]
        with enable_grad(), conditions():
            results = _tensors(function(inputs))
        for result, gradient in zip(results, self.listed(grad), strict=True):
            if result.node is not None and gradient is not None:
                thread.passes[-1].send(result.node, gradient)  # the new nodes are the latest, so they are visited next
        return ()


def _tensors(returned: Any) -> list[Tensor]:
    results = returned if isinstance(returned, tuple | list) else [returned]
    for each in results:
        if not isinstance(each, Tensor | None):
            raise TypeError(f"recompute: the function gave a {type(each).__name__}; return a Tensor or a tuple of them")
    return [each for each in results if each is not None]


def recomputed(
    function: Callable[..., Any],
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    conditions: Callable[[], AbstractContextManager[Any]],
) -> Any:
    """`function(*args, **keywords)`, of which only the arguments are kept.

    Its second run has the same random numbers, and is made inside `with conditions():`.
    """
    given, count, names = [*args, *keywords.values()], len(args), list(keywords)
    inputs = [each for each in given if isinstance(each, Tensor)]
    others = [Tensor if isinstance(each, Tensor) else each for each in given]
    seeds: list[int] = []

    def run(tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        arguments = [next(remaining) if each is Tensor else each for each in others]
        with repeating(seeds):
            return function(*arguments[:count], **dict(zip(names, arguments[count:], strict=True)))

    parents, saved = [each.node for each in inputs], (run, [each.value for each in inputs], conditions)
    with no_grad():
        returned = run(inputs)
    results = iter(record_several(_Recomputed, "recompute", [x.value for x in _tensors(returned)], parents, saved))
    if not isinstance(returned, tuple | list):
        return next(results, None)
    return tuple(None if each is None else next(results) for each in returned)
