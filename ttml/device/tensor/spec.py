"""Everything about a device tensor except its values."""

import functools
import math
import operator
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ttml.device import settings
from ttml.device.numerics.dtypes import FLOAT32, FLOATS, NUMPY_BFLOAT16, NUMPY_INTEGERS, DataType
from ttml.device.tensor.layout import DRAM, MAX_RANK, TILE, BufferType, Layout, Shape, padded_shape
from ttml.device.tensor.pool import pool, size_class
from ttml.device.tensor.strides import Sizes, dense_strides

Value = TypeVar("Value")


class _Lazy(functools.cached_property[Value]):
    """Without the lock that Python 3.11 takes, which a forked child could inherit in a held state."""

    if not TYPE_CHECKING:

        def __get__(self, instance, owner=None):
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


class Spec:
    """Equal specs are one object, so plans are looked up by identity. Build them with `make_spec`.

    `strides` and `storage` say how the host holds the values, without padding. The rest is what the card would see.
    """

    __slots__ = (
        *("shape", "dtype", "layout", "place", "strides", "storage"),
        *("sizes", "size", "is_float", "host_bytes", "block_bytes", "shelf", "byte_strides"),
        *("__dict__", "__weakref__"),
    )

    def __init__(
        self, shape: Shape, dtype: DataType, layout: Layout, place: BufferType, strides: Sizes, storage: np.dtype[Any]
    ) -> None:
        self.shape, self.dtype, self.layout, self.place = shape, dtype, layout, place
        self.strides, self.storage = strides, storage
        self.sizes = tuple(shape)  # a plain tuple, which NumPy reads in half the time
        self.size: int = math.prod(shape)
        self.is_float = dtype in FLOATS
        self.host_bytes = self.size * storage.itemsize
        self.block_bytes = size_class(self.host_bytes)  # the size of the pool's block that holds it
        self.shelf = pool.idle[self.block_bytes]  # where such blocks wait
        self.byte_strides = tuple([stride * storage.itemsize for stride in strides])

    @_Lazy
    def padded_shape(self) -> Shape:
        return padded_shape(self.shape, self.layout)

    @_Lazy
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    def view(self, shape: Sequence[int], strides: Sequence[int], layout: Layout | None = None) -> "Spec":
        """Another way to walk the same memory."""
        return _intern(shape, self.dtype, layout or self.layout, self.place, strides, self.storage)

    def permuted(self, order: Sequence[int]) -> "Spec":
        return self.view([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def transposed(self) -> "Spec":
        """With its last two axes swapped."""
        rank = len(self.shape)
        return self.permuted([*range(rank - 2), rank - 1, rank - 2])

    def expanded(self, shape: Sequence[int]) -> "Spec":
        """This spec broadcast to `shape`, which the caller has checked. An empty axis never counts as broadcast."""
        if shape == self.shape and self.size:
            return self
        own = [stride if size else 1 for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.view(shape, [0] * (len(shape) - len(own)) + own)

    def with_an_axis(self) -> "Spec":
        """A scalar as a vector of one."""
        return self.expanded(self.shape or (1,))

    def compact(self) -> "Spec":
        """This spec with ones along the axes that it is broadcast over."""
        return self.view(
            [size if step else 1 for size, step in zip(self.shape, self.strides, strict=True)], self.strides
        )

    def compact_batch(self) -> "Spec":
        """Likewise, but for the batch axes alone."""
        return self.view((*self.compact().shape[:-2], *self.shape[-2:]), self.strides)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype.name}, {self.layout.name}, {self.place.name}, strides={self.strides})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern, (self.sizes, self.dtype, self.layout, self.place, self.strides, self.storage)


_specs: dict[tuple[Any, ...], weakref.ref[Spec]] = {}  # a WeakValueDictionary's callback would swallow a Ctrl-C


def _intern(
    sizes: Sequence[int], dtype: DataType, layout: Layout, place: BufferType, steps: Sequence[int], storage: Any
) -> Spec:
    shape = Shape(map(operator.index, sizes))
    if (same := _specs.get((shape, dtype, layout, place, tuple(steps), storage))) and (found := same()):
        return found
    if len(shape) > MAX_RANK:
        raise ValueError(f"shape {shape} has rank {len(shape)}; the device's limit is {MAX_RANK}, so merge some axes")
    if shape and min(shape) < 0:
        raise ValueError(f"shape {shape} has a negative size")
    strides = tuple([int(step) if size != 1 else 0 for size, step in zip(shape, steps, strict=True)])
    fields = (shape, dtype, layout, place, strides, storage)
    with settings.lock:
        if not (spec := (known := _specs.get(fields)) and known()):
            spec = Spec(*fields)
            _specs[fields] = weakref.ref(spec, functools.partial(_specs.pop, fields))
        return spec


def storage_for(dtype: DataType) -> np.dtype[Any]:
    """How new values of `dtype` are held. NumPy casts 16-bit floats slowly, so only `llvm` stores them as such."""
    if not isinstance(dtype, DataType) or dtype in (DataType.INVALID, DataType.FP8_E4M3):
        raise TypeError(f"{dtype!r} is not a dtype; use one such as ttml.float32 or DataType.BFLOAT16")
    if dtype in NUMPY_INTEGERS:
        return NUMPY_INTEGERS[dtype]
    chosen = settings.current()
    if chosen.numerics == "float64":
        return np.dtype(np.float64)
    return NUMPY_BFLOAT16 if dtype is not FLOAT32 and chosen.engine == "llvm" else np.dtype(np.float32)


@settings.planner
def make_spec(
    shape: Sizes, dtype: DataType, layout: Layout = TILE, place: BufferType = DRAM, order: Sizes | None = None
) -> Spec:
    """The spec of a new tensor, whose axes the host nests in `order`."""
    return _intern(shape, dtype, layout, place, dense_strides(shape, order), storage_for(dtype))
