"""Watches one run of a step, launch by launch."""

import gc
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ttml import device
from ttml.autograd import Tensor
from ttml.checkpointing import generators
from ttml.device import dry, ledger, scopes
from ttml.device.program import Program
from ttml.modules.module_base import ModuleBase

Kind = TypeVar("Kind")


class NonFinite(NamedTuple):
    """A program whose result holds NaN or infinity."""

    op: str
    module: str
    is_backward: bool
    value: str

    def __str__(self) -> str:
        place = f" in {self.module}" if self.module else ""
        return f"{self.value} from {self.op}{place}{' (backward)' * self.is_backward}"


class Update(NamedTuple):
    before: device.Tensor
    gradient: device.Tensor
    after: device.Tensor


@dataclass
class Run:
    result: device.Tensor | None = None
    modules: dict[str, device.Tensor] = field(default_factory=dict)  # the last forward value of each
    parameters: dict[str, Update] = field(default_factory=dict)
    non_finite: NonFinite | None = None


def _instances(kind: type[Kind]) -> list[Kind]:
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def _holds(test: np.ufunc, operand: Any) -> bool:
    if isinstance(operand, device.Tensor):
        return operand.dtype.is_floating_point and bool(test(operand.to_numpy()).any())
    return isinstance(operand, float) and bool(test(operand))


def _names(tensors: Sequence[Tensor]) -> list[str]:
    """Each tensor's name in its outermost module. Where names repeat, a number tells them apart."""
    paths = [each for module in _instances(ModuleBase) for each in module.parameters().items()]
    known = {id(tensor): name for name, tensor in sorted(paths, key=lambda each: (each[0].count("/"), each[0]))}
    names = [known.get(id(tensor), f"tensor {tuple(tensor.shape)}") for tensor in tensors]
    return [f"{name} #{names[:at].count(name) + 1}" if name in names[:at] else name for at, name in enumerate(names)]


class _Recorder:
    def __init__(self) -> None:
        self.run = Run()
        self._earlier_gradients = {each: each.raw_grad for each in _instances(Tensor)}
        self._trained: dict[Tensor, tuple[device.Tensor, device.Tensor]] = {}
        self._in_backward = False
        self._has_culprit = False

    def __call__(self, program: Program, operands: Sequence[Any], outputs: Sequence[device.Tensor]) -> None:
        scope = scopes.current
        if self._in_backward and not scope.is_backward:
            self._note_gradients()
        self._in_backward = scope.is_backward
        if outputs and not scope.is_backward:
            for path in scope.paths.values():
                if f"{scope.path}/".startswith(f"{path}/"):
                    self.run.modules[path] = outputs[0]
        if not self._has_culprit:
            self._check_finite(program, operands, outputs)

    def _check_finite(self, program: Program, operands: Sequence[Any], outputs: Sequence[device.Tensor]) -> None:
        """Masks pass infinity on by design, so a program that does only that is reported if no later one makes any."""
        has_nan = any(_holds(np.isnan, each) for each in outputs)
        if has_nan or any(_holds(np.isinf, each) for each in outputs):
            self._has_culprit = has_nan or not any(_holds(np.isinf, each) for each in operands)
            if self._has_culprit or not self.run.non_finite:
                scope, value = scopes.current, "NaN" if has_nan else "infinity"
                self.run.non_finite = NonFinite(program.name, scope.path, scope.is_backward, value)

    def _note_gradients(self) -> None:
        """Straight after a backward pass, no gradient has been clipped or cleared, and no weight updated."""
        for tensor in _instances(Tensor):
            gradient = tensor.raw_grad
            if tensor.is_leaf and gradient is not None and gradient is not self._earlier_gradients.get(tensor):
                before, _ = self._trained.get(tensor, (tensor.value, None))
                self._trained[tensor] = before, gradient

    def finish(self, result: object) -> Run:
        if self._in_backward or not self._trained:
            self._note_gradients()
        tensors = sorted(self._trained, key=lambda tensor: -tensor.node.number if tensor.node else math.inf)
        for name, tensor in zip(_names(tensors), tensors, strict=True):
            self.run.parameters[name] = Update(*self._trained[tensor], tensor.value)
        self.run.result = result.value if isinstance(result, Tensor) else None
        return self.run


def record(fn: Callable[[], object], numerics: str) -> Run:
    """Run `fn` under `numerics`, and undo what it did to tensors, optimizers and generators."""
    states = generators.get_states()
    with device.numerics(numerics), ledger.unlimited(), dry.rolled_back():
        recorder = _Recorder()
        ledger.observers.append(recorder)
        try:
            return recorder.finish(fn())
        finally:
            ledger.observers.remove(recorder)
            generators.set_states(states)
