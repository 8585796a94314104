"""The device tensor: a spec and a place in a buffer."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from struct import unpack_from
from typing import Any, ClassVar

import numpy as np

from ttml.device.numerics.dtypes import BOOL, Array, DataType
from ttml.device.tensor.buffer import Buffer
from ttml.device.tensor.layout import ROW_MAJOR, Layout, Shape
from ttml.device.tensor.spec import Spec


class StorageType(Enum):
    HOST = 0
    DEVICE = 1


class Tensor:
    """ttnn's raw tensor. Its values never change once other code can see them, so sharing one is always safe."""

    __slots__ = ("__weakref__", "buffer", "offset", "spec")
    __array_ufunc__ = None  # so that `np.float64(2) * tensor` comes to `__rmul__`

    # These are ops, which `ttnn/methods.py` supplies.
    __add__: ClassVar[Callable[[Tensor, Tensor | float], Tensor]]
    __radd__: ClassVar[Callable[[Tensor, Tensor | float], Tensor]]
    __sub__: ClassVar[Callable[[Tensor, Tensor | float], Tensor]]
    __rsub__: ClassVar[Callable[[Tensor, Tensor | float], Tensor]]
    __mul__: ClassVar[Callable[[Tensor, Tensor | float], Tensor]]
    __rmul__: ClassVar[Callable[[Tensor, Tensor | float], Tensor]]
    __truediv__: ClassVar[Callable[[Tensor, Tensor | float], Tensor]]
    __rtruediv__: ClassVar[Callable[[Tensor, Tensor | float], Tensor]]
    __neg__: ClassVar[Callable[[Tensor], Tensor]]
    _from_numpy: ClassVar[Callable[..., Tensor]]
    _unrounded: ClassVar[Callable[[Tensor], Tensor | None]]
    __setstate__: ClassVar[Callable[[Tensor, Tensor], Tensor]]
    to_numpy: ClassVar[Callable[..., Array]]
    to_bytes: ClassVar[Callable[[Tensor], bytes]]
    device: ClassVar[Callable[..., Any]]
    memory_config: ClassVar[Callable[..., Any]]
    deallocate: ClassVar[Callable[..., Any]]
    tensor_topology: ClassVar[Callable[..., Any]]
    update_tensor_topology: ClassVar[Callable[..., Any]]

    def __init__(self, spec: Spec, buffer: Buffer, offset: int = 0, layout: Layout = ROW_MAJOR) -> None:
        if type(spec) is not Spec:  # ttnn's own form, `Tensor(array, dtype, device, layout)`
            made = Tensor._from_numpy(spec, buffer, layout)
            spec, buffer, offset = made.spec, made.buffer, 0
        self.spec: Spec = spec
        self.buffer: Buffer = buffer
        self.offset = offset  # in bytes

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def padded_shape(self) -> Shape:
        return self.spec.padded_shape

    @property
    def dtype(self) -> DataType:
        return self.spec.dtype

    @property
    def layout(self) -> Layout:
        return self.spec.layout

    def get_layout(self) -> Layout:
        return self.spec.layout

    def logical_volume(self) -> int:
        return self.spec.size

    def stored(self, spec: Spec | None = None) -> Array:
        """The host memory itself, walked as `spec`. For engines: the array must not outlive this tensor."""
        spec = spec or self.spec
        if not spec.size:
            return np.empty(spec.shape, spec.storage)
        return np.ndarray(spec.sizes, spec.storage, self.buffer.memory, self.offset, spec.byte_strides)

    def storage_type(self) -> StorageType:
        return StorageType.DEVICE

    def cpu(self, blocking: bool = True) -> Tensor:
        """Itself: the simulated card's memory is the host's."""
        return self

    def item(self) -> Any:
        spec = self.spec
        if spec.size != 1:
            raise ValueError(f"item: a tensor of shape {self.shape} has {spec.size} elements; use to_numpy()")
        if spec.storage.kind == "V":  # bfloat16, which `struct` lacks
            return self.stored().item()
        return unpack_from("?" if spec.dtype is BOOL else spec.storage.char, self.buffer.memory, self.offset)[0]

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor._from_numpy, (self.to_numpy(), self.dtype, self.layout, self.spec.place), self._unrounded()

    def __repr__(self) -> str:
        return f"device.Tensor(shape={self.shape}, dtype={self.dtype.name}, layout={self.layout.name})"


_new = object.__new__


def view_of(tensor: Tensor, spec: Spec, skip: int = 0) -> Tensor:
    """The memory of `tensor` from `skip` bytes on, walked as `spec`."""
    view = _new(Tensor)
    view.spec, view.buffer, view.offset = spec, tensor.buffer, tensor.offset + skip
    return view
