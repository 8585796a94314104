"""The calls after which, in PyTorch, a tensor has one memory with an array or with another tensor."""

import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import ttml
from ttml import Tensor
from ttml.autograd import views
from ttml.device.numerics.dtypes import Array
from ttml.device.runtime.context import current_device
from ttml.torch import _mirrors


def _can_tie(size: int) -> bool:
    return size > 0 and not (current_device.dry or current_device.chips)


def tied(tensor: Tensor, array: Array) -> Tensor:
    """Tie a new tensor to the array that it was copied from, if PyTorch could share that."""
    flags = array.flags
    is_walkable = flags.c_contiguous or all(step >= 0 and not step % array.itemsize for step in array.strides)
    if flags.writeable and is_walkable and _can_tie(array.size):
        _mirrors.tie(tensor, np.asarray(array), array.dtype)
    return tensor


def tied_unless_cast(tensor: Tensor, data: Any) -> Tensor:
    """Likewise for any `data`, from which a tensor of a named dtype was made. PyTorch copies in order to convert."""
    if isinstance(data, Tensor) and data.dtype is tensor.dtype:
        share_data(tensor, data)
    is_same = isinstance(data, np.ndarray) and data.dtype == _mirrors.PYTORCH_DTYPES.get(tensor.dtype, object)
    return tied(tensor, data) if is_same else tensor


def share_data(tensor: Tensor, other: Tensor) -> None:
    """Finish `tensor.data = other`: from now on each sees the other's changes."""
    if views.is_alias(tensor, other) or not tensor.is_leaf or views.base_of(other)._gradient_of is not None:
        return
    twin = views.detached(other)
    views.separate(tensor)
    _take_place(tensor, twin)
    if tensor._gradient_of is not None and _is_gradient(tensor):
        share_gradient(tensor._gradient_of, other)


def assign_data(tensor: Tensor, other: Tensor) -> None:
    """`tensor.data = other`, as it is in PyTorch's programs, for ttml's own code."""
    tensor.data = other
    share_data(tensor, other)


def _take_place(tensor: Tensor, twin: Tensor) -> None:
    """Share what `twin` shares."""
    if twin._view_of:
        views.as_view(tensor, *twin._view_of)
    elif group := twin._aliases:
        tensor._aliases = group
        group.add(weakref.ref(tensor, group.discard))
        if twin._mirror:
            twin._mirror.add_alias(tensor)


def become_view(tensor: Tensor, view_of: Callable[[Tensor], Tensor]) -> Tensor:
    """As after `x.t_()`: the tensor is a view of what it was, so what shared that still does."""
    view_of(tensor)  # any error comes before any change
    is_trained_leaf, view = tensor.is_leaf and tensor.requires_grad, view_of(views.hand_over(tensor))
    views.separate(tensor)
    tensor.clean_node()
    tensor.set_value(view.value)
    if not is_trained_leaf:
        tensor.attach(view.node)
    _take_place(tensor, view)
    return tensor


def share_gradient(owner: Tensor, given: Tensor) -> None:
    """Finish `owner.grad = given`: each sees the other's changes, for as long as the tensor behind `given` lives."""
    top = views.base_of(given)
    if given.value is owner.raw_grad and not (given._mirror or given._gradient_of is owner):
        twin = views.detached(given)
        twin._gradient_of, twin._follows, owner._grad_alias = owner, True, weakref.ref(twin)
        views.base_of(twin)._kept = {}  # it keeps no other gradient, so that all go with the user's tensors
        for each in views.aliases(top):
            if each is top or each._kept != {}:
                each._kept = {**(each._kept or {}), id(owner): twin}


def expects_sharing(names: dict[str, Any]) -> bool:
    """Whether code with these globals may be PyTorch's. ttml's own, and a file that imports it alone, get copies."""
    if names.get("__name__", "").startswith("ttml."):
        return False
    return "ttml" not in names or any(
        type(each) is ModuleType and each.__name__.startswith("ttml.torch") for each in list(names.values())
    )


def _is_gradient(tensor: Tensor) -> bool:
    return tensor._gradient_of is not None and tensor._gradient_of.raw_grad is tensor.value


def shared_array(tensor: Any) -> Array:
    """`numpy()`, in step with the tensor. That of a gradient cannot be, so it is read-only."""
    if not tensor._mirror or current_device.dry:
        top = views.base_of(tensor)
        is_gradient = any(map(_is_gradient, (top, *(top._kept or {}).values())))
        if is_gradient or not _can_tie(tensor.numel()):
            array = copied_array(tensor)
            array.flags.writeable = not is_gradient
            return array
        _mirrors.tie(top, copied_array(top))
    return np.asarray(tensor._mirror.array()).view()


def copied_array(tensor: Tensor) -> Array:
    """In PyTorch's dtype, since NumPy's arithmetic on int32 would wrap around without a word."""
    array = tensor.value.to_numpy()
    return array.astype(np.int64) if tensor.dtype is ttml.int32 and not hasattr(tensor, "_is_int32") else array
