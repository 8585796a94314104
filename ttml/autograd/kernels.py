"""Kernels on Tensors. Each has a derivative from its traced graph, unless it is given a gradient by hand."""

# ruff: noqa: B905 (the keyword `strict` is slow on the path of a small op)

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ttml import device
from ttml.autograd.function import as_gradients
from ttml.autograd.graph import Op, Parents, thread
from ttml.autograd.recording import Several, parents_of, parents_of_pair, record, record_several, restored, wrap
from ttml.autograd.tensor import Tensor
from ttml.device.kernels.derivatives import derivative
from ttml.device.kernels.lower import plan_kernel
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.runtime.kernel import LAUNCH_KEYWORDS
from ttml.device.runtime.launch import launch as run

_UNROUNDED = {"dtype": FLOAT32}
Keywords = dict[str, Any]
_NONE: Keywords = {}


def _raw(operands: Sequence[Any]) -> list[Any]:
    return [each.value if isinstance(each, Tensor) else each for each in operands]


def launch(
    kernel: device.Kernel, operands: Sequence[Any], keywords: Keywords | None = None, values: Sequence[Any] = ()
) -> list[Tensor]:
    """Run a device kernel on Tensors, or on these raw `values` of theirs, and record it with its derived gradient."""
    return _launch(kernel, values or _raw(operands), keywords or {}, parents_of(operands) or ())


@functools.lru_cache(4096)
def _derivative(kernel: device.Kernel, results: int, wanted: tuple[bool, ...]) -> device.Kernel:
    name, form = f"{kernel.definition.name}_backward", kernel.definition.hardware
    return device.Kernel(derivative(kernel.function, results, wanted), name, hardware=form and form.derivative(wanted))


def _launch(kernel: device.Kernel, values: Sequence[Any], keywords: Keywords, parents: Parents) -> list[Tensor]:
    results, saved = kernel.launch(values, keywords), (kernel, values, keywords)
    return record_several(_Derived, kernel.definition.name, results, parents if any(parents) else None, saved)


class _Derived(Several):
    __slots__ = ()

    def _rule(self, wanted: Parents) -> tuple[device.Kernel, Keywords, int]:
        """The derivative's kernel, its keywords, and the number of gradients that it gives."""
        (kernel, _, keywords), needed = self.saved, tuple(map(bool, wanted))
        if "dtype" in keywords:
            keywords = {name: value for name, value in keywords.items() if name != "dtype"}
        return _derivative(kernel, len(self.results), needed), keywords, needed.count(True)

    def backward(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        kernel, keywords, count = self._rule(wanted)
        values = [grad, *self.saved[1]] if self.spec else [*self.listed(grad), *self.saved[1]]
        while len(results := kernel.launch(values, keywords)) > count:  # it asks for a total
            values.append(kernel.launch(values, keywords | _UNROUNDED)[0])
        return results if count == len(wanted) else _in_places(results, wanted)

    def recorded(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        (kernel, keywords, count), grads = self._rule(wanted), self.listed(grad)
        values, nodes = [*_raw(grads), *self.saved[1]], [*(parents_of(grads) or [None] * len(grads)), *self.parents]
        while len(results := _launch(kernel, values, keywords, nodes)) > count:
            total = _launch(kernel, values, keywords | _UNROUNDED, nodes)[0]
            values, nodes = [*values, total.value], [*nodes, total.node]
        return _in_places(results, wanted)


def _in_places(gradients: Sequence[Any], wanted: Parents) -> Sequence[Any]:
    remaining = iter(gradients)
    return [parent and next(remaining) for parent in wanted]


class _Rule(NamedTuple):
    kernel: device.Kernel | None  # None hands the gradient on as it is
    reads: Callable[[Sequence[Any]], Sequence[Any]]  # picks from the operands and the result


class _Ruled(Op):
    """`saved` has the rules, the launch's keywords, and for each parent the values that its rule reads."""

    __slots__ = ()

    def backward(self, grad: device.Tensor, wanted: Parents) -> Sequence[device.Tensor | None]:
        (rules, keywords, kept), gradients, place = self.saved, [], 0
        for parent in wanted:
            if parent is None or (kernel := rules[place][0]) is None:
                gradients.append(grad)
            elif len(values := kept[place]) == 1 and not keywords:
                gradients.append(kernel.binary(grad, values[0]))
            else:
                gradients.append(kernel.launch((grad, *values), keywords and _for_rule(keywords, parent))[0])
            place += 1  # noqa: SIM113 (`enumerate` and `zip` are slow to start)
        return gradients

    def recorded(self, grad: Tensor, wanted: Parents) -> Sequence[Tensor | None]:
        (rules, keywords, kept), nodes, gradients = self.saved, (*self.parents, self), []
        for parent, (kernel, reads), values in zip(wanted, rules, kept):
            if parent is None or kernel is None:
                gradients.append(grad)
            else:
                options = keywords and _for_rule(keywords, parent)
                gradients += _launch(kernel, (grad.value, *values), options, (grad.node, *reads(nodes)))
        return gradients


def _for_rule(keywords: Keywords, parent: Any) -> Keywords:
    """An op that chose its result's dtype has each gradient in its operand's, which saves a cast."""
    return keywords | {"dtype": parent.spec.dtype} if "dtype" in keywords else keywords


class Differentiable:
    """A kernel of one result, with a gradient kernel for each operand.

    `rules` are by operand name: the kernel's own, or `names`. Each takes `grad`, then whichever operands it names, or
    `result`, then the kernel's constants. Only what a needed rule names is kept for backward. A rule of None passes
    the gradient on, and an operand with no rule gets one from the kernel's graph.
    """

    def __init__(self, kernel: device.Kernel, names: Sequence[str] = (), /, **rules: Callable[..., Any] | None) -> None:
        self.kernel, self._definition, self.name = kernel, kernel.definition, kernel.definition.name
        self.names = names or _positional(kernel.function)
        if unknown := rules.keys() - self.names:
            raise TypeError(f"{self.name}: there is a gradient for {min(unknown)}, which is not among {self.names}")
        self.rules = [self._given(rules[name]) if name in rules else self._derived(name) for name in self.names]
        self._reads = [rule.reads for rule in self.rules]

    def _given(self, rule: Any) -> _Rule:
        if rule is None:
            return _Rule(None, _picker([]))
        kernel = rule if isinstance(rule, device.Kernel) else device.Kernel(rule, f"{self.name}_backward")
        return _Rule(kernel, _picker([[*self.names, "result"].index(n) for n in _positional(kernel.function)[1:]]))

    def _derived(self, name: str) -> _Rule:
        wanted = tuple(each == name for each in self.names)
        return _Rule(_derivative(self.kernel, 1, wanted), _picker(range(len(wanted))))

    def __call__(self, operands: Sequence[Any], values: Sequence[Any], **keywords: Any) -> Tensor:
        """Launch on `values`, which are the raw `operands`, and record that."""
        (value,) = self.kernel.launch(values, keywords)
        if (parents := parents_of(operands)) is None:
            return wrap(value)
        everything, kept = (*values, value), []
        for parent, reads in zip(parents, self._reads):
            kept.append(parent and reads(everything))
        return record(_Ruled, self.name, value, parents, (self.rules, keywords, kept))

    def unary(self, operand: Any, x: device.Tensor) -> Tensor:
        """The call for one operand, with no loops."""
        (value,) = run(plan_kernel(self._definition, x.spec), (x,))
        if isinstance(operand, Tensor) and (node := operand.node) is not None and thread.recording:
            return record(_Ruled, self.name, value, (node,), (self.rules, _NONE, (self._reads[0]((x, value)),)))
        return wrap(value)

    def binary(self, a: Any, b: Any, x: Any, y: Any) -> Tensor:
        """Likewise for two, whose raw values are `x` and `y`."""
        value = self.kernel.binary(x, y)
        if (parents := parents_of_pair(a, b)) is None:
            return wrap(value)
        everything, (first, second) = (x, y, value), self._reads
        kept = parents[0] and first(everything), parents[1] and second(everything)
        return record(_Ruled, self.name, value, parents, (self.rules, _NONE, kept))


def _positional(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`operator.itemgetter`, but always for a tuple."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class _HandWritten(Several):
    __slots__ = ()

    def backward(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        kernel, values, constants, shapes = self.saved
        return self._placed(kernel.launch([*self.filled(grad), *values], dict(constants)), shapes, False)

    def recorded(self, grad: Any, wanted: Parents) -> Sequence[Any]:
        kernel, values, constants, shapes = self.saved
        operands = [*self.filled(grad, Tensor), *map(restored, values, self.parents)]
        return self._placed(launch(kernel, operands, constants), shapes, True)

    def _placed(self, returned: Sequence[Any], shapes: Sequence[device.Shape | None], as_tensors: bool) -> list[Any]:
        tensors = [shape for shape in shapes if shape is not None]
        gradients = iter(as_gradients(f"{self.name}'s gradient", returned, tensors, as_tensors))
        return [None if shape is None else next(gradients) for shape in shapes]


class kernel:
    """Decorates a NumPy function over a block of rows, making it one device program that takes and returns Tensors.

    Operands and keywords are those of `device.Kernel`. Raw tensors give raw results, and several results a tuple.
    It is differentiable to any order, by one fused program each time.
    """

    def __init__(self, forward: Callable[..., Any]) -> None:
        self._forward = device.Kernel(forward)
        self._backward: device.Kernel | None = None
        functools.update_wrapper(self, forward)

    def gradient(self, backward: Callable[..., Any]) -> Callable[..., Any]:
        """Decorates the kernel `backward(*grads, *operands, **constants)`, with a result for each Tensor operand.

        It takes the place of the derived gradient.
        """
        self._backward = device.Kernel(backward)
        return backward

    def __call__(self, *operands: Any, **keywords: Any) -> Any:
        name = self._forward.definition.name
        if "out" in keywords:
            raise TypeError(f"kernel {name}: takes no out=, as values never change")
        shapes = [each.shape if isinstance(each, Tensor) else None for each in operands]
        results: Sequence[Any]
        if shapes.count(None) == len(shapes) and any(isinstance(each, device.Tensor) for each in operands):
            results = self._forward.launch(operands, keywords)
        elif self._backward is None:
            results = launch(self._forward, operands, keywords)
        else:
            values, constants = _raw(operands), {k: v for k, v in keywords.items() if k not in LAUNCH_KEYWORDS}
            raw, saved = self._forward.launch(values, keywords), (self._backward, values, constants, shapes)
            results = record_several(_HandWritten, name, raw, parents_of(operands), saved)
        return results[0] if len(results) == 1 else tuple(results)
