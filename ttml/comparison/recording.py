"""Watches one run of a step, program by program."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ttml import device, seeding
from ttml.autograd import Tensor
from ttml.core.state import by_name
from ttml.device.card import ledger, scopes
from ttml.device.card.program import Program
from ttml.device.numerics.dtypes import Array
from ttml.device.runtime import dry
from ttml.device.runtime.context import current_device
from ttml.modules.module_base import ModuleBase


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
    result: Array | None = None
    modules: dict[str, device.Tensor] = field(default_factory=dict)  # the last forward value of each
    parameters: dict[str, Update] = field(default_factory=dict)
    non_finite: NonFinite | None = None


def _holds(test: np.ufunc, operand: Any) -> bool:
    if isinstance(operand, device.Tensor):
        return operand.dtype.is_floating_point and bool(test(operand.to_numpy()).any())
    return isinstance(operand, float) and bool(test(operand))


def _names(tensors: Sequence[Tensor], modules: Sequence[ModuleBase]) -> list[str]:
    """Each tensor's name in its outermost module. Where names repeat, a number tells them apart."""
    paths = [each for module in modules for each in by_name(module.parameters()).items()]
    known = {id(tensor): name for name, tensor in sorted(paths, key=lambda each: (each[0].count("/"), each[0]))}
    names = [known.get(id(tensor), f"tensor {tuple(tensor.shape)}") for tensor in tensors]
    return [f"{name} #{names[:at].count(name) + 1}" if name in names[:at] else name for at, name in enumerate(names)]


def _result_values(result: object) -> Array | None:
    """What a step returned: a tensor, an array or a number, or the first of several, as in `return loss, norm`."""
    if isinstance(result, tuple | list) and result:
        result = result[0]
    if isinstance(result, Tensor):
        result = result.value
    if isinstance(result, device.Tensor):
        result = result.to_numpy()
    return np.asarray(result, np.float64) if isinstance(result, numbers.Real | np.ndarray) else None


class _Recorder:
    def __init__(self, rollback: dry.Rollback) -> None:
        self.run = Run()
        self._rollback = rollback
        self._leaves: list[Tensor] = []
        self._modules: list[ModuleBase] = []
        self._trained: dict[Tensor, tuple[device.Tensor, device.Tensor]] = {}
        self._in_backward = False
        self._has_culprit = False

    def __call__(self, program: Program, operands: Sequence[Any], outputs: Sequence[device.Tensor]) -> None:
        scope = scopes.thread.current
        if scope.is_backward and not self._in_backward:
            self._find_leaves()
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
                scope, value = scopes.thread.current, "NaN" if has_nan else "infinity"
                self.run.non_finite = NonFinite(program.name, scope.path, scope.is_backward, value)

    def _find_leaves(self) -> None:
        """Hold the leaves and modules that the step has used, in case it made them and drops them."""
        used = self._rollback.used()
        self._leaves = [each for each in used if isinstance(each, Tensor) and each.requires_grad and each.is_leaf]
        self._modules = [each for each in used if isinstance(each, ModuleBase)]

    def _note_gradients(self) -> None:
        """Straight after a backward pass, no gradient has been clipped or cleared, and no weight updated."""
        self._find_leaves()
        for tensor in self._leaves:
            gradient, (_, earlier) = tensor.raw_grad, self._rollback.originals.get(id(tensor), (None, {}))
            if gradient is not None and gradient is not earlier.get("raw_grad"):
                before, _ = self._trained.get(tensor, (tensor.value, None))
                self._trained[tensor] = before, gradient

    def finish(self, result: object) -> Run:
        if self._in_backward or not self._trained:
            self._note_gradients()
        tensors = sorted(self._trained, key=lambda tensor: -tensor.node.number if tensor.node else math.inf)
        for name, tensor in zip(_names(tensors, self._modules), tensors, strict=True):
            self.run.parameters[name] = Update(*self._trained[tensor], tensor.value)
        self.run.result = _result_values(result)
        return self.run


def record(fn: Callable[[], object], numerics: str) -> Run:
    """Run `fn` under `numerics`, and undo what it did to tensors, optimizers and seeding."""
    states = seeding.get_states()
    with device.configure(numerics=numerics), ledger.unlimited(), dry.rolled_back() as rollback:
        recorder = _Recorder(rollback)
        try:
            with current_device.watching(recorder):
                return recorder.finish(fn())
        finally:
            seeding.set_states(states)
