"""PyTorch's view of the tree of `ttml.modules`: depth first, in the order of assignment."""

from __future__ import annotations

import inspect
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from textwrap import indent
from types import MappingProxyType, MethodType
from typing import Any, NamedTuple, Self

import ttml
from ttml import Tensor, modules
from ttml.autograd.views import separate
from ttml.modules import AbstractModuleBase, ModuleBase
from ttml.torch._creation import as_tensor
from ttml.torch._devices import no_accelerator
from ttml.torch._dtypes import FLOAT16, FLOAT64
from ttml.torch._methods import target_dtype
from ttml.torch._sharing import assign_data
from ttml.torch.nn.parameter import Buffer, Parameter

__all__ = ["Module"]

Named = Iterator[tuple[str, Tensor]]
_EXTRA = "_extra_state"  # the key of what `get_extra_state` gives
_second = operator.itemgetter(1)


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


def _own_state(module: ModuleBase, prefix: str) -> Named:
    is_saved = getattr(module, "_buffer_names", {})
    tensors = *_own(module, modules.Parameter), *_own(module, modules.Buffer)
    return ((prefix + name, tensor) for name, tensor in tensors if is_saved.get(name, True))


def _method(module: ModuleBase, name: str) -> Any:
    """A subclass's own, or for a child that is one of `ttml.modules`, this file's."""
    return getattr(module, name) if isinstance(module, Module) else MethodType(getattr(Module, name), module)


def _load(module: ModuleBase, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *findings: Any) -> None:
    _method(module, "_load_from_state_dict")(state, prefix, metadata, True, *findings)
    for name, child in module._modules.items():
        below = f"{prefix}{name}."
        _load(child, {key: each for key, each in state.items() if key.startswith(below)}, below, metadata, *findings)


def _named(root: Module, kind: Any, prefix: str, recurse: bool, remove_duplicate: bool) -> Named:
    seen = set()
    parts = root.named_modules(None, prefix, remove_duplicate) if recurse and root._modules else [(prefix, root)]
    for path, module in parts:
        for name, holder in list(module._tensors.items()):
            if isinstance(holder, kind) and ((key := id(tensor := holder.tensor)) not in seen or not remove_duplicate):
                seen.add(key)
                yield f"{path}.{name}" if path else name, tensor


class _Parameters(map):  # type: ignore[type-arg]
    """An iterator, as in PyTorch, from which ttml's checkpoints, optimizers and MPI can also get the names.

    As a `map`, it runs no Python of its own.
    """

    __slots__ = ("_module", "_recurse")
    _module: Module
    _recurse: bool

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
        parameters = _Parameters(_second, self.named_parameters(recurse=recurse))
        parameters._module, parameters._recurse = self, recurse
        return parameters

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
        _method(self, "_save_to_state_dict")(state, prefix, keep_vars)
        for name, child in self._modules.items():
            _method(child, "state_dict")(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update((key, tensor if keep_vars else tensor.detach()) for key, tensor in _own_state(self, prefix))
        if hasattr(type(self), "get_extra_state"):
            destination[prefix + _EXTRA] = self.get_extra_state()

    def load_state_dict(  # type: ignore[override]
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy the values of `state_dict`, or with `assign` share them. No tensor changes unless all of it fits."""
        keys, problems = IncompatibleKeys([], []), list[str]()
        with ExitStack() as undo:
            for tensor in *self.parameters(), *self.buffers():
                undo.callback(tensor.set_value, tensor.value)
                if assign:  # or else undoing would write to `state_dict`
                    undo.callback(separate, tensor)
            _load(self, dict(state_dict), "", {"assign_to_params_buffers": assign}, *keys, problems)
            if strict:
                labels = "Missing key(s)", "Unexpected key(s)"
                problems += [f"{label}: {', '.join(each)}" for label, each in zip(labels, keys, strict=True) if each]
            if problems:
                heading = f"Error(s) in loading state_dict for {type(self).__name__}:"
                raise RuntimeError("\n\t".join([heading, *problems]))
            undo.pop_all()
        return keys

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors, and none of its children's."""
        own: dict[str, Any] = dict(_own_state(self, prefix))
        if hasattr(type(self), "set_extra_state"):
            own[prefix + _EXTRA] = None
        for key, tensor in own.items():
            if key not in state_dict:
                missing_keys += [key] * strict
            elif tensor is None:
                self.set_extra_state(state_dict[key])
            elif (given := as_tensor(state_dict[key])).shape != tensor.shape:
                error_msgs.append(f"size mismatch for {key}: {given.shape} in the state, but {tensor.shape} here")
            elif local_metadata.get("assign_to_params_buffers"):
                assign_data(tensor, given)
            else:
                tensor.assign(given)
        children = tuple(f"{prefix}{name}." for name in self._modules)
        others = (key for key in state_dict if strict and key.startswith(prefix) and key not in own)
        unexpected_keys += (key for key in others if not key.startswith(children))

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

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
        if (dtype := target_dtype(*args, **keywords)) is None:
            return self
        if not dtype.is_floating_point:
            raise TypeError(f"{type(self).__name__}.to: {dtype!r} is not a float; use torch.float32 or bfloat16")
        return self._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. A subclass extends this to those that it has not registered."""
        for child in self._modules.values() if recurse else ():
            _method(child, "_apply")(fn)
        for _, tensor in _own(self, modules.Parameter | modules.Buffer):
            with ttml.no_grad():
                converted = fn(tensor)
            if converted is not tensor:
                separate(tensor)
                tensor.set_value(converted.value)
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


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter.raw_grad = None
        elif parameter.raw_grad is not None:
            parameter._change_grad(ttml.zeros_like(parameter).value)
