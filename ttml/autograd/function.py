"""Ops that users define by a forward and a backward function."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ttml import device
from ttml.autograd.context import no_grad
from ttml.autograd.graph import Node, Parents, Refusal, Result, no_owner, thread
from ttml.autograd.recording import Several, record, record_several, restored, wrap
from ttml.autograd.tensor import Tensor


class _Saved:
    """A Tensor as it was when saved, whatever is done to it in place afterwards.

    Its node is held weakly, since that of a result holds the context that holds this.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.original, self.value = weakref.ref(tensor), tensor.value
        self.node: Callable[[], Node | None] = weakref.ref(tensor.node) if tensor.node else no_owner
        self.node_again: Callable[[], Node | None] = no_owner

    def find_among(self, outputs: Sequence[Any], results: Sequence[Tensor]) -> None:
        """If `forward` returned this tensor, take the place in the graph of the result that stands for it."""
        for output, result in zip(outputs, results, strict=True):
            if output is self.original() and (node := result.node):
                self.original, self.node = weakref.ref(result), weakref.ref(node)
                if isinstance(node, Result):  # it goes if nothing uses that result
                    shared, spec, name, number = weakref.ref(node.parents[0]), node.spec, node.name, node.saved
                    self.node_again = lambda: Result(spec, name, [shared()], number)  # noqa: B023
                return

    def tensor(self) -> Tensor:
        original, node = self.original(), self.node() or self.node_again()
        if original is not None and original.value is self.value and original.node is node:
            return original
        self.node = weakref.ref(node) if node else no_owner
        tensor: Tensor = restored(self.value, node)
        return tensor


class FunctionContext:
    """What `forward` keeps for `backward`. Any attribute may be set on it."""

    needs_input_grad: tuple[bool, ...] = ()  # one for each tensor input
    _saved: Sequence[Any] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = [_Saved(each) if isinstance(each, Tensor) else each for each in tensors]

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple([each.tensor() if type(each) is _Saved else each for each in self._saved])


class Function:
    """Subclass with static `forward(ctx, *inputs)` and `backward(ctx, *grads)`, and call `apply(*inputs)`.

    `forward` takes Tensors and returns raw tensors or Tensors. `backward` takes raw gradients and returns one, or
    None, for each tensor input. Only without it do the gradients of the ops in `forward` stand.

    A subclass that sets `differentiable` gets its gradients as Tensors instead, and has higher derivatives if its
    `backward` is made of ops on those and on `ctx.saved_tensors`.
    """

    differentiable = False

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        raise NotImplementedError("a Function subclass must define forward(ctx, *inputs)")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise NotImplementedError("a Function subclass must define backward(ctx, *grads)")

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        tensors, parents, shapes, needed, recording = [], [], [], [], thread.recording
        for each in inputs:
            if isinstance(each, Tensor):
                tensors.append(each)
                parents.append(each.node)
                shapes.append(each.value.spec.shape)
                needed.append(recording and each.node is not None)
        ctx = FunctionContext()
        ctx.needs_input_grad = tuple(needed)
        returned = cls.forward(ctx, *inputs)
        several = isinstance(returned, (tuple, list))
        outputs, values, has_nodes = returned if several else [returned], [], False
        for each in outputs:
            values.append(each.value if isinstance(each, Tensor) else _raw(f"{cls.__name__}.forward", each))
            has_nodes |= getattr(each, "node", None) is not None

        if not thread.recording:
            results = list(map(wrap, values))
        elif has_nodes and made_by_ops(cls, outputs, tensors) and not has_backward(cls):
            results = [each if isinstance(each, Tensor) else Tensor(each) for each in outputs]
        else:
            results = record_several(_FunctionNode, cls.__name__, values, parents, (cls, ctx, shapes))
            for saved in ctx._saved:
                if type(saved) is _Saved and id(saved.original()) not in map(id, tensors):
                    saved.find_among(outputs, results)
        return tuple(results) if several else results[0]


def _raw(source: str, returned: Any) -> device.Tensor:
    value = returned.value if isinstance(returned, Tensor) else returned
    if not isinstance(value, device.Tensor):
        raise TypeError(f"{source} returned a {type(returned).__name__}; return Tensors or raw device tensors")
    return value


def made_by_ops(function: type[Function], outputs: Sequence[Any], inputs: Sequence[Tensor]) -> bool:
    """Whether ops inside `forward` recorded the outputs. An input that is returned as it came was not."""
    floats = [each for each in outputs if each.dtype.is_floating_point]
    recorded = [
        isinstance(each, Tensor) and not each.is_leaf and not any(each is given for given in inputs) for each in floats
    ]
    if not any(recorded):
        return False
    if not all(isinstance(each, Tensor) for each in floats) or not (all(recorded) or has_backward(function)):
        raise RuntimeError(
            f"{function.__name__}.forward returned a mix of outputs with and without autograd graph nodes; "
            "compute them all with ops, or all on get_value() or inside no_grad()"
        )
    return True


def has_backward(function: type[Function]) -> bool:
    return function.backward is not Function.backward


class _FunctionNode(Several):
    __slots__ = ()

    def _call(self, grads: Sequence[Any], as_tensors: bool) -> list[Any]:
        function, ctx, shapes = self.saved
        return as_gradients(f"{self.name}.backward", function.backward(ctx, *grads), shapes, as_tensors)

    def backward(self, grad: Any, wanted: Parents) -> Sequence[device.Tensor | None]:
        if not self.saved[0].differentiable:
            return self._call(self.filled(grad), False)
        with no_grad():
            return self._call(list(map(wrap, self.filled(grad))), False)

    def recorded(self, grad: Any, wanted: Parents) -> Sequence[Tensor | None]:
        grads = self.filled(grad, Tensor)
        if self.saved[0].differentiable:
            return self._call(grads, True)
        sources = [*self.parents, *(each.node for each in grads)]
        gradients = self._call([each.value for each in grads], False)
        return [each and record(Refusal, self.name, each, sources) for each in gradients]


def as_gradients(source: str, returned: Any, shapes: Sequence[device.Shape], as_tensors: bool) -> list[Any]:
    """Check what a user's backward function returned: a gradient for each of `shapes`, perhaps still broadcast."""
    listed = returned if isinstance(returned, (tuple, list)) else [returned] if shapes or returned is not None else []
    if len(listed) != len(shapes):
        raise RuntimeError(
            f"{source} returned {len(listed)} gradients but expected {len(shapes)}: one for each tensor input, "
            "and none for other inputs"
        )
    gradients: list[Any] = []
    for number, each in enumerate(listed):
        gradients.append(gradient := None if each is None else _raw(source, each))
        if gradient and (given := gradient.spec.shape) != (shape := shapes[number]) and not _broadcasts(shape, given):
            raise RuntimeError(f"{source} returned shape {given} for tensor input {number}, of shape {shape}")
    if as_tensors and any(isinstance(each, device.Tensor) for each in listed):
        raise TypeError(f"{source} returned a raw tensor, which has no second derivative; compute it with ops")
    return list(listed) if as_tensors else gradients


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return len(shape) <= len(to) and all(size in (1, wide) for size, wide in zip(shape[::-1], to[::-1], strict=False))
