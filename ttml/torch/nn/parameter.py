"""The mark that makes a module register a Tensor."""

from typing import Any

import ttml
from ttml import Tensor
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)


class _Mark(type):
    """Its instances are plain Tensors that carry the class as an attribute, so that ops see one type."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and issubclass(getattr(instance, "_role", object), cls)


def _marked(role: type, data: Tensor, requires_grad: bool) -> Any:
    if not isinstance(data, Tensor):
        raise TypeError(f"{role.__name__}: got a {type(data).__name__}; give torch.as_tensor(data)")
    return mark(ttml.detach(data).requires_grad_(requires_grad), role)


def mark(tensor: Tensor, role: type) -> Any:
    """Make `tensor` itself a Parameter or a Buffer."""
    tensor._role = role  # type: ignore[attr-defined]
    return tensor


class Parameter(Tensor, metaclass=_Mark):
    """A leaf with the values of `data`. A module that it is assigned to lists it among its `parameters()`."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> "Parameter":
        tensor: Parameter = _marked(cls, ttml.zeros(0) if data is None else data, requires_grad)
        return tensor


class Buffer(Tensor, metaclass=_Mark):
    """Assigning one to a module is `register_buffer`."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> "Buffer":
        data = ttml.zeros(0) if data is None else data
        tensor: Buffer = _marked(cls, data, data.requires_grad)
        tensor.persistent = persistent
        return tensor
