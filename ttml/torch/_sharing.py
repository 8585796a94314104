"""The calls after which, in PyTorch, a tensor has one memory with an array or with another tensor."""

import weakref
from types import ModuleType
from typing import Any

import numpy as np

import ttml
from ttml import DataType, Tensor
from ttml.autograd import views
from ttml.device.numerics.dtypes import Array
from ttml.device.runtime.context import current_device
from ttml.torch import _mirrors

_PYTORCH_DTYPES: dict[DataType, tuple[Any, ...]] = {
    ttml.float32: (np.float32,),
    ttml.int32: (np.int64, np.int32),
    ttml.uint8: (np.uint8,),
    ttml.bool: (np.bool_,),
}


def _can_tie(size: int) -> bool:
    return size > 0 and not (current_device.dry or current_device.chips)


def tied(tensor: Tensor, array: Array) -> Tensor:
    """Tie a new tensor to the array that it was copied from, if PyTorch could share that."""
    flags = array.flags
    is_walkable = flags.c_contiguous or all(step >= 0 and not step % array.itemsize for step in array.strides)
    if flags.writeable and is_walkable and _can_tie(array.size):
        is_held_as_it_is = array.dtype.kind == "f" and array.dtype == tensor.value.spec.storage
        _mirrors.tie(tensor, np.asarray(array), None if is_held_as_it_is else array.dtype)
    return tensor


def tied_unless_cast(tensor: Tensor, data: Any) -> Tensor:
    """Likewise for any `data`, from which a tensor of a named dtype was made. PyTorch copies in order to convert."""
    if not isinstance(data, np.ndarray):
        return tensor
    spec = tensor.value.spec
    is_same = data.dtype in _PYTORCH_DTYPES.get(spec.dtype, ()) or data.dtype == spec.storage == np.float64
    return tied(tensor, data) if is_same else tensor


def share_data(tensor: Tensor, other: Tensor) -> None:
    """Finish `tensor.data = other`: from now on each sees the other's changes."""
    if views.is_alias(tensor, other) or not tensor.is_leaf or views.base_of(other)._gradient_of is not None:
        return
    twin = views.detached(other)
    views.separate(tensor)
    if twin._view_of:
        views.as_view(tensor, *twin._view_of)
    elif group := twin._aliases:
        tensor._aliases = group
        group.add(weakref.ref(tensor, group.discard))
        if twin._mirror:
            twin._mirror.add_alias(tensor)


def expects_sharing(names: dict[str, Any]) -> bool:
    """Whether code with these globals may be PyTorch's. ttml's own, and a file that imports it alone, get copies."""
    if names.get("__name__", "").startswith("ttml."):
        return False
    return "ttml" not in names or any(
        type(each) is ModuleType and each.__name__.startswith("ttml.torch") for each in list(names.values())
    )


def shared_array(tensor: Any) -> Array:
    """`numpy()`, in step with the tensor. That of a gradient cannot be, so it is read-only."""
    if not tensor._mirror or current_device.dry:
        top, spec = views.base_of(tensor), tensor.value.spec
        if top._gradient_of is not None or spec.dtype is ttml.bfloat16 or not _can_tie(spec.size):
            array: Array = tensor.value.to_numpy()
            array.flags.writeable = top._gradient_of is None
            return array
        _mirrors.tie(top, top.value.to_numpy())
    return np.asarray(tensor._mirror.array()).view()
