"""Keeps a tensor and a NumPy array in step, where PyTorch would give them one memory.

The memory itself cannot be shared, since launches are queued and clones are lazy. Instead a change to the tensor is
copied to the array at once, and the array is searched for changes whenever the tensor, a view or a `detach()` is read.
Only those tensors pay for it: they take a class whose `value` is a property.
"""

import math
import sys
import weakref
import zlib
from collections.abc import Callable, Iterable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

import ttml
from ttml import DataType, Tensor, device
from ttml.autograd import views
from ttml.device import settings
from ttml.device.numerics.dtypes import Array
from ttml.device.runtime.context import current_device
from ttml.torch import _creation

__all__ = ["as_tensor", "from_numpy"]

# Comparing everything at every read would make indexing a large table cost as much as copying it.
_WHOLE_BYTES = 1 << 16  # of a larger array, each read compares only a sample
_SAMPLE = 64
_PROBED = 8  # of one tensor's arrays, the latest
_FIRST_AUDIT, _AUDIT_GROWTH = 16, 4  # the reads at which everything is compared


_HELD_ONCE = sys.getrefcount((_holder := SimpleNamespace(array=object())).array)  # it varies with Python's version


class _Mirror(Tensor):
    """An array, as a `detach()` of the tensor that it stands for."""

    def follow(self, array: Array) -> None:
        self.array, self.is_new, self.sample = array, True, None
        if array.nbytes > _WHOLE_BYTES:
            step = (array.size / _SAMPLE) ** (1 / sum(size > 1 for size in array.shape))
            self.sample = (slice(None, None, math.ceil(step)),) * array.ndim
        self._note()

    def _note(self) -> None:
        self._reader = vars(self)["value"]  # so that no write is made in place, past the setter
        self._probed = (self.array if self.sample is None else self.array[self.sample]).tobytes()
        self._checksum = self.sample and self._sum()

    def _sum(self) -> int:
        return zlib.crc32(self.array.ravel("K").view(np.uint8).data)

    def has_changed(self, in_full: bool) -> bool:
        if self.sample is None:
            return self.array.tobytes() != self._probed
        return self.array[self.sample].tobytes() != self._probed or (in_full and self._sum() != self._checksum)

    def check_unchanged(self) -> None:
        if self.has_changed(True):
            raise RuntimeError(
                f"an array of shape {self.array.shape} changed after from_numpy() or numpy(), and its tensor may have "
                "been used without the change; write to the tensor, or give the array a .copy() of its own"
            )

    def take_change(self) -> None:
        self._note()
        views.write("from_numpy", self, device.from_numpy(self.array, self.dtype))

    def is_forgotten(self) -> bool:
        return self.array.base is None and sys.getrefcount(self.array) == _HELD_ONCE

    @property
    def value(self) -> Any:
        return vars(self)["value"]

    @value.setter
    def value(self, value: device.Tensor) -> None:
        vars(self)["value"] = value
        if not current_device.dry:
            self.check_unchanged()
            values = value.to_numpy()
            np.copyto(self.array, values, "unsafe", values != self.array.astype(values.dtype, copy=False))
            self._note()


class _Mirrors:
    """The arrays of one tensor, its views and its `detach()`es."""

    def __init__(self) -> None:
        self.all: list[_Mirror] = []
        self.source: Any = None  # the dtype of the array that the tensor was made from
        self.is_written = self.is_busy = False  # a program that has written to an array will do so again
        self.reads, self.audit = 0, _FIRST_AUDIT

    def catch_up(self) -> None:
        """Take any change to the latest arrays, and drop those that can have no other."""
        self.is_busy = True
        try:
            for each in self.all[-_PROBED:]:
                is_forgotten = each.is_forgotten()
                if each.has_changed(each.is_new or is_forgotten or self.is_written):
                    self.is_written = True
                    each.take_change()
                each.is_new = False
                if is_forgotten:
                    self.all[-_PROBED:] = [other for other in self.all[-_PROBED:] if other is not each]
            self.reads += 1
            if self.reads == self.audit:
                self.audit *= _AUDIT_GROWTH
                for each in self.all:
                    each.check_unchanged()
        finally:
            self.is_busy = False


class _Relatives(set[Any]):
    """Weak references to views or to `detach()`es, which are watched from when they are added."""

    def __init__(self, mirrors: Callable[[], _Mirrors | None], tensors: Iterable[Tensor]) -> None:
        self.mirrors = mirrors
        self.update(weakref.ref(each, self.discard) for each in tensors)

    def __copy__(self) -> set[Any]:
        return set(self)  # for a dry run, in which no array is followed

    def add(self, reference: Any) -> None:
        super().add(reference)
        if mirrors := self.mirrors():
            _watch(reference(), mirrors)


class _LikeTensor(type):
    """For programs that ask `type(x) == torch.Tensor`."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is Tensor

    def __hash__(cls) -> int:
        return hash(Tensor)


def _converting(name: str, own: type) -> Any:
    """A cast that has nothing to do here, but that makes a copy in PyTorch unless the array's dtype is `own`."""

    def convert(tensor: Any, *args: Any, **keywords: Any) -> Any:
        result, source = getattr(Tensor, name)(tensor, *args, **keywords), _mirrors_of(tensor).source
        if source is None or result is not tensor:
            return result
        only_moves = name == "to" and "dtype" not in keywords and all(isinstance(each, str) for each in args)
        is_copy = source != own and source.kind == np.dtype(own).kind and not only_moves
        return ttml.clone(tensor) if is_copy else result

    return convert


class _Watched(Tensor, metaclass=_LikeTensor):
    def __new__(cls, *args: Any) -> Any:
        return Tensor(*args)

    @property
    def value(self) -> Any:
        mirrors = _mirrors_of(self)
        if mirrors.is_busy or current_device.dry:
            pass
        elif mirrors.all:
            mirrors.catch_up()
        elif not (self._views or self._view_of or mirrors.source):
            self.__class__, self._views = Tensor, None  # type: ignore[assignment]
        return self.__dict__["value"]

    @value.setter
    def value(self, value: device.Tensor) -> None:
        vars(self)["value"] = value

    float, to, type, type_as = (_converting(name, np.float32) for name in ("float", "to", "type", "type_as"))
    int, long = _converting("int", np.int32), _converting("long", np.int64)


_NONE = _Mirrors()


def _mirrors_of(tensor: Any) -> _Mirrors:
    return (type(tensor._views) is _Relatives and tensor._views.mirrors()) or _NONE


def _watch(tensor: Any, mirrors: _Mirrors) -> None:
    if _mirrors_of(tensor) is not mirrors:
        below = [each for reference in list(tensor._views or ()) if (each := reference()) is not None]
        tensor.__class__, tensor._views = _Watched, _Relatives(lambda: mirrors, below)
        for each in below:
            _watch(each, mirrors)


def _link(tensor: Tensor, array: Array) -> _Mirrors:
    top = views.base_of(tensor)
    mirrors = (type(top._aliases) is _Relatives and top._aliases.mirrors()) or _Mirrors()
    mirror: Any = views.detached(tensor)
    own = [mirror]
    while own[-1]._view_of:
        own.append(own[-1]._view_of[0])
    for each in own:  # if they held the mirrors, only the cycle collector could free an array
        each.__class__ = Tensor
        if type(each._views) is _Relatives:
            each._views.mirrors = lambda: None
    if not mirrors.all:
        aliases = views.aliases(top)
        group = _Relatives(weakref.ref(mirrors), aliases)
        for each in aliases:
            each._aliases = group
            if each is not own[-1]:
                _watch(each, mirrors)
    mirror.__class__ = _Mirror
    mirror.follow(array)
    mirrors.all.append(mirror)
    return mirrors


def _can_link(size: int) -> bool:
    return size > 0 and not (current_device.dry or current_device.chips)


def from_numpy(ndarray: Any) -> Tensor:
    """A tensor that follows writes to the array, as the array follows writes to it."""
    tensor = _creation.from_numpy(ndarray)
    if ndarray.flags.writeable and _can_link(ndarray.size):
        is_double = ndarray.dtype == np.float64 and settings.current().numerics == "float64"
        _link(tensor, ndarray).source = None if is_double or ndarray.dtype == np.float32 else ndarray.dtype
    return tensor


def as_tensor(data: Any, dtype: DataType | None = None) -> Tensor:
    if isinstance(data, np.ndarray) and (dtype is None or (dtype is ttml.float32 and data.dtype == np.float32)):
        return from_numpy(data)
    return _creation.as_tensor(data, dtype)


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


def is_pytorch_program(names: dict[str, Any]) -> bool:
    """Whether code with these globals expects PyTorch's sharing. Any other keeps the copies that ttml promises it."""
    if not names.get("__name__", "").startswith("ttml."):
        for each in list(names.values()):
            if type(each) is ModuleType and each.__name__.startswith("ttml.torch"):
                return True
    return False


def _whole_array(top: Tensor) -> Array:
    """The one array for all of `top`, so that two arrays of it see each other's writes."""
    array = top.value.to_numpy()
    for each in _mirrors_of(top).all[-_PROBED:]:
        if not each._view_of and each.array.dtype == array.dtype and each.array.flags.c_contiguous:
            each.is_new = True
            return each.array
    _link(top, array)
    return array


def shared_array(tensor: Tensor) -> Array:
    """`numpy()`, in step with the tensor. That of a gradient cannot be, so it is read-only."""
    top, value = views.base_of(tensor), tensor.value
    if top._gradient_of is not None or value.dtype is ttml.bfloat16 or not _can_link(value.spec.size):
        array = value.to_numpy()
        array.flags.writeable = top._gradient_of is None
        return array
    if tensor is top:
        return _whole_array(top).view()
    whole = top.value
    is_dense = value.buffer.block is whole.buffer.block and whole.stored().flags.c_contiguous
    if is_dense and whole.stored().nbytes <= max(_WHOLE_BYTES, value.stored().nbytes):
        array = _whole_array(top)
        if array.itemsize == whole.stored().itemsize:
            return np.ndarray(value.shape, array.dtype, array, value.offset - whole.offset, value.spec.byte_strides)
    _link(tensor, array := value.to_numpy())
    return array
