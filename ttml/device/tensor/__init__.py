"""The device tensor: a spec and a place in a buffer."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ttml.device.numerics.dtypes import Array, DataType
from ttml.device.tensor.buffer import Buffer
from ttml.device.tensor.late import LatePackage
from ttml.device.tensor.layout import ROW_MAJOR, Layout, Shape
from ttml.device.tensor.spec import Spec

if TYPE_CHECKING:
    import ttml.device.ttnn.distributed  # noqa: F401
    from ttml.device import ops, ttnn
    from ttml.device.mesh import Sharding
    from ttml.device.runtime.handle import MeshDevice
    from ttml.device.tensor.memory_config import MemoryConfig
else:
    ops = LatePackage("ttml.device.ops")
    ttnn = LatePackage("ttml.device.ttnn")


class StorageType(Enum):
    HOST = 0
    DEVICE = 1


class Tensor:
    """ttnn's raw tensor. Its values never change once other code can see them, so sharing one is always safe."""

    __slots__ = ("__weakref__", "buffer", "offset", "spec")
    __array_ufunc__ = None  # so that `np.float64(2) * tensor` comes to `__rmul__`

    def __init__(self, spec: Spec, buffer: Buffer, offset: int = 0, layout: Layout = ROW_MAJOR) -> None:
        if type(spec) is not Spec:  # ttnn's own form, `Tensor(array, dtype, device, layout)`
            made = ops.transfer.from_numpy(spec, cast(DataType, buffer), layout)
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

    def memory_config(self) -> MemoryConfig:
        from ttml.device.tensor.memory_config import memory_config_of

        return memory_config_of(self)

    def logical_volume(self) -> int:
        return self.spec.size

    def stored(self, spec: Spec | None = None) -> Array:
        """The host memory itself, walked as `spec`. For engines: the array must not outlive this tensor."""
        spec = spec or self.spec
        if not spec.size:
            return np.empty(spec.shape, spec.storage)
        return np.ndarray(spec.shape, spec.storage, self.buffer.memory, self.offset, spec.byte_strides)

    def device(self) -> MeshDevice:
        return ttnn.device.GetDefaultDevice()

    def storage_type(self) -> StorageType:
        return StorageType.DEVICE

    def cpu(self, blocking: bool = True) -> Tensor:
        """Itself: the simulated card's memory is the host's."""
        return self

    def deallocate(self, force: bool = False) -> None:
        ttnn.movement.deallocate(self)

    def tensor_topology(self) -> ttnn.distributed.TensorTopology:
        return ttnn.distributed.tensor_topology(self)

    def update_tensor_topology(self, topology: ttnn.distributed.TensorTopology) -> None:
        ttnn.distributed.update_tensor_topology(self, topology)

    def to_numpy(self, mesh_composer: Sharding | None = None) -> Array:
        return ops.transfer.to_numpy(self) if mesh_composer is None else mesh_composer.compose(self)

    def to_bytes(self) -> bytes:
        return ops.transfer.to_bytes(self)

    def item(self) -> Any:
        if self.spec.size != 1:
            raise ValueError(f"item: a tensor of shape {self.shape} has {self.spec.size} elements; use to_numpy()")
        return self.to_numpy().item()

    def __add__(self, other: Tensor | float) -> Tensor:
        return ops.binary.add(self, other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return ops.binary.subtract(self, other)

    def __rsub__(self, other: float) -> Tensor:
        return ops.binary.subtract(other, self)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return ops.binary.multiply(self, other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return ops.binary.divide(self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return ops.binary.divide(other, self)

    def __neg__(self) -> Tensor:
        return ops.unary.neg(self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __copy__(self) -> Tensor:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return ops.transfer.from_numpy, (self.to_numpy(), self.dtype, self.layout, self.spec.place)

    def __repr__(self) -> str:
        return f"device.Tensor(shape={self.shape}, dtype={self.dtype.name}, layout={self.layout.name})"
