"""Ops that users define by a forward and a backward function."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from ttml import device
from ttml.autograd.graph import thread
from ttml.autograd.recording import needs_grad, share_node
from ttml.autograd.tensor import Tensor


class _Saved:
    """A Tensor as it was when saved, whatever is done to it in place afterwards."""

    def __init__(self, tensor: Tensor) -> None:
        self.original, self.value, self.requires_grad = weakref.ref(tensor), tensor.value, tensor.requires_grad

    def tensor(self) -> Tensor:
        original = self.original()
        unchanged = original is not None and original.value is self.value
        return original if original is not None and unchanged else Tensor(self.value, self.requires_grad)


class FunctionContext:
    """What `forward` keeps for `backward`. Any attribute may be set on it."""

    needs_input_grad: tuple[bool, ...] = ()  # one for each tensor input
    _saved: Sequence[Any] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = [_Saved(each) if isinstance(each, Tensor) else each for each in tensors]

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(each.tensor() if isinstance(each, _Saved) else each for each in self._saved)


class Function:
    """Subclass with static `forward(ctx, *inputs)` and `backward(ctx, *grads)`, and call `apply(*inputs)`.

    `forward` takes Tensors and returns raw tensors or Tensors. `backward` takes raw gradients and returns one, or
    None, for each tensor input. Only without it do the gradients of the ops in `forward` stand.
    """

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        raise NotImplementedError("a Function subclass must define forward(ctx, *inputs)")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise NotImplementedError("a Function subclass must define backward(ctx, *grads)")

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        parents, shapes = [each.node for each in tensors], [each.shape for each in tensors]
        ctx = FunctionContext()
        ctx.needs_input_grad = tuple(map(needs_grad, tensors))
        thread.forwarding += 1
        try:
            returned = cls.forward(ctx, *inputs)
        finally:
            thread.forwarding -= 1
        several = isinstance(returned, tuple | list)
        outputs = list(returned) if several else [returned]
        values = [_raw(f"{cls.__name__}.forward", each) for each in outputs]

        if not thread.recording:
            results = [Tensor(value) for value in values]
        elif made_by_ops(cls, outputs, tensors) and not has_backward(cls):
            results = [each if isinstance(each, Tensor) else Tensor(each) for each in outputs]
        else:
            name = f"{cls.__name__}.backward"
            results = share_node(values, parents, lambda grads: as_gradients(name, cls.backward(ctx, *grads), shapes))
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


def as_gradients(source: str, returned: Any, shapes: Sequence[device.Shape]) -> list[device.Tensor | None]:
    """Check what a user's backward function returned: a gradient for each of `shapes`, perhaps still broadcast."""
    listed = returned if isinstance(returned, tuple | list) else [returned] if shapes or returned is not None else []
    if len(listed) != len(shapes):
        raise RuntimeError(
            f"{source} returned {len(listed)} gradients but expected {len(shapes)}: one for each tensor input, "
            "and none for other inputs"
        )
    gradients = [None if each is None else _raw(source, each) for each in listed]
    for number, (gradient, shape) in enumerate(zip(gradients, shapes, strict=True)):
        if gradient is not None and not _broadcasts(shape, gradient.shape):
            raise RuntimeError(f"{source} returned shape {gradient.shape} for tensor input {number}, of shape {shape}")
    return gradients


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return len(shape) <= len(to) and all(size in (1, wide) for size, wide in zip(shape[::-1], to[::-1], strict=False))
