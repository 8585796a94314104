"""Running a block without keeping its activations."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any

from ttml import device
from ttml.autograd import AutoContext, Function, Tensor, enable_grad, no_grad
from ttml.modules import ModuleBase


class RunnerType(Enum):
    Default = 0
    MemoryEfficient = 1


class _Conditions:
    """What a call depends on besides its arguments: the random generator, and a module's weights and run modes."""

    def __init__(self, tensors: Sequence[Tensor], modules: Sequence[ModuleBase]) -> None:
        self.tensors, self.modules = tensors, modules
        self.generator = AutoContext.get_instance().get_generator_state()
        self.values = [tensor.value for tensor in tensors]
        self.modes = [module.training for module in modules]

    def _apply(self) -> None:
        AutoContext.get_instance().set_generator_state(self.generator)
        for tensor, value in zip(self.tensors, self.values, strict=True):
            tensor.value = value
        for module, training in zip(self.modules, self.modes, strict=True):
            vars(module)["training"] = training

    @contextmanager
    def again(self) -> Iterator[None]:
        present = _Conditions(self.tensors, self.modules)
        self._apply()
        try:
            yield
        finally:
            present._apply()


class _Recompute(Function):
    @staticmethod
    def forward(ctx: Any, fn: Callable[[Tensor], Tensor], conditions: _Conditions, x: Tensor) -> device.Tensor:
        ctx.fn, ctx.conditions, ctx.value = fn, conditions, x.value
        with no_grad():
            return fn(x).value

    @staticmethod
    def backward(ctx: Any, grad: device.Tensor) -> device.Tensor | None:
        x = Tensor(ctx.value, requires_grad=ctx.needs_input_grad[0])
        with ctx.conditions.again(), enable_grad():
            y = ctx.fn(x)
        if y.requires_grad:
            y.backward(gradient=Tensor(grad))
        return x.raw_grad


def memory_efficient_runner(fn: Callable[[Tensor, Any], Tensor], input: Tensor, mask: Any = None) -> Tensor:
    """`fn(input, mask)`, which keeps only `input` and runs again in the backward pass, with the same dropout."""
    if not AutoContext.get_instance().recording:
        return fn(input, mask)
    module = fn if isinstance(fn, ModuleBase) else ModuleBase()
    conditions = _Conditions(list(module.state_dict().values()), list(module.modules()))
    result: Tensor = _Recompute.apply(lambda x: fn(x, mask), conditions, input)
    return result
