"""The tree of modules: names, parameters and run mode."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from textwrap import indent
from types import MethodType
from typing import Any, ClassVar, Self

from ttml.autograd import NamedParameters, Tensor
from ttml.core.state import check_tensors, check_trainable
from ttml.device import DataType
from ttml.device.card import scopes
from ttml.device.ops.copies import typecast
from ttml.device.runtime import dry
from ttml.device.runtime.context import current_device
from ttml.modules.hooks import Hookable
from ttml.modules.parameter import Buffer, Holder, Parameter, Statistic, TensorMetadata


class RunMode(Enum):
    TRAIN = 0
    EVAL = 1


@dry.restored
class ModuleBase(Hookable):
    """A named tree of tensors and modules, which are registered by hand."""

    _name: str
    _tensors: dict[str, Holder]
    _modules: dict[str, ModuleBase]
    training = True

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)  # here, so that a subclass may assign members before it calls `__init__`
        vars(module).update(_name=cls.__name__, _tensors={}, _modules={})
        return module

    def get_name(self) -> str:
        return self._name

    def create_name(self, name: str) -> None:
        self._name = name

    def register_tensor(self, tensor: Tensor, name: str) -> None:
        self._check_name("register_tensor", name, taken=False)
        self._tensors[name] = Parameter(tensor.tensor)

    def register_module(self, module: ModuleBase, name: str) -> None:
        self._check_name("register_module", name, taken=False)
        self._modules[name] = checked_module("register_module", module)

    def override_tensor(self, tensor: Tensor, name: str) -> None:
        self._check_name("override_tensor", name, taken=True)
        self._tensors[name] = holder = self._buffer_for(name, tensor.tensor) or Parameter(tensor.tensor)
        if name in vars(self):
            vars(self)[name] = holder if isinstance(vars(self)[name], Holder) else holder.tensor

    def _buffer_for(self, name: str, tensor: Tensor) -> Holder | None:
        """What takes the place of a buffer is one too."""
        old = self._tensors.get(name)
        return type(old)(tensor) if isinstance(old, Buffer) else None

    def override_module(self, module: ModuleBase, name: str) -> None:
        self._check_name("override_module", name, taken=True)
        self._modules[name] = checked_module("override_module", module)
        if name in vars(self):
            vars(self)[name] = module

    def _check_name(self, op: str, name: str, taken: bool) -> None:
        if taken != (name in self._tensors or name in self._modules):
            problem = "has no member {!r}; register it first" if taken else "already has a member {!r}; override it"
            raise RuntimeError(f"{op}: {self._name} {problem.format(name)}")

    def _walk(self, kind: type[Holder], root: str, separator: str) -> Iterator[tuple[str, Tensor]]:
        """Breadth first with sorted children, so that a shared tensor has the one name that tt-train gives it."""
        queue: deque[tuple[str, ModuleBase]] = deque([(root and root + separator, self)])
        seen = {id(self)}
        while queue:
            path, module = queue.popleft()
            for name, holder in module._tensors.items():
                if isinstance(holder, kind) and not holder.is_lazy and id(holder.tensor) not in seen:
                    seen.add(id(holder.tensor))
                    yield path + name, holder.tensor
            for name, child in sorted(module._modules.items()):
                if id(child) not in seen:
                    seen.add(id(child))
                    queue.append((path + name + separator, child))

    def parameters(self) -> NamedParameters:
        """Every parameter once, under names such as `NanoGPT/blocks/0/mlp/fc1/weight`."""
        found = NamedParameters(self._walk(Parameter, self._name, "/"))
        vars(found)["module"] = self  # a checkpoint saves its buffers too
        return found

    def check_registered(self) -> None:
        """Refuse a model that keeps weights in a plain list or dictionary, where no optimizer would find them."""
        known = set(map(id, self.state_dict().values()))
        for module in () if AbstractModuleBase.trains_bare_tensors else self.modules():
            for name, value in vars(module).items():
                is_plain = isinstance(value, list | tuple | dict) and not name.startswith("_")
                if is_plain and not known.issuperset(map(id, _trainable_in(value))):
                    raise TypeError(
                        f"{type(module).__name__}.{name} is a plain {type(value).__name__}, so its weights would be "
                        "neither trained nor saved: keep modules in a ModuleList or ModuleDict, and each Parameter "
                        f"in an attribute. To leave them out, call it _{name}"
                    )

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        """As `parameters()`, under names such as `blocks.0.mlp.fc1.weight`."""
        return self._walk(Parameter, prefix, ".")

    def named_buffers(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        return self._walk(Buffer, prefix, ".")

    def buffers(self) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.named_buffers())

    def named_children(self) -> Iterator[tuple[str, Any]]:
        return iter(list(self._modules.items()))

    def children(self) -> Iterator[Any]:
        return iter(list(self._modules.values()))

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """This module and every one below it, once each, depth first."""
        stack: list[tuple[str, ModuleBase]] = [(prefix, self)]
        seen = set()
        while stack:
            path, module = stack.pop()
            if id(module) not in seen:
                seen.add(id(module))
                yield path, module
                for name, each in reversed(module._modules.items()):
                    stack.append((f"{path}.{name}" if path else name, each))

    def modules(self) -> Iterator[Any]:
        return (module for _, module in self.named_modules())

    def state_dict(self) -> dict[str, Tensor]:
        """Parameters and buffers by dotted name. These are the module's own tensors, not copies."""
        return dict(self._walk(Holder, "", "."))

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Take the values of `state`, in this module's dtypes. Nothing changes unless all names and shapes match."""
        own = self.state_dict()
        check_tensors("load_state_dict", own, state)
        for name, tensor in own.items():
            tensor.assign(state[name])

    def to(self, dtype: DataType) -> Self:
        """Convert floating-point parameters, gradients and buffers, but no `Statistic`. Each stays the same Tensor."""
        check_trainable(f"{self._name}.to: a parameter", dtype)
        statistics = {id(tensor) for _, tensor in self._walk(Statistic, "", ".")}
        for tensor in self.state_dict().values():
            if tensor.dtype.is_floating_point and id(tensor) not in statistics:
                tensor.set_value(typecast(tensor.value, dtype))
        return self

    def set_run_mode(self, mode: RunMode) -> None:
        for module in self.modules():
            vars(module)["training"] = RunMode(mode) is RunMode.TRAIN

    def get_run_mode(self) -> RunMode:
        return RunMode.TRAIN if self.training else RunMode.EVAL

    def train(self) -> None:
        self.set_run_mode(RunMode.TRAIN)

    def eval(self) -> None:
        self.set_run_mode(RunMode.EVAL)

    def __repr__(self) -> str:
        members = "".join(f"{name}: {member!r}\n" for name, member in (self._tensors | self._modules).items())
        return f"{type(self).__name__}(\n{indent(members, '  ')})" if members else f"{type(self).__name__}()"


def _trainable_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _trainable_in(each)
    elif isinstance(value, ModuleBase | Parameter):
        tensors = [value.tensor] if isinstance(value, Parameter) else value.state_dict().values()
        yield from (each for each in tensors if each.requires_grad)


def checked_module(op: str, module: Any) -> ModuleBase:
    if not isinstance(module, ModuleBase):
        raise TypeError(f"{op}: a {type(module).__name__} is not a module; derive it from AbstractModuleBase")
    return module


class AbstractModuleBase(ModuleBase):
    """Derive from this and write `forward`. Modules, Parameters and Buffers register on assignment."""

    trains_bare_tensors: ClassVar[bool] = False  # tt-train's rule, which `ttml run` turns on
    compiled_forward: Any = None  # from `ttml.compile`. It takes the module, so no copy can run another's weights

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, ModuleBase):
            self._tensors.pop(name, None)
            self._modules[name] = value
        elif isinstance(value, Holder | Tensor):
            self._tensors[name] = value if isinstance(value, Holder) else self._holder_for(name, value)
            self._modules.pop(name, None)
        elif isinstance(value, TensorMetadata):
            raise TypeError(f"{name}: inside lazy_init a module's tensor needs a holder; wrap it in Parameter(...)")
        else:
            self._forget(name)
        super().__setattr__(name, value)

    def _holder_for(self, name: str, tensor: Tensor) -> Holder:
        if buffer := self._buffer_for(name, tensor):
            return buffer
        if tensor.requires_grad and tensor.is_leaf:
            return Parameter.of(tensor)
        if self.trains_bare_tensors:
            return self._train_bare(name, tensor)
        raise TypeError(
            f"{type(self).__name__}.{name}: this Tensor "
            f"{'is the result of an op' if tensor.requires_grad else 'needs no gradient'}, so say what it is for: "
            "assign Parameter(tensor) to train it, or Buffer(tensor) to keep it as it is"
        )

    def _train_bare(self, name: str, tensor: Tensor) -> Holder:
        return Parameter(tensor)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._forget(name)

    def _forget(self, name: str) -> None:
        self._tensors.pop(name, None)
        self._modules.pop(name, None)

    def __getstate__(self) -> Any:
        """What is copied or saved, which leaves `compiled_forward` behind."""
        state = super().__getstate__()
        if self.compiled_forward is None:
            return state
        attributes = {name: value for name, value in vars(self).items() if name != "compiled_forward"}
        return (attributes, state[1]) if isinstance(state, tuple) else attributes

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        hooks, compiled = self._registered_hooks, self.compiled_forward
        forward = self.forward if compiled is None else MethodType(compiled, self)
        if not (current_device.special and current_device.is_watched()):
            return self._call_hooked(forward, args, kwargs) if hooks else forward(*args, **kwargs)
        with scopes.within(self, self.named_modules):
            return self._call_hooked(forward, args, kwargs) if hooks else forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward(); define it, or override __call__")
