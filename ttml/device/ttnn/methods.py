"""Gives the raw `Tensor` those of its methods that are ops, which the class itself lies too low to import."""

from typing import Any

from ttml.device.mesh import Sharding, handle
from ttml.device.ops import elementwise, transfer, unrounded
from ttml.device.tensor import Tensor
from ttml.device.ttnn import distributed, movement
from ttml.device.ttnn.memory_config import memory_config_of


def _to_numpy(tensor: Tensor, mesh_composer: Sharding | None = None) -> Any:
    return transfer.to_numpy(tensor) if mesh_composer is None else mesh_composer.compose(tensor)


METHODS: dict[str, Any] = {
    "__add__": lambda tensor, other: elementwise.add(tensor, other),
    "__radd__": lambda tensor, other: elementwise.add(tensor, other),
    "__sub__": lambda tensor, other: elementwise.subtract(tensor, other),
    "__rsub__": lambda tensor, other: elementwise.subtract(other, tensor),
    "__mul__": lambda tensor, other: elementwise.multiply(tensor, other),
    "__rmul__": lambda tensor, other: elementwise.multiply(tensor, other),
    "__truediv__": lambda tensor, other: elementwise.divide(tensor, other),
    "__rtruediv__": lambda tensor, other: elementwise.divide(other, tensor),
    "__neg__": lambda tensor: elementwise.neg(tensor),
    "_from_numpy": staticmethod(transfer.from_numpy),
    "_unrounded": unrounded.behind,
    "__setstate__": unrounded.keep,
    "to_numpy": _to_numpy,
    "to_bytes": transfer.to_bytes,
    "device": lambda tensor: handle.get_device(),
    "memory_config": memory_config_of,
    "deallocate": lambda tensor, force=False: movement.deallocate(tensor),
    "tensor_topology": distributed.tensor_topology,
    "update_tensor_topology": distributed.update_tensor_topology,
}

for _name, _method in METHODS.items():
    setattr(Tensor, _name, _method)
