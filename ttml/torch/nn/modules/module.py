"""PyTorch's view of the tree of `ttml.modules`: depth first, in the order of assignment."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from textwrap import indent
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import ttml
from ttml import Tensor, modules
from ttml.modules import AbstractModuleBase, ModuleBase
from ttml.torch._creation import as_tensor
from ttml.torch._devices import no_accelerator
from ttml.torch._dtypes import FLOAT16, FLOAT64
from ttml.torch._methods import target_dtype
from ttml.torch.nn.parameter import Buffer, Parameter

__all__ = ["Module"]

Named = Iterator[tuple[str, Tensor]]


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _own(module: ModuleBase, kind: Any) -> Named:
    return ((name, holder.tensor) for name, holder in list(module._tensors.items()) if isinstance(holder, kind))


def _every_path(module: ModuleBase, prefix: str) -> Iterator[tuple[str, ModuleBase]]:
    yield prefix, module
    for name, child in module._modules.items():
        yield from _every_path(child, _dotted(prefix, name))


def _state(root: Module, prefix: str) -> Named:
    for path, module in _every_path(root, ""):
        is_saved = getattr(module, "_buffer_names", {})
        for name, tensor in (*_own(module, modules.Parameter), *_own(module, modules.Buffer)):
            if is_saved.get(name, True):
                yield prefix + _dotted(path, name), tensor


def _named(root: Module, kind: Any, prefix: str, recurse: bool, remove_duplicate: bool) -> Named:
    seen = set()
    for path, module in root.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, root)]:
        for name, tensor in _own(module, kind):
            if not remove_duplicate or id(tensor) not in seen:
                seen.add(id(tensor))
                yield _dotted(path, name), tensor


class _Parameters(Iterator[Tensor]):
    """An iterator, as in PyTorch, from which ttml's checkpoints, optimizers and MPI can also get the names."""

    def __init__(self, module: Module, recurse: bool) -> None:
        self._module, self._recurse, self._named = module, recurse, module.named_parameters(recurse=recurse)

    def __next__(self) -> Tensor:
        return next(self._named)[1]

    def by_name(self) -> Mapping[str, Tensor]:
        return ModuleBase.parameters(self._module) if self._recurse else self._module._parameters


class Module(AbstractModuleBase):
    """Derive from this and write `forward`. Modules and Parameters register on assignment, and other tensors do not."""

    _buffer_names: dict[str, bool]  # whether each is in the state dict. A buffer may be None for now

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        vars(module)["_buffer_names"] = {}
        return module

    def __init__(self) -> None:
        pass

    # Members. Tensors are attributes too, while children are only in `_modules`, which programs write to.

    def __getattr__(self, name: str) -> Any:
        try:
            return self._modules[name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter):
            self.register_parameter(name, value)
        elif isinstance(value, ModuleBase):
            self.add_module(name, value)
        elif isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        elif name in self._buffer_names:
            self.register_buffer(name, value, self._buffer_names[name])
        elif name in self._tensors:
            self.register_parameter(name, value)
        elif name in self._modules:
            self.add_module(name, value)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if self._modules.pop(name, None) is None:
            object.__delattr__(self, name)
        self._tensors.pop(name, None)
        self._buffer_names.pop(name, None)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._modules})

    def _check_member(self, name: str, value: Any, kind: Any) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"{type(self).__name__}: a member's name must be text without dots, not {name!r}")
        if value is not None and not isinstance(value, kind):
            given = f"{type(value).__module__}.{type(value).__name__}"
            wanted = "Module of ttml" if kind is ModuleBase else kind.__name__
            raise TypeError(f"{type(self).__name__}.{name} must be a {wanted} or None, not a {given}")

    def _hold_tensor(self, name: str, tensor: Tensor | None, holder: Any) -> None:
        self._modules.pop(name, None)
        vars(self)[name] = tensor
        if tensor is None:
            self._tensors.pop(name, None)
        else:
            self._tensors[name] = holder(tensor)

    def register_parameter(self, name: str, param: Tensor | None) -> None:
        self._check_member(name, param, Parameter)
        self._buffer_names.pop(name, None)
        self._hold_tensor(name, param, modules.Parameter.of)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        self._check_member(name, tensor, Tensor)
        self._buffer_names[name] = persistent
        self._hold_tensor(name, tensor, modules.Buffer)

    def add_module(self, name: str, module: ModuleBase | None) -> None:
        self._check_member(name, module, ModuleBase)
        self._tensors.pop(name, None)
        self._buffer_names.pop(name, None)
        if module is None:
            self._modules.pop(name, None)
            vars(self)[name] = None
        else:
            self._modules[name] = module
            vars(self).pop(name, None)

    def register_module(self, name: Any, module: Any) -> None:  # type: ignore[override]
        self.add_module(*((module, name) if isinstance(name, ModuleBase) else (name, module)))  # either face's order

    @property
    def _parameters(self) -> Mapping[str, Tensor]:
        return MappingProxyType(dict(_own(self, modules.Parameter)))

    @property
    def _buffers(self) -> Mapping[str, Tensor]:
        return MappingProxyType(dict(_own(self, modules.Buffer)))

    def get_submodule(self, target: str) -> Any:
        found: Any = self
        for name in filter(None, target.split(".")):
            found = getattr(found, name)
        return found

    get_parameter = get_buffer = get_submodule

    # Walks

    def named_children(self) -> Iterator[tuple[str, Any]]:
        first = {id(child): (name, child) for name, child in reversed(self._modules.items())}
        return iter([each for each in self._modules.items() if first[id(each[1])][0] == each[0]])

    def children(self) -> Iterator[Any]:
        return (child for _, child in self.named_children())

    def named_modules(  # type: ignore[override]
        self, memo: None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        return super().named_modules(prefix) if remove_duplicate else _every_path(self, prefix)

    def named_parameters(self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True) -> Named:
        return _named(self, modules.Parameter, prefix, recurse, remove_duplicate)

    def named_buffers(self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True) -> Named:
        return _named(self, modules.Buffer, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Tensor]:  # type: ignore[override]
        return _Parameters(self, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_buffers("", recurse))

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in Module.children(self):
            child.apply(fn) if isinstance(child, Module) else [fn(each) for each in reversed([*child.modules()])]
        fn(self)
        return self

    # State

    def state_dict(self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """Parameters and persistent buffers, under every name that they have. The values follow the module's."""
        state = OrderedDict() if destination is None else destination
        state.update((name, tensor if keep_vars else tensor.detach()) for name, tensor in _state(self, prefix))
        return state

    def load_state_dict(  # type: ignore[override]
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Take the values of `state_dict`, and with `assign` its dtypes too. Nothing changes unless all of it fits."""
        own = dict(_state(self, ""))
        keys = IncompatibleKeys([key for key in own if key not in state_dict], [k for k in state_dict if k not in own])
        given = {
            key: as_tensor(state_dict[key], None if assign else own[key].dtype) for key in own if key in state_dict
        }
        problems = [
            f"size mismatch for {key}: {tensor.shape} in the state, but {own[key].shape} here"
            for key, tensor in given.items()
            if tensor.shape != own[key].shape
        ]
        if strict:
            labels = "Missing key(s)", "Unexpected key(s)"
            problems += [f"{label}: {', '.join(each)}" for label, each in zip(labels, keys, strict=True) if each]
        if problems:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *problems]))
        for key, tensor in given.items():
            own[key].set_value(tensor.value)
        return keys

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            clear_gradient(parameter, set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def train(self, mode: bool = True) -> Self:  # type: ignore[override]
        """Through each child's own `train`, which a subclass may override."""
        self.training = bool(mode)
        for child in self._modules.values():
            child.train(mode) if isinstance(child, Module) else child.train() if mode else child.eval()
        return self

    def eval(self) -> Self:  # type: ignore[override]
        return self.train(False)

    # Dtypes and devices

    def to(self, *args: Any, **keywords: Any) -> Self:
        """Convert the floating-point parameters, gradients and buffers. The Tensors stay the same objects."""
        if (dtype := target_dtype(*args, **keywords)) is not None:
            if not dtype.is_floating_point:
                raise TypeError(f"{type(self).__name__}.to: {dtype!r} is not a float; use torch.float32 or bfloat16")
            for tensor in (*self.parameters(), *self.buffers()):
                if tensor.dtype.is_floating_point and tensor.dtype is not dtype:
                    tensor.set_value(ttml.to(tensor.value, dtype).value)
        return self

    def cpu(self) -> Self:
        return self

    cuda = no_accelerator

    def float(self) -> Self:
        return self.to(ttml.float32)

    def bfloat16(self) -> Self:
        return self.to(ttml.bfloat16)

    def double(self) -> Self:
        return self.to(FLOAT64)

    def half(self) -> Self:
        return self.to(FLOAT16)

    def type(self, dst_type: Any) -> Self:
        return self.to(ttml.zeros(()).type(dst_type))  # type: ignore[attr-defined]

    def compile(self, *args: Any, **keywords: Any) -> None:
        if not keywords.get("disable"):
            ttml.compile(self)

    # Printing

    def extra_repr(self) -> str:
        """What `repr` shows between the brackets: for one of ttml's layers, the arguments that are not defaults."""
        if not type(self).__module__.startswith("ttml.torch"):
            return ""
        arguments = inspect.signature(type(self).__init__).parameters
        values = {name: self.bias is not None if name == "bias" else value for name, value in vars(self).items()}
        return ", ".join(
            f"{name}={values[name]!r}"
            for name, each in arguments.items()
            if name in values and not isinstance(values[name], Tensor) and values[name] != each.default
        )

    def __repr__(self) -> str:
        extra = self.extra_repr()
        lines = [*extra.splitlines(), *(f"({name}): {child!r}" for name, child in self._modules.items())]
        inside = "\n" + indent("\n".join(lines), "  ") + "\n" if self._modules or len(lines) > 1 else extra
        return f"{type(self).__name__}({inside})"


def clear_gradient(parameter: Tensor, set_to_none: bool) -> None:
    if set_to_none:
        parameter.grad = None
    elif parameter.grad is not None:
        parameter.grad = ttml.zeros_like(parameter)
