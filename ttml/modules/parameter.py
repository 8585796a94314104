"""Holders that tell a module what a tensor is for."""

from typing import Any

from ttml.autograd import Tensor


class Holder:
    def __init__(self, tensor: Tensor) -> None:
        self._check(tensor)
        self.tensor = tensor

    def _check(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{type(self).__name__}: got a {type(tensor).__name__}; give a ttml.autograd.Tensor")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.tensor.shape}, dtype={self.tensor.dtype.name})"


class Parameter(Holder):
    """A tensor that is trained. Ops take its `.tensor`."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor)
        if tensor.dtype.is_floating_point:
            tensor.requires_grad = True

    def __setattr__(self, name: str, value: Any) -> None:
        """Weights loaded by `parameter.tensor = loaded` go on training, unless the parameter was frozen."""
        if name == "tensor" and "tensor" in vars(self):
            self._check(value)
            if self.tensor.requires_grad and value.dtype.is_floating_point:
                value.requires_grad = True
        super().__setattr__(name, value)


class Buffer(Holder):
    """A tensor that belongs to a module's state but stays out of `parameters()`."""
