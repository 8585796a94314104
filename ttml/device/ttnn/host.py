"""Passing tensors between the host and the device, and waiting for the device.

The simulated card's memory is the host's, and a read waits for whatever it needs. So there are no host tensors, and
nothing to wait for.
"""

from typing import Any

from ttml.device.mesh import Sharding
from ttml.device.numerics.dtypes import BFLOAT16, BLOCK_FLOATS, UINT16, UINT32, DataType
from ttml.device.ops import sharding
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ROW_MAJOR, TILE, Layout
from ttml.device.ttnn.calling import check_raw, ttnn_op

_SIGNED = {UINT16: "int32", UINT32: "int64"}  # PyTorch has few ops for wide unsigned integers


@ttnn_op
def from_torch(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    layout: Layout | None = None,
    device: Any = None,
    mesh_mapper: Sharding | None = None,
) -> Tensor:
    """A copy of a PyTorch tensor, by default in its own dtype and in row-major layout."""
    tensor = tensor.detach().cpu()
    if str(tensor.dtype) == "torch.bfloat16":  # which `numpy()` refuses
        tensor, dtype = tensor.float(), dtype or BFLOAT16
    return sharding.distribute(
        tensor.numpy(), mesh_mapper, dtype, layout or (TILE if dtype in BLOCK_FLOATS else ROW_MAJOR)
    )


def to_torch(tensor: Tensor, dtype: Any = None, *, mesh_composer: Sharding | None = None, device: Any = None) -> Any:
    """A copy as a PyTorch tensor. bfloat16 stays bfloat16, and block floats become float32."""
    import torch

    check_raw("to_torch", [tensor])
    values = sharding.compose(tensor, mesh_composer)
    result = torch.from_numpy(values.astype(_SIGNED.get(tensor.dtype, values.dtype), copy=False))
    return result.to(dtype or (torch.bfloat16 if tensor.dtype is BFLOAT16 else result.dtype))


@ttnn_op
def to_device(tensor: Tensor, device: Any) -> Tensor:
    return tensor


@ttnn_op
def from_device(tensor: Tensor, blocking: bool = True) -> Tensor:
    return tensor


class MeshEvent:
    """A point in a command queue."""


def record_event(mesh_device: Any, cq_id: int = 0) -> MeshEvent:
    return MeshEvent()


def event_synchronize(mesh_event: MeshEvent) -> None:
    pass
