"""Holders that tell a module what a tensor is for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, cast

from ttml.autograd import Tensor
from ttml.core.state import note_replacement
from ttml.init import TensorMetadata as TensorMetadata

LAZY_PARAMETER_ACCESS_MSG = "this parameter is not materialized yet; call ttml.materialize_module(model) first"


class _Unmade:
    """What `holder.tensor` finds until the holder has a tensor of its own, which then costs nothing extra to read."""

    def __get__(self, holder: Any, owner: type) -> Any:
        if holder is None:
            return self
        raise RuntimeError(LAZY_PARAMETER_ACCESS_MSG)


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    def update(holder: Any, other: Any) -> Any:
        getattr(holder.tensor, name)(other)
        return holder

    return update


class Holder:
    """Stands for its tensor in attributes, methods, indexing and in-place operators."""

    tensor = cast(Tensor, _Unmade())
    metadata: TensorMetadata

    def __init__(self, tensor: Tensor | TensorMetadata) -> None:
        if isinstance(tensor, TensorMetadata):
            self.metadata = tensor
        else:
            self.materialize(tensor)

    def materialize(self, tensor: Tensor) -> None:
        self._check(tensor)
        vars(self)["tensor"] = tensor

    @classmethod
    def of(cls, tensor: Tensor) -> Self:
        """A holder that leaves `tensor.requires_grad` as it is."""
        holder = cls.__new__(cls)
        Holder.materialize(holder, tensor)
        return holder

    @property
    def is_lazy(self) -> bool:
        return "tensor" not in vars(self)

    def peek_tensor(self) -> Tensor | TensorMetadata:
        return self.metadata if self.is_lazy else self.tensor

    def _check(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{type(self).__name__}: got a {type(tensor).__name__}; give a ttml.autograd.Tensor")

    def _replace(self, tensor: Tensor) -> None:
        vars(self)["tensor"] = tensor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "metadata":
            raise AttributeError(f"a {type(self).__name__} has no attribute {name!r}")
        return getattr(self.peek_tensor(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "tensor":
            self._check(value)
            self._replace(value)
        elif name.startswith("_") or name == "metadata":
            super().__setattr__(name, value)
        elif name == "requires_grad" and self.is_lazy:
            self.metadata = replace(self.metadata, requires_grad=value)
        else:
            setattr(self.tensor, name, value)

    def __getitem__(self, key: Any) -> Tensor:
        return self.tensor[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.tensor[key] = value

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("__iadd__", "__isub__", "__imul__", "__itruediv__"))

    def __repr__(self) -> str:
        if self.is_lazy:
            return f"{type(self).__name__}(shape={self.metadata.shape}, lazy)"
        return f"{type(self).__name__}(shape={self.tensor.shape}, dtype={self.tensor.dtype.name})"


class Parameter(Holder):
    """A tensor that is trained. Ops take its `.tensor`."""

    def materialize(self, tensor: Tensor) -> None:
        super().materialize(tensor)
        if tensor.dtype.is_floating_point and ("metadata" not in vars(self) or self.metadata.requires_grad):
            tensor.requires_grad = True

    def _replace(self, tensor: Tensor) -> None:
        """Weights loaded by `parameter.tensor = loaded` go on training, unless the parameter was frozen."""
        if self.peek_tensor().requires_grad and tensor.dtype.is_floating_point:
            tensor.requires_grad = True
        if not self.is_lazy:
            note_replacement(self.tensor, tensor)
        super()._replace(tensor)


class Buffer(Holder):
    """A tensor that belongs to a module's state but stays out of `parameters()`."""


class Statistic(Buffer):
    """A buffer that stays float32 when its module is converted, since it moves in steps too small for bfloat16."""
