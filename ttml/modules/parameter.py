"""Holders that tell a module what a tensor is for."""

from typing import Any, cast

from ttml.autograd import Tensor
from ttml.init import TensorMetadata as TensorMetadata

LAZY_PARAMETER_ACCESS_MSG = "this parameter is not materialized yet; call ttml.materialize_module(model) first"


class _Unmade:
    """What `holder.tensor` finds until the holder has a tensor of its own, which then costs nothing extra to read."""

    def __get__(self, holder: Any, owner: type) -> Any:
        if holder is None:
            return self
        raise RuntimeError(LAZY_PARAMETER_ACCESS_MSG)


class Holder:
    tensor = cast(Tensor, _Unmade())
    metadata: TensorMetadata

    def __init__(self, tensor: Tensor | TensorMetadata) -> None:
        if isinstance(tensor, TensorMetadata):
            self.metadata = tensor
        else:
            self.materialize(tensor)

    def materialize(self, tensor: Tensor) -> None:
        self._check(tensor)
        self.tensor = tensor

    @property
    def is_lazy(self) -> bool:
        return "tensor" not in vars(self)

    def peek_tensor(self) -> Tensor | TensorMetadata:
        return self.metadata if self.is_lazy else self.tensor

    def _check(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{type(self).__name__}: got a {type(tensor).__name__}; give a ttml.autograd.Tensor")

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

    def __setattr__(self, name: str, value: Any) -> None:
        """Weights loaded by `parameter.tensor = loaded` go on training, unless the parameter was frozen."""
        if name == "tensor" and vars(self).keys() & {"tensor", "metadata"}:
            self._check(value)
            if self.peek_tensor().requires_grad and value.dtype.is_floating_point:
                value.requires_grad = True
        super().__setattr__(name, value)


class Buffer(Holder):
    """A tensor that belongs to a module's state but stays out of `parameters()`."""
