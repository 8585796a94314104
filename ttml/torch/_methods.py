"""The Tensor methods that only PyTorch programs need.

Importing `ttml.torch` adds them to the one Tensor class. They add names and arguments, and change no valid call
that other programs make.
"""

import functools
import inspect
import math
import sys
import warnings
from typing import Any

import numpy as np

import ttml
from ttml import DataType, Tensor
from ttml.autograd.arrays import from_sizes_or_data
from ttml.autograd.recording import needs_grad
from ttml.autograd.views import strided
from ttml.device import Shape
from ttml.device.ops.transfer import LIMITS
from ttml.ops.in_place import form_of
from ttml.torch import _arranging, _creation, _functions, _sharing, sparse
from ttml.torch._adapting import adapted
from ttml.torch._creation import TENSOR_TYPES, TensorType
from ttml.torch._devices import CPU, check_device, no_accelerator
from ttml.torch._dtypes import FLOAT16, FLOAT64, checked_dtype, float64
from ttml.torch.amp import autocasting

_IN_PLACE = ("addmm", "clamp_max", "clamp_min", "clip", "div", "fmod", "masked_scatter", "round", "trunc")
_RESHAPED_IN_PLACE = ("squeeze", "t", "transpose", "unsqueeze")
_WITH_COMMON_KEYWORDS = ("clone", "contiguous", "copy_", "multinomial", "normal_", "uniform_")
_SCALED = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
_OTHER_KEYWORDS = {
    "split": {"split_size": "split_size_or_sections"},
    "scatter": {"value": "src"},
    "scatter_": {"value": "src"},
}
_GREATEST_WHOLE = {dtype: high for dtype, (_, high) in LIMITS.items()} | {ttml.bool: 1, ttml.float32: 2**24}
_SPECIAL: tuple[str, ...] = ("__array__", "__dlpack__", "__dlpack_device__", "__lshift__", "__rshift__", "__reduce__")
_SPECIAL += "_grad", "_is_read_as_in_pytorch", "_made_from"
_numpy, _array, _reduce, _data = Tensor.numpy, Tensor.__array__, Tensor.__reduce__, vars(Tensor)["data"]

ADDED_NAMES: set[str] = set()
"""Those that Tensor has only because `ttml.torch` is imported."""

_PRODUCTS = ("__matmul__", "matmul", "mm", "bmm")


def target_dtype(
    *args: Any, dtype: Any = None, device: Any = None, non_blocking: bool = False, memory_format: Any = None
) -> Any:
    """The dtype that the arguments of `to` ask for, or None."""
    check_device(device)
    for each in args:
        if isinstance(each, str | int) and not isinstance(each, bool):
            check_device(each)
        elif not isinstance(each, bool | None):
            dtype = each.dtype if isinstance(each, Tensor) else each
    return checked_dtype(dtype)


class TorchMethods:
    device = CPU
    is_cpu = True
    is_cuda = is_mps = is_xpu = is_meta = is_sparse = False
    cuda = no_accelerator
    nelement, ndimension = Tensor.numel, Tensor.dim

    def index_put_(self: Any, indices: Any, values: Tensor, accumulate: bool = False) -> Any:
        if accumulate:
            return form_of(_arranging.index_put)(self, indices, values, True)
        self[tuple(indices)] = values
        return self

    def to(self: Any, *args: Any, copy: bool = False, **keywords: Any) -> Any:
        if len(args) == 1 and not (keywords or copy):
            if type(args[0]) is DataType:
                return ttml.to(self, args[0])
            if isinstance(args[0], str) and args[0] == "cpu":
                return self
        dtype = target_dtype(*args, **keywords)
        result = self if dtype is None else ttml.to(self, dtype)
        return ttml.clone(result) if copy else result

    def cpu(self: Any) -> Any:
        return self

    pin_memory = cpu

    def numpy(self: Any, *, force: bool = False) -> Any:
        return _sharing.shared_array(self) if _sharing.expects_sharing(sys._getframe(1).f_globals) else _numpy(self)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        if not _sharing.expects_sharing(sys._getframe(1).f_globals):
            return _array(self, dtype, copy)
        if copy or dtype not in (None, self.value.spec.storage, np.int64):
            return np.asarray(_sharing.copied_array(self), dtype)
        return np.asarray(_sharing.shared_array(self), dtype)

    def _set_data(self: Any, other: Tensor) -> None:
        _data.__set__(self, other)
        if _sharing.expects_sharing(sys._getframe(1).f_globals):
            _sharing.share_data(self, other)

    def _set_grad(self: Any, gradient: Tensor | None) -> None:
        self.set_grad_from_tensor(gradient)
        if gradient is not None and _sharing.expects_sharing(sys._getframe(1).f_globals):
            _sharing.share_gradient(self, gradient)

    def _is_read_as_in_pytorch(self) -> bool:
        return _sharing.expects_sharing(sys._getframe(2).f_globals)

    def __reduce__(self: Any) -> Any:
        """PyTorch copies a Parameter without its gradient."""
        kind, arguments, attributes = _reduce(self)
        if "_role" in attributes:
            attributes.pop("raw_grad", None)
        return kind, arguments, attributes

    data = _data.setter(_set_data)
    grad = _grad = vars(Tensor)["grad"].setter(_set_grad)
    _made_from = _sharing.tied_unless_cast

    def apply_(self: Any, callable: Any) -> Any:
        if self.requires_grad:
            raise RuntimeError("apply_: this tensor requires a gradient; use x.detach().apply_(...)")
        results = np.array([callable(each) for each in _numpy(self).ravel().tolist()])
        return self.copy_(ttml.tensor(results.reshape(self.shape), self.dtype))

    to_sparse = sparse.to_sparse

    def __lshift__(self: Any, places: Any) -> Any:
        return self * 2**places

    def __rshift__(self: Any, places: Any) -> Any:
        return self // 2**places

    def get_device(self) -> int:
        return -1

    def is_complex(self) -> bool:
        return False

    def type(self: Any, dtype: Any = None, non_blocking: bool = False) -> Any:
        if dtype is None:
            return next(each.name for each in TENSOR_TYPES.values() if each.dtype is self.dtype)
        if dtype is no_accelerator or (isinstance(dtype, str) and ".cuda." in dtype):
            no_accelerator()
        kind = TENSOR_TYPES.get(dtype.removeprefix("torch."), dtype) if isinstance(dtype, str) else dtype
        kind = ttml.float32 if kind is Tensor else kind.dtype if isinstance(kind, TensorType) else kind
        return ttml.to(self, checked_dtype(kind))

    def double(self: Any) -> Tensor:
        if float64() is FLOAT64 and not self.is_floating_point() and ttml.all(abs(ttml.to(self, ttml.float32)) < 2**24):
            # A count, on its way to an accuracy.
            warnings.warn("double: these integers become float32; for float64, use --numerics float64", stacklevel=2)
            return ttml.to(self, ttml.float32)
        return ttml.to(self, checked_dtype(FLOAT64))

    def half(self: Any) -> Tensor:
        return ttml.to(self, checked_dtype(FLOAT16))

    def byte(self: Any) -> Tensor:
        return ttml.to(self, ttml.uint8)

    def element_size(self: Any) -> int:
        return {ttml.bfloat16: 2, ttml.uint16: 2, ttml.uint8: 1, ttml.bool: 1}.get(self.dtype, 4)

    itemsize = property(element_size)
    nbytes = property(lambda self: self.numel() * self.element_size())

    def is_contiguous(self: Any, memory_format: Any = None) -> bool:
        return strided(self).is_dense

    @property
    def grad_fn(self: Any) -> Any:
        return self.get_node()

    def detach_(self: Any) -> Any:
        if not self.is_leaf:  # PyTorch would have kept none
            self.grad = None
        self.requires_grad = False
        return self

    def new(self: Any, *args: Any) -> Tensor:
        return _sharing.tied_unless_cast(Tensor(from_sizes_or_data(self.dtype, *args)), args and args[0])

    def new_tensor(self: Any, data: Any, dtype: DataType | None = None, **keywords: Any) -> Tensor:
        return _creation.tensor(data, dtype or self.dtype, **keywords)

    def new_full(self: Any, size: Any, fill_value: float, dtype: DataType | None = None, **keywords: Any) -> Tensor:
        return ttml.full(size, fill_value, dtype=dtype or self.dtype, **keywords)

    def new_zeros(self: Any, *size: Any, dtype: DataType | None = None, **keywords: Any) -> Tensor:
        return ttml.zeros(*size, dtype=dtype or self.dtype, **keywords)

    def new_ones(self: Any, *size: Any, dtype: DataType | None = None, **keywords: Any) -> Tensor:
        return ttml.ones(*size, dtype=dtype or self.dtype, **keywords)

    new_empty = new_zeros

    def bernoulli_(self: Any, p: Any = 0.5) -> Any:
        return self.copy_(_creation.bernoulli(self, p))

    def random_(self: Any, *bounds: int | None, to: int | None = None) -> Any:
        """Integers below one bound, or between two. With no upper one, up to where the dtype stops holding them all."""
        *_, low, high = 0, 0, *bounds, *([] if bounds and to is None else [to])
        high = _GREATEST_WHOLE.get(self.dtype, 2**8) + 1 if high is None else high
        dtype = ttml.int32 if self.is_floating_point() else self.dtype
        return self.copy_(_creation.randint(low, high, size=self.shape, dtype=dtype))

    def exponential_(self: Any, lambd: float = 1.0) -> Any:
        return self.copy_(ttml.log1p(-ttml.rand(self.shape)) / -lambd)

    def fill_diagonal_(self: Any, fill_value: float) -> Any:
        functools.reduce(lambda x, _: ttml.diagonal(x, 0, -2, -1), range(1, self.ndim), self).fill_(fill_value)
        return self

    def __dlpack__(self: Any, **keywords: Any) -> Any:
        return _sharing.shared_array(self).__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # DLPack's code for the host's memory

    def int(self: Any) -> Any:
        """A copy even of integers, which in PyTorch are usually int64."""
        result: Any = ttml.to(self, ttml.int32)
        if result is self and not hasattr(self, "_is_int32") and _sharing.expects_sharing(sys._getframe(1).f_globals):
            result = ttml.clone(self)
        if result is not self:
            result._is_int32 = True
        return result


def _reshaping_in_place(name: str) -> Any:
    def in_place(tensor: Tensor, *args: Any, **keywords: Any) -> Tensor:
        if tensor.is_leaf and needs_grad(tensor):
            raise RuntimeError(f"{name}_: this leaf tensor requires a gradient; change it inside `with no_grad():`")
        return _sharing.become_view(tensor, lambda before: getattr(before, name)(*args, **keywords))

    return in_place


def _scale_first(method: Any, keyword: str, operands: int) -> Any:
    """Older optimizers write `p.add_(-lr, grad)` for `p.add_(grad, alpha=-lr)`."""

    @functools.wraps(method)
    def call(tensor: Tensor, *args: Any, **keywords: Any) -> Any:
        if len(args) > operands:
            return method(tensor, *args[1:], **{keyword: args[0]})
        return method(tensor, args[0]) if len(args) == 1 and not keywords else method(tensor, *args, **keywords)

    return call


def _renaming(method: Any, names: dict[str, str]) -> Any:
    @functools.wraps(method)
    def call(*args: Any, **keywords: Any) -> Any:
        return (
            method(*args, **{names.get(key, key): each for key, each in keywords.items()})
            if keywords
            else method(*args)
        )

    return call


def install() -> None:
    added: dict[str, Any] = {name: getattr(home, name) for home in (_arranging, _functions) for name in home.METHODS}
    added |= {name: _renaming(getattr(Tensor, name), names) for name, names in _OTHER_KEYWORDS.items()}
    for name, keyword in _SCALED.items():
        for form in name, f"{name}_":
            added[form] = _scale_first(getattr(Tensor, form), keyword, 1 if keyword == "alpha" else 2)
    added["bernoulli"] = _creation.bernoulli
    added |= {name: autocasting(getattr(Tensor, name)) for name in _PRODUCTS}
    added |= {
        name: added.get(meaning) or getattr(Tensor, meaning)
        for name, meaning in _functions.SYNONYMS.items()
        if hasattr(Tensor, meaning)
    }
    added |= {f"{name}_": form_of(added[name]) for name in _IN_PLACE}
    added |= {f"{name}_": _reshaping_in_place(name) for name in _RESHAPED_IN_PLACE}
    added |= {name: each for name, each in vars(TorchMethods).items() if name[0] != "_" or name in _SPECIAL}
    added["square_"] = form_of(ttml.square)
    Shape.numel = lambda shape: math.prod(shape)  # type: ignore[attr-defined]
    ADDED_NAMES.update(added.keys() - dir(Tensor))
    for name, member in added.items():
        setattr(Tensor, name, member)
    for name, method in inspect.getmembers(Tensor, inspect.isfunction):
        is_random = name.startswith(("bernoulli", "random_", "exponential_"))
        if is_random or name in _WITH_COMMON_KEYWORDS or name.startswith("new_") or _takes_dim(name, method):
            setattr(Tensor, name, adapted(method))


def _takes_dim(name: str, method: Any) -> bool:
    return name != "size" and "dim" in inspect.signature(method).parameters
