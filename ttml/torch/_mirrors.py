"""Tensors whose values live in a NumPy array, where PyTorch would give the two one memory.

An op cannot read the array itself, since launches are queued and clones are lazy. So the tensor, and each of its views
and `detach()`es, keeps a copy of its own part of the array. A read compares that part with the copy, and a write goes
to the array at once. Only these tensors pay for it: they take a class whose `value` is a property.
"""

import sys
from collections.abc import Callable
from threading import get_ident
from typing import Any

import numpy as np

import ttml
from ttml import Tensor, device
from ttml.autograd import views
from ttml.autograd.recording import needs_grad
from ttml.device.numerics.dtypes import Array
from ttml.device.runtime.context import current_device
from ttml.device.settings import lock
from ttml.device.tensor.buffer import MetaBuffer
from ttml.device.tensor.spec import make_spec
from ttml.ops.indexing import list_key

PYTORCH_DTYPES = {ttml.float32: np.float32, ttml.int32: np.int64, ttml.uint8: np.uint8, ttml.bool: np.bool_}
SMALL_BYTES = 1 << 13  # comparing this much costs less than working out which part an op reads
_GAPS = frozenset((slice, type(None), type(...)))
_NOWHERE = MetaBuffer(make_spec((), ttml.float32))


def _references(array: Array) -> int:
    return sys.getrefcount(array.base)


_OF_ONE_VIEW = _references(np.empty(0).view())  # it varies with Python's version


def _differs(array: Array, stored: Array) -> bool:
    """Compares bits, so that a NaN equals itself."""
    if array.dtype != stored.dtype:
        if stored.dtype.kind in "iu":
            return not np.array_equal(array, stored)
        with np.errstate(over="ignore"):
            array = array.astype(stored.dtype)
    if array.nbytes <= SMALL_BYTES:
        return array.tobytes() != stored.tobytes()
    return not np.array_equal(array.view(bits := f"u{stored.itemsize}"), stored.view(bits))


class Memory:
    """The array of one tensor. `source` is its dtype, if the tensor was made from it."""

    def __init__(self, array: Array, source: Any = None) -> None:
        self.array, self.source = array.view(), source
        self.trusting = 0  # the thread whose reads take the copies as they are

    def is_forgotten(self) -> bool:
        """Whether nothing else can reach the array."""
        if _references(self.array) != _OF_ONE_VIEW:
            return False
        owner = self.array.base
        return type(owner) is np.ndarray and owner.base is None and self.array.flags.c_contiguous

    def part(self, place: device.Tensor) -> Array:
        whole, spec, size = self.array, place.spec, self.array.itemsize
        if not whole.flags.forc:
            span = 1 + sum((count - 1) * step for count, step in zip(whole.shape, whole.strides, strict=True)) // size
            whole = np.lib.stride_tricks.as_strided(whole, (span,), (size,))
        start = place.offset // spec.storage.itemsize * size if spec.size else 0
        return np.ndarray(spec.shape, whole.dtype, whole, start, [step * size for step in spec.strides])


class Mirror:
    """One tensor's `place` in the memory, and its copy of that: its `value`."""

    __slots__ = ("is_whole", "memory", "place", "seen", "value")

    def __init__(self, tensor: Any, memory: Memory, place: device.Tensor, is_whole: bool) -> None:
        self.memory, self.place, self.is_whole = memory, place, is_whole
        self.value: device.Tensor = tensor.value  # as a second reader, it also keeps writes from being made in place
        self.seen: bytes | None = None  # a small part's bytes, when they last matched
        tensor.__class__, tensor._mirror, tensor._strided = Mirrored, self, place.spec

    def array(self) -> Array:
        return self.memory.array if self.is_whole else self.memory.part(self.place)

    def catch_up(self, tensor: Tensor) -> None:
        """Take any change that was made to the array."""
        array = self.array()
        seen = array.tobytes() if array.nbytes <= SMALL_BYTES else None
        if seen is None or seen != self.seen:
            with lock:
                if _differs(array, self.value.stored()):
                    vars(tensor)["value"] = self.value = device.from_numpy(array, self.value.dtype, self.value.layout)
                self.seen = seen

    def store(self, value: device.Tensor) -> None:
        """Write only what has changed: another thread may own the rest, and a wider float has lower bits to lose."""
        new, old = value.stored(), self.value.stored()
        bits = f"u{new.itemsize}"
        np.copyto(self.array(), value.to_numpy(), "unsafe", new.view(bits) != old.view(bits))
        self.value, self.seen = value, None

    def add_alias(self, alias: Tensor) -> None:
        if not current_device.dry:
            Mirror(alias, self.memory, self.place, self.is_whole)

    def add_view(self, view: Tensor, view_fn: views.ViewFunction) -> None:
        if not current_device.dry:
            Mirror(view, self.memory, view_fn(self.place), False)

    def remove(self, tensor: Any) -> None:
        if not current_device.dry:
            self.catch_up(tensor)
            tensor.__class__, tensor._mirror, tensor._strided = Tensor, None, None


def tie(top: Tensor, array: Array, source: Any = None) -> None:
    """From now on the values of `top`, a tensor that is no view, are those of `array`. The two must start equal."""
    memory, spec = Memory(array, source), top.value.spec
    if not (array.flags.c_contiguous and spec.is_dense):
        spec = spec.view(spec.shape, [step // array.itemsize for step in array.strides])
    place = device.Tensor(spec, _NOWHERE)
    for each in views.family(top):
        if each._view_of:
            each._view_of[0]._mirror.add_view(each, each._view_of[1])  # type: ignore[union-attr]
        else:
            Mirror(each, memory, place, True).seen = array.tobytes() if array.nbytes <= SMALL_BYTES else None


def _untie(top: Tensor, value: device.Tensor) -> None:
    for each in views.family(top):
        each.__class__, each._mirror, each._strided = Tensor, None, None
    views.show(top, value)


def _is_large(tensor: Any) -> bool:
    return tensor._mirror is not None and tensor._mirror.value.spec.host_bytes > SMALL_BYTES and not current_device.dry


def reading(tensor: Any, key: Any, op: Callable[..., Tensor], *args: Any, **keywords: Any) -> Tensor:
    """The result of an `op` that gives `tensor[key]`, without comparing the rest. With `...`, it may make any view."""
    if _is_large(tensor):
        key = _numpy_key(key)  # which may be the read that unties it
    if not _is_large(tensor):
        return op(*args, **keywords)
    mirror = tensor._mirror
    try:
        mirror.memory.trusting = get_ident()
        result = op(*args, **keywords)
    finally:
        mirror.memory.trusting = 0
    # A view compares its own part when it is read.
    if result._mirror or not _differs(part := np.asarray(mirror.array()[key]), np.asarray(mirror.value.stored()[key])):
        return result
    if key is ... or not _is_in_numpys_order(key):
        return op(*args, **keywords)
    result.set_value(device.from_numpy(part.reshape(result.shape), result.dtype, result.value.layout))
    return result


def _numpy_key(key: Any) -> Any:
    key = list_key(key) if type(key) is list else key
    return tuple(map(_numpy_item, key)) if type(key) is tuple else _numpy_item(key)


def _numpy_item(item: Any) -> Any:
    if not isinstance(item, Tensor | device.Tensor):
        return item
    array = getattr(item, "value", item).to_numpy()
    return array.astype(bool) if item.dtype is ttml.uint8 else array


def _is_in_numpys_order(key: Any) -> bool:
    """NumPy counts an integer among the arrays, so with a slice between them it orders the axes otherwise."""
    if type(key) is not tuple:
        return True
    picks = [each for each in key if type(each) not in _GAPS]
    return len(picks) == len(key) or all(map(np.ndim, picks))


def _viewing(name: str) -> Any:
    return lambda tensor, *args, **keywords: reading(tensor, ..., getattr(Tensor, name), tensor, *args, **keywords)


def _of_spec(name: str) -> Any:
    """A member of Tensor that needs no values, and so is given the mirror in the tensor's place."""
    member = getattr(Tensor, name)
    if isinstance(member, property):
        return property(lambda tensor: member.__get__(tensor._mirror))
    return lambda tensor, *args, **keywords: member(tensor._mirror or tensor, *args, **keywords)


def _converting(name: str) -> Any:
    """A cast that has nothing to do here, but that makes a copy in PyTorch if the array has another width."""

    def convert(tensor: Any, *args: Any, **keywords: Any) -> Any:
        source = tensor._mirror and tensor._mirror.memory.source
        result = reading(tensor, ..., getattr(Tensor, name), tensor, *args, **keywords)
        if source is None or result is not tensor:
            return result
        only_moves = name == "to" and "dtype" not in keywords and all(isinstance(each, str) for each in args)
        return result if only_moves or source == PYTORCH_DTYPES.get(tensor.dtype, source) else ttml.clone(tensor)

    return convert


class _LikeTensor(type):
    """For programs that ask `type(x) == torch.Tensor`."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is Tensor

    def __hash__(cls) -> int:
        return hash(Tensor)


class Mirrored(Tensor, metaclass=_LikeTensor):
    """The class of a Tensor while it has a mirror."""

    _mirror: Mirror

    def __new__(cls, *args: Any) -> Any:
        return Tensor(*args)

    @property
    def value(self) -> Any:
        mirror, memory = self._mirror, self._mirror.memory
        if not (current_device.dry or (memory.trusting and memory.trusting == get_ident())):
            mirror.catch_up(self)
            if mirror.is_whole and memory.is_forgotten():
                _untie(self, mirror.value)
        return self.__dict__["value"]

    @value.setter
    def value(self, value: device.Tensor) -> None:
        mirror = self._mirror
        if current_device.dry:
            pass
        elif value.spec.shape != mirror.value.spec.shape or value.spec.dtype is not mirror.value.spec.dtype:
            mirror.remove(self)
        else:
            mirror.store(value)
        vars(self)["value"] = value

    def __getitem__(self, key: Any) -> Tensor:
        return reading(self, key, Tensor.__getitem__, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not (current_device.dry or any(map(needs_grad, (self, views.base_of(self), value)))):
            views.check_writable("index_put", self, False)
            part = self[key].copy_(value)
            if views.base_of(part) is views.base_of(self):
                return
            if self._mirror and _is_in_numpys_order(chosen := _numpy_key(key)):
                self._mirror.array()[chosen] = part.value.to_numpy()
                return
        Tensor.__setitem__(self, key, value)

    def index_select(self, dim: int, index: Any) -> Tensor:
        key = (*[slice(None)] * (dim % max(self.ndim, 1)), index)
        return reading(self, key, Tensor.index_select, self, dim, index)

    def gather(self, dim: int, index: Any) -> Tensor:
        if not (_is_large(self) and isinstance(index, Tensor) and -index.ndim <= dim < index.ndim):
            return Tensor.gather(self, dim, index)
        key: list[Any] = list(np.indices(index.shape, sparse=True))
        key[dim] = index
        return reading(self, tuple(key), Tensor.gather, self, dim, index)

    shape, dtype, ndim, dim = map(_of_spec, ("shape", "dtype", "ndim", "dim"))
    size, numel, __len__, is_floating_point = map(_of_spec, ("size", "numel", "__len__", "is_floating_point"))
    view, reshape, flatten, t = map(_viewing, ("view", "reshape", "flatten", "t"))
    squeeze, unsqueeze, transpose, permute = map(_viewing, ("squeeze", "unsqueeze", "transpose", "permute"))
    float, long, to, type, type_as = map(_converting, ("float", "long", "to", "type", "type_as"))
