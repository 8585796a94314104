"""How a Tensor meets Python and NumPy: sizes, conversions and printing."""

from typing import Any, overload

import numpy as np

from ttml import device
from ttml.autograd.graph import thread
from ttml.device.numerics.dtypes import BOOL, FLOAT32, INT32, Array
from ttml.device.runtime import dry
from ttml.device.tensor.strides import normalize_dim


class PythonHabits:
    value: device.Tensor

    @property
    def ndim(self) -> int:
        return len(self.value.spec.shape)

    def dim(self) -> int:
        return len(self.value.spec.shape)

    def numel(self) -> int:
        return self.value.spec.size

    @overload
    def size(self) -> device.Shape: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> device.Shape | int:
        shape = self.value.spec.shape
        return shape if dim is None else shape[normalize_dim("size", dim, len(shape))]

    def is_floating_point(self) -> bool:
        return self.value.dtype.is_floating_point

    def numpy(self) -> Array:
        """A copy of the values."""
        return self.value.to_numpy()

    def tolist(self) -> Any:
        return self.value.to_numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Tensor's values are on the device, so an array of them is always a copy")
        return np.asarray(self.numpy(), dtype)

    def __array_wrap__(self: Any, array: Any, *_: Any) -> Any:
        """The result of a NumPy function such as `np.exp(x)`, which no gradient can pass through."""
        if self.requires_grad and thread.recording:
            raise RuntimeError("a NumPy function would cut this tensor's gradient; use ttml's, or detach() it")
        return type(self)(device.from_numpy(array))

    def __len__(self) -> int:
        if not self.value.spec.shape:
            raise TypeError("len: a tensor of shape () has no length; use item()")
        return self.value.spec.shape[0]

    def __bool__(self) -> bool:
        if self.value.spec.size > 1 and self.value.dtype is not BOOL:  # tt-train's scripts write `if bias:`
            return True
        if self.value.spec.size != 1:
            raise ValueError(
                f"the truth value of a tensor of shape {self.value.shape} is ambiguous; use any() or all()"
            )
        return bool(self.value.item())

    def __float__(self) -> float:
        return float(self.value.item())

    def __int__(self) -> int:
        return int(self.value.item())

    def __index__(self) -> int:
        if self.is_floating_point() or self.value.spec.size != 1:
            raise TypeError(f"only an integer tensor of one element is a Python index, not {self.value}")
        return int(self.value.item())

    def __format__(self, spec: str) -> str:
        """A tensor of shape () is its number, and with a format such as `.4f` so is any of one element."""
        is_number = spec or not (self.value.spec.shape or dry.active())
        return format(self.value.item(), spec) if is_number else repr(self)

    def __repr__(self) -> str:
        shape, dtype = self.value.shape, self.value.dtype
        try:
            array = self.value.to_numpy()
        except RuntimeError:  # a dry run has no values, and a mesh has several
            array = None
        values = "..." if array is None else np.array2string(array, precision=4, separator=", ", prefix="tensor(")
        notes = [f"shape={shape}"] if "..." in values or 0 in shape else []
        if dtype not in (FLOAT32, INT32):
            notes.append(f"dtype=ttml.{dtype.name.lower()}")
        if getattr(self, "requires_grad", False):
            notes.append("requires_grad=True")
        return f"tensor({', '.join([values, *notes])})"
