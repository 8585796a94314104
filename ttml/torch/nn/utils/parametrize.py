"""A module's tensor as a function of others, which is worked out whenever it is read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import ttml
from ttml import Tensor
from ttml.torch._names import lacking
from ttml.torch._sharing import assign_data
from ttml.torch.nn.modules.container import ModuleDict, ModuleList
from ttml.torch.nn.modules.module import Module
from ttml.torch.nn.parameter import Parameter

__getattr__ = lacking(__name__)

_cache = ContextVar[dict[Module, Tensor] | None]("parametrized", default=None)


@contextmanager
def cached() -> Iterator[None]:
    """Inside a `with` block, each parametrized tensor is worked out once."""
    before = _cache.set({} if (outer := _cache.get()) is None else outer)
    try:
        yield
    finally:
        _cache.reset(before)


def _hold(module: Module, name: str, tensor: Tensor, like: Tensor) -> None:
    """Register `tensor` as a parameter or as a buffer, whichever `like` is."""
    if isinstance(like, Parameter):
        setattr(module, name, tensor if tensor is like else Parameter(tensor, like.requires_grad))
    else:
        module.register_buffer(name, tensor)


class ParametrizationList(ModuleList):
    """Modules that make the tensor in turn, from `original`, or from `original0` and so on."""

    def __init__(self, first: Module, original: Tensor) -> None:
        super().__init__([first])
        with ttml.no_grad():
            try:
                start = first.right_inverse(original) if hasattr(first, "right_inverse") else original
            except NotImplementedError:
                start = original
        self.is_tensor = isinstance(start, Tensor)
        if self.is_tensor and start is not original:
            assign_data(original, start)  # the same object, which an optimizer may hold already
        named = {"original": original} if self.is_tensor else {f"original{n}": each for n, each in enumerate(start)}
        self._names = list(named)
        for name, tensor in named.items():
            _hold(self, name, tensor, original)

    def originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names]

    @ttml.no_grad()
    def right_inverse(self, value: Any) -> None:
        """Set the originals so that they give `value`."""
        for each in reversed(list(self)):
            value = each.right_inverse(value)
        for original, tensor in zip(self.originals(), [value] if self.is_tensor else value, strict=True):
            assign_data(original, tensor)

    def forward(self) -> Any:
        values = self.originals()
        for each in self:
            values = [each(*values)]
        return values[0]


def _computed(name: str) -> property:
    def get(module: Any) -> Any:
        chain, cache = module.parametrizations[name], _cache.get()
        if cache is None:
            return chain()
        return cache[chain] if chain in cache else cache.setdefault(chain, chain())

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _give_class(module: Any, plain: type) -> None:
    """A class of its own, with a property for each parametrized tensor."""
    members = {name: _computed(name) for name in getattr(module, "parametrizations", ())}
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members) if members else plain


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (len(chains) > 0 if tensor_name is None else tensor_name in chains)


def type_before_parametrizations(module: Module) -> type:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(module: Any, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> Any:
    """From now on `module.NAME` is `parametrization` of what it was. Unless `unsafe`, its shape and dtype must stay."""
    parametrization.train(module.training)
    plain, before = type_before_parametrizations(module), getattr(module, tensor_name, None)
    is_stacked = is_parametrized(module, tensor_name)
    if before is None or not (is_stacked or tensor_name in module._tensors):
        raise ValueError(f"register_parametrization: {plain.__name__} has no parameter or buffer {tensor_name!r}")
    wanted = before.shape, before.dtype
    chain = module.parametrizations[tensor_name] if is_stacked else ParametrizationList(parametrization, before)
    if not unsafe and ((after := parametrization(before) if is_stacked else chain()).shape, after.dtype) != wanted:
        raise ValueError(f"register_parametrization: {tensor_name} would become {after.value}; pass unsafe=True")
    if is_stacked:
        chain.append(parametrization)
        return module
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    _give_class(module, plain)
    return module


def remove_parametrizations(module: Any, tensor_name: str, leave_parametrized: bool = True) -> Any:
    """Make the tensor a plain one again: with its present values, or with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {type(module).__name__}.{tensor_name} has none")
    plain, chain = type_before_parametrizations(module), module.parametrizations[tensor_name]
    tensor = first = chain.originals()[0]
    if leave_parametrized and chain.is_tensor:
        assign_data(first, chain().detach())
    elif leave_parametrized:
        tensor = chain().detach()
    elif not chain.is_tensor:
        raise ValueError(f"remove_parametrizations: {tensor_name} has several originals, so leave it parametrized")
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    _give_class(module, plain)
    _hold(module, tensor_name, tensor, first)
    return module
