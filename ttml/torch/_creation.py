"""New tensors, where PyTorch has names or arguments that the flat face has not."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import ttml
from ttml import DataType, Tensor
from ttml.autograd.arrays import from_sizes_or_data
from ttml.device.numerics.dtypes import promote
from ttml.torch._dtypes import FLOAT16, FLOAT64, checked_dtype
from ttml.torch._sharing import tied, tied_unless_cast

__all__ = [
    "as_tensor",
    "bernoulli",
    "empty",
    "empty_like",
    "from_dlpack",
    "from_numpy",
    "logspace",
    "normal",
    "randint",
    "randint_like",
    "randperm",
    "tensor",
    "tril_indices",
    "triu_indices",
]


empty, empty_like = ttml.zeros, ttml.zeros_like


def is_foreign(data: Any) -> bool:
    """Whether this is a tensor of the real PyTorch."""
    return hasattr(data, "__torch_function__")  # asking its class would be ten times slower


def host_array(foreign: Any) -> Any:
    """The values of a tensor of the real PyTorch, which shows NumPy neither bfloat16 nor what needs a gradient."""
    try:
        return foreign.numpy()
    except (TypeError, RuntimeError):
        return foreign.detach().float().numpy()


def tensor(data: Any, dtype: DataType | None = None, *, requires_grad: bool = False) -> Tensor:
    if isinstance(data, (list, tuple)):
        first: Any = data
        while isinstance(first, (list, tuple)) and first:
            first = first[0]
        if isinstance(first, Tensor):
            dtypes: set[DataType | None] = set()
            data = _as_numbers(data, dtypes)
            dtype = dtype or (None if None in dtypes else promote(*filter(None, dtypes)))
    elif is_foreign(data):
        data = host_array(data)
    return ttml.tensor(data, dtype, requires_grad=requires_grad)


def _as_numbers(data: Any, dtypes: set[DataType | None]) -> Any:
    """In a list, a tensor of one element counts as a number, whatever its rank. `dtypes` gets None for the rest."""
    if isinstance(data, (list, tuple)):
        return [_as_numbers(each, dtypes) for each in data]
    is_number = isinstance(data, Tensor) and data.numel() == 1
    dtypes.add(data.dtype if is_number else None)
    return data.item() if is_number else data


def as_tensor(data: Any, dtype: DataType | None = None) -> Tensor:
    if isinstance(data, Tensor):
        return data if dtype is None else data.to(dtype)
    if dtype is None and isinstance(data, np.ndarray):
        return from_numpy(data)
    return tied_unless_cast(tensor(data, dtype), data)


def from_numpy(ndarray: Any) -> Tensor:
    """A tensor that follows writes to the array, as the array follows writes to it."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: got a {type(ndarray).__name__}; give a NumPy array, or use torch.tensor()")
    return tied(ttml.tensor(ndarray), ndarray)


def from_dlpack(ext_tensor: Any) -> Tensor:
    return from_numpy(np.from_dlpack(ext_tensor))


def tril_indices(row: int, col: int, offset: int = 0, **keywords: Any) -> Tensor:
    return ttml.tensor(np.array(np.tril_indices(row, offset, col)), **keywords)


def triu_indices(row: int, col: int, offset: int = 0, **keywords: Any) -> Tensor:
    return ttml.tensor(np.array(np.triu_indices(row, offset, col)), **keywords)


def logspace(start: float, end: float, steps: int, base: float = 10.0, **keywords: Any) -> Tensor:
    return ttml.tensor(np.logspace(start, end, steps, base=base), **keywords)


def randint(*bounds_and_size: Any, requires_grad: bool = False, **keywords: Any) -> Tensor:
    return ttml.randint(*bounds_and_size, **keywords).requires_grad_(requires_grad)


def randint_like(input: Tensor, *bounds: int, dtype: DataType | None = None, **keywords: Any) -> Tensor:
    return randint(*bounds, size=input.shape, dtype=dtype or input.dtype, **keywords)


def randperm(n: int, *, dtype: DataType | None = None) -> Tensor:
    return as_tensor(ttml.randperm(n), dtype)


def normal(
    mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, requires_grad: bool = False, **keywords: Any
) -> Tensor:
    if size is None:
        size = np.broadcast_shapes(getattr(mean, "shape", ()), getattr(std, "shape", ()))
    with ttml.no_grad():
        drawn: Tensor = ttml.randn(size, **keywords) * std + mean
    return drawn.requires_grad_(requires_grad)


def bernoulli(input: Tensor, p: Any = None) -> Tensor:
    return ttml.to(ttml.rand(input.shape) < (input if p is None else p), input.dtype)


@dataclass(frozen=True)
class TensorType:
    """One of `FloatTensor`, `LongTensor` and the rest: a constructor, and a type for `isinstance` and `x.type()`."""

    name: str
    dtype: Any

    def __call__(self, *args: Any) -> Tensor:
        return tied_unless_cast(Tensor(from_sizes_or_data(checked_dtype(self.dtype), *args)), args and args[0])

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is self.dtype


TENSOR_TYPES = {
    f"{kind}Tensor": TensorType(f"torch.{kind}Tensor", dtype)
    for kind, dtype in {
        "Float": ttml.float32,
        "Double": FLOAT64,
        "Half": FLOAT16,
        "BFloat16": ttml.bfloat16,
        "Long": ttml.int32,
        "Int": ttml.int32,
        "Byte": ttml.uint8,
        "Bool": ttml.bool,
    }.items()
}
