"""Sparse tensors as lists of coordinates, for what graph networks do with an adjacency matrix."""

import operator
from typing import Any, Self

import ttml
from ttml import DataType, Tensor
from ttml.device import Shape
from ttml.torch._creation import as_tensor
from ttml.torch._devices import CPU, no_accelerator
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)


class SparseTensor:
    """Values at the same coordinates add up. Gradients reach the values."""

    is_sparse, is_cuda, device, cuda = True, False, CPU, no_accelerator

    def __init__(self, indices: Any, values: Any, size: Any = None, *, dtype: DataType | None = None) -> None:
        self._at, self._held = as_tensor(indices, ttml.int32), as_tensor(values, dtype)
        at = self._at
        if at.ndim != 2 or self._held.shape != at.shape[1:]:
            raise ValueError(
                f"sparse_coo_tensor: indices of shape {at.shape} do not match values of shape {self._held.shape}; "
                "give a row of indices for each dimension, and one number for each column"
            )
        needed = [each + 1 for each in at.amax(1).tolist()] if at.numel() else [0] * len(at)
        self.shape = Shape(needed if size is None else size)
        if len(self.shape) != len(at) or ttml.any(at < 0) or any(map(operator.gt, needed, self.shape)):
            raise IndexError(f"sparse_coo_tensor: the indices do not all lie within shape {self.shape}")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"ttml's sparse tensors have no {name}; call to_dense() first")

    def __repr__(self) -> str:
        return f"sparse tensor(shape={self.shape}, entries={len(self._held)})"

    @property
    def dtype(self) -> DataType:
        return self._held.dtype

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def indices(self) -> Tensor:
        return self._at

    def values(self) -> Tensor:
        return self._held

    _indices, _values = indices, values

    def to(self, *args: Any, **keywords: Any) -> Self:
        return type(self)(self._at, self._held.to(*args, **keywords), self.shape)

    def cpu(self) -> Self:
        return self

    def float(self) -> Self:
        return self.to(ttml.float32)

    def t(self) -> Self:
        rows, columns = self.shape
        return type(self)(self._at.flip(0), self._held, (columns, rows))

    def coalesce(self) -> Self:
        """With each coordinate once, in order."""
        at, places = ttml.unique(self._at, return_inverse=True, dim=1)
        sums = ttml.index_add(ttml.zeros(at.shape[1], dtype=self.dtype), 0, places, self._held)
        return type(self)(at, sums, self.shape)

    def to_dense(self) -> Tensor:
        places = ttml.zeros(len(self._held), dtype=ttml.int32)
        for row, size in zip(self._at, self.shape, strict=True):
            places = places * size + row
        return ttml.index_add(ttml.zeros(self.shape, dtype=self.dtype).flatten(), 0, places, self._held).view(
            self.shape
        )

    def mm(self, dense: Tensor) -> Tensor:
        if len(self.shape) != 2 or dense.ndim != 2 or self.shape[1] != dense.shape[0]:
            raise ValueError(f"sparse.mm: cannot multiply shapes {self.shape} and {dense.shape}")
        terms = ttml.index_select(dense, 0, self._at[1]) * self._held.unsqueeze(1)
        return ttml.index_add(ttml.zeros(self.shape[0], dense.shape[1], dtype=terms.dtype), 0, self._at[0], terms)

    matmul = __matmul__ = mm


def mm(mat1: SparseTensor | Tensor, mat2: Tensor) -> Tensor:
    return mat1.mm(mat2)


def sparse_coo_tensor(indices: Any, values: Any, size: Any = None, *, dtype: DataType | None = None) -> SparseTensor:
    return SparseTensor(indices, values, size, dtype=dtype)


def to_sparse(dense: Tensor) -> SparseTensor:
    at = ttml.nonzero(dense, as_tuple=True)
    return SparseTensor(ttml.stack(list(at)), dense[at], dense.shape)


FloatTensor = sparse_coo_tensor
