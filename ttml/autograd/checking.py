"""Compares backward with central differences."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.context import context, enable_grad, no_grad
from ttml.autograd.function import Function
from ttml.autograd.graph import BackwardPass, Node
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import Array


class GradcheckError(AssertionError):
    """A gradient disagrees with the function that it belongs to."""


def gradcheck(
    fn: Callable[..., Any] | type[Function],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    rtol: float = 1e-4,
    atol: float = 1e-7,
    probes: int = 64,
) -> bool:
    """Return True if backward through `fn(*inputs)` is right, or raise `GradcheckError` naming the worst element.

    It runs in float64 with a random upstream gradient, on the inputs that require a gradient (all float inputs if none
    does) and on a module's parameters. A tensor of more than `probes` elements is moved along that many random
    directions, which between them cover it. Values, gradients and the random generator are left as they were.
    """
    arguments = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    checked = _to_check(fn, arguments)
    if not checked or probes < 1 or eps <= 0:
        raise ValueError("gradcheck: needs a float Tensor among the inputs, and positive probes and eps")
    buffers = [each.tensor for _, each in getattr(fn, "named_buffers", list)()]
    call = fn.apply if isinstance(fn, type) and issubclass(fn, Function) else fn
    with device.configure(numerics="float64"), ExitStack() as stack:
        for tensor in checked.values():
            stack.enter_context(_as_float64_leaf(tensor))
        check = _Check(lambda: call(*arguments), [*checked.values(), *buffers], eps, rtol, atol)
        for (name, tensor), gradient in zip(checked.items(), check.backward(list(checked.values())), strict=True):
            check.compare(name, tensor, gradient, probes)
    return True


def _to_check(fn: Any, arguments: Sequence[Any]) -> dict[str, Tensor]:
    named = {f"input {number}": each for number, each in enumerate(arguments)}
    named |= {f"parameter {name}": each.tensor for name, each in getattr(fn, "named_parameters", list)()}
    distinct = {id(each): (name, each) for name, each in reversed(named.items()) if isinstance(each, Tensor)}
    floats = {name: each for name, each in reversed(distinct.values()) if each.dtype.is_floating_point}
    return {name: each for name, each in floats.items() if each.requires_grad} or floats


@contextmanager
def _as_float64_leaf(tensor: Tensor) -> Iterator[None]:
    value, node, grad = tensor.value, tensor.node, tensor.raw_grad
    tensor.value, tensor.raw_grad = device.from_numpy(value.to_numpy(), value.dtype, value.layout), None
    tensor.attach(Node(tensor.value.spec))
    try:
        yield
    finally:
        tensor.value, tensor.raw_grad = value, grad
        tensor.attach(node)


class _Check:
    """Differentiates the sum of `call()`'s float results, each element weighted at random, in both ways."""

    def __init__(self, call: Callable[[], Any], state: list[Tensor], eps: float, rtol: float, atol: float) -> None:
        self._call, self._state, self._eps, self._rtol, self._atol = call, state, eps, rtol, atol
        self._random = np.random.default_rng(0)
        self._weights: list[Array] = []

    def _outputs(self) -> list[Tensor]:
        """Every call starts from the same values and draws the same random numbers."""
        generator, values = context.get_generator_state(), [each.value for each in self._state]
        try:
            returned = self._call()
            results = returned if isinstance(returned, tuple | list) else [returned]
            floats = [each for each in results if isinstance(each, Tensor) and each.dtype.is_floating_point]
        finally:
            context.set_generator_state(generator)
            for tensor, value in zip(self._state, values, strict=True):
                tensor.value = value
        if not floats:
            raise TypeError(f"gradcheck: the function returned a {type(returned).__name__} with no float Tensor")
        return floats

    def backward(self, tensors: Sequence[Tensor]) -> list[Array]:
        backward_pass = BackwardPass(reversible=True)
        with enable_grad():
            for output in self._outputs():
                self._weights.append(self._near_one(output.shape))
                if output.node is not None:
                    backward_pass.send(output.node, device.from_numpy(self._weights[-1], output.dtype))
            backward_pass.run(retain_graph=True)
        gradients = [np.zeros(each.shape) if each.raw_grad is None else each.raw_grad.to_numpy() for each in tensors]
        backward_pass.undo()  # the function may use other tensors that require a gradient
        return gradients

    def compare(self, name: str, tensor: Tensor, gradient: Array, probes: int) -> None:
        """Probe groups of elements, then parts of the worst group, down to one element."""
        suspects, limit = self._random.permutation(gradient.size), 1.0
        steps = np.asarray(self._near_one(gradient.shape) * self._eps)
        while suspects.size:
            groups = np.array_split(suspects, min(max(probes, 2), suspects.size))
            computed = np.array([gradient.flat[group] @ steps.flat[group] for group in groups]) / self._eps
            measured = np.array([self._difference(tensor, group, steps) for group in groups]) / self._eps
            with np.errstate(all="ignore"):
                excess = np.nan_to_num(abs(computed - measured) / (self._atol + self._rtol * abs(measured)), nan=np.inf)
            worst = int(excess.argmax())
            if excess[worst] <= limit:
                return
            suspects, limit = groups[worst], -1.0  # it has failed; what is left is to find where
            if suspects.size == 1:
                element = tuple(map(int, np.unravel_index(suspects[0], gradient.shape)))
                raise GradcheckError(
                    f"gradcheck: {name}, element {element}: backward gives {gradient[element]:.9g} and finite "
                    f"differences give {measured[worst] * self._eps / steps[element]:.9g}"
                )

    def _difference(self, tensor: Tensor, elements: Array, steps: Array) -> float:
        """Half of what the weighted sum gains as `elements` go from a step below their values to a step above."""
        value, sides = tensor.value, []
        for sign in 1, -1:
            moved = value.to_numpy()
            moved.flat[elements] += sign * steps.flat[elements]
            tensor.value = device.from_numpy(moved, value.dtype, value.layout)
            with no_grad():
                sides.append([each.to_numpy() for each in self._outputs()])
        tensor.value = value
        with np.errstate(invalid="ignore"):  # an output that stays infinite has not moved
            changes = [np.where(above == below, 0, above - below) for above, below in zip(*sides, strict=True)]
        return sum(float(np.sum(change * weight)) for change, weight in zip(changes, self._weights, strict=True)) / 2

    def _near_one(self, shape: Sequence[int]) -> Array:
        """Random numbers of either sign, none so small that it would hide its element."""
        return np.asarray(self._random.choice([-1.0, 1.0], tuple(shape)) * self._random.uniform(0.5, 1.5, tuple(shape)))
