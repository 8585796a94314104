"""Compares backward with central differences."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ttml import device
from ttml.autograd.backward import BackwardPass
from ttml.autograd.context import context, enable_grad
from ttml.autograd.function import Function
from ttml.autograd.functional import grad
from ttml.autograd.graph import Node
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import Array
from ttml.device.runtime.context import current_device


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
    checked, buffers, call = _to_check("gradcheck", fn, arguments, eps, probes)
    return _Check("gradcheck", call, [*checked.values(), *buffers], eps, rtol, atol).run(checked, probes)


def gradgradcheck(
    fn: Callable[..., Any] | type[Function],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    rtol: float = 1e-4,
    atol: float = 1e-7,
    probes: int = 64,
) -> bool:
    """`gradcheck` of the gradient of `fn`: its derivatives by the inputs, and by a random upstream gradient."""
    arguments = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    checked, buffers, call = _to_check("gradgradcheck", fn, arguments, eps, probes)
    sources = list(checked.values())
    with enable_grad():
        outputs = _Check("gradgradcheck", call, [*sources, *buffers]).outputs()
    random = np.random.default_rng(1)
    upstream = [Tensor(device.from_numpy(_near_one(random, each.shape), each.dtype)) for each in outputs]

    def gradients() -> Sequence[Tensor]:
        pairs = [pair for pair in zip(_floats("gradgradcheck", call()), upstream, strict=True) if pair[0].requires_grad]
        if not pairs:
            raise GradcheckError("gradgradcheck: no result of the function requires a gradient")
        results, weights = zip(*pairs, strict=True)
        return grad(results, sources, weights, create_graph=True, materialize_grads=True)

    checked |= {f"the gradient of output {number}": each for number, each in enumerate(upstream)}
    return _Check("gradgradcheck", gradients, [*checked.values(), *buffers], eps, rtol, atol).run(checked, probes)


def _to_check(
    op: str, fn: Any, arguments: Sequence[Any], eps: float, probes: int
) -> tuple[dict[str, Tensor], list[Tensor], Callable[[], Any]]:
    """The tensors to differentiate by, a module's buffers, and the call."""
    named = {f"input {number}": each for number, each in enumerate(arguments)}
    named |= {f"parameter {name}": each.tensor for name, each in getattr(fn, "named_parameters", list)()}
    distinct = {id(each): (name, each) for name, each in reversed(named.items()) if isinstance(each, Tensor)}
    floats = {name: each for name, each in reversed(distinct.values()) if each.dtype.is_floating_point}
    if not floats or probes < 1 or eps <= 0:
        raise ValueError(f"{op}: needs a float Tensor among the inputs, and positive probes and eps")
    call = fn.apply if isinstance(fn, type) and issubclass(fn, Function) else fn
    buffers = [each.tensor for _, each in getattr(fn, "named_buffers", list)()]
    return (
        {name: each for name, each in floats.items() if each.requires_grad} or floats,
        buffers,
        lambda: call(*arguments),
    )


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

    def __init__(
        self, op: str, call: Callable[[], Any], state: list[Tensor], eps: float = 0, rtol: float = 0, atol: float = 0
    ) -> None:
        self._op, self._call, self._state, self._eps, self._rtol, self._atol = op, call, state, eps, rtol, atol
        self._random = np.random.default_rng(0)
        self._weights: list[Array] = []

    def run(self, checked: dict[str, Tensor], probes: int) -> bool:
        current_device.ledger.stop_keeping_stale_graphs()
        with device.configure(numerics="float64"), ExitStack() as stack:
            for tensor in checked.values():
                stack.enter_context(_as_float64_leaf(tensor))
            for (name, tensor), gradient in zip(checked.items(), self.backward(list(checked.values())), strict=True):
                self.compare(name, tensor, gradient, probes)
        return True

    def outputs(self) -> list[Tensor]:
        """Every call starts from the same values and draws the same random numbers."""
        generator, values = context.get_generator_state(), [each.value for each in self._state]
        try:
            return _floats(self._op, self._call())
        finally:
            context.set_generator_state(generator)
            for tensor, value in zip(self._state, values, strict=True):
                tensor.value = value

    def backward(self, tensors: Sequence[Tensor]) -> list[Array]:
        backward_pass = BackwardPass(reversible=True)
        with enable_grad():
            for output in self.outputs():
                self._weights.append(_near_one(self._random, output.shape))
                if output.node is not None:
                    backward_pass.send(output.node, device.from_numpy(self._weights[-1], output.dtype))
            backward_pass.run(retain_graph=True)
        gradients = [np.zeros(each.shape) if each.raw_grad is None else each.raw_grad.to_numpy() for each in tensors]
        backward_pass.undo()  # the function may use other tensors that require a gradient
        return gradients

    def compare(self, name: str, tensor: Tensor, gradient: Array, probes: int) -> None:
        """Probe groups of elements, then parts of the worst group, down to one element."""
        suspects, limit = self._random.permutation(gradient.size), 1.0
        steps = np.asarray(_near_one(self._random, gradient.shape) * self._eps)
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
                    f"{self._op}: {name}, element {element}: backward gives {gradient[element]:.9g} and finite "
                    f"differences give {measured[worst] * self._eps / steps[element]:.9g}"
                )

    def _difference(self, tensor: Tensor, elements: Array, steps: Array) -> float:
        """Half of what the weighted sum gains as `elements` go from a step below their values to a step above."""
        value, sides = tensor.value, []
        for sign in 1, -1:
            moved = value.to_numpy()
            moved.flat[elements] += sign * steps.flat[elements]
            tensor.value = device.from_numpy(moved, value.dtype, value.layout)
            with enable_grad():  # the function may take gradients itself
                sides.append([each.to_numpy() for each in self.outputs()])
        tensor.value = value
        with np.errstate(invalid="ignore"):  # an output that stays infinite has not moved
            changes = [np.where(above == below, 0, above - below) for above, below in zip(*sides, strict=True)]
        return sum(float(np.sum(change * weight)) for change, weight in zip(changes, self._weights, strict=True)) / 2


def _floats(op: str, returned: Any) -> list[Tensor]:
    results = returned if isinstance(returned, tuple | list) else [returned]
    if floats := [each for each in results if isinstance(each, Tensor) and each.dtype.is_floating_point]:
        return floats
    raise TypeError(f"{op}: the function returned a {type(returned).__name__} with no float Tensor")


def _near_one(random: np.random.Generator, shape: Sequence[int]) -> Array:
    """Random numbers of either sign, none so small that it would hide its element."""
    return np.asarray(random.choice([-1.0, 1.0], tuple(shape)) * random.uniform(0.5, 1.5, tuple(shape)))
