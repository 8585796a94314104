"""Inverses, determinants and factors of matrices. The card has no such programs, so the host runs them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml import device
from ttml.autograd.graph import Parents
from ttml.autograd.kernels import launch
from ttml.autograd.recording import Several, parents_of, record_several, restored
from ttml.autograd.tensor import Tensor
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import factorizations
from ttml.device.runtime.kernel import COLUMN, ROW
from ttml.ops import concat, logic, views
from ttml.ops.indexing import tril
from ttml.ops.linalg import product
from ttml.ops.operands import Operand, as_tensor

__all__ = ["cholesky", "det", "eigh", "inverse", "qr", "slogdet", "svd"]


class SignedLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class _Factored(Several):
    """Its rule is made of ops. It takes the input, the results, and their gradients."""

    __slots__ = ()

    def backward(self, grad: Any, wanted: Parents) -> list[device.Tensor]:
        rule, x, results = self.saved
        return [rule(*map(Tensor, (x, *results, *self.filled(grad)))).value]

    def recorded(self, grad: Any, wanted: Parents) -> list[Tensor]:
        rule, x = self.saved[0], restored(self.saved[1], self.parents[0])
        return [rule(x, *_factored(self.name, x, rule), *self.filled(grad, Tensor))]


def _factored(op: str, input: Operand, rule: Callable[..., Tensor]) -> Sequence[Tensor]:
    """In float32, since the rules divide by differences."""
    x = as_tensor(op, input)
    if x.is_floating_point() and x.dtype is not FLOAT32:
        return [views.to(each, x.dtype) for each in _factored(op, views.to(x, FLOAT32), rule)]
    results = getattr(factorizations, op)(x.value)
    return record_several(_Factored, op, results, parents_of([x]), (rule, x.value, results))


def inverse(input: Operand) -> Tensor:
    """The inverse of each matrix."""
    return _factored("inverse", input, lambda _, result, grad: -result.mT @ grad @ result.mT)[0]


_mirror = device.Kernel(lambda x, transposed, row, column: np.where(column <= row, x, transposed), "mirror")


def _mirrored(matrix: Tensor) -> Tensor:
    """Its lower triangle, on both sides."""
    return launch(_mirror, (matrix, matrix.mT, ROW, COLUMN))[0]


def _cholesky_gradient(_: Tensor, factor: Tensor, grad: Tensor) -> Tensor:
    undo = inverse(factor)
    return undo.mT @ _mirrored(factor.mT @ tril(grad)) @ undo / 2


def cholesky(input: Operand, upper: bool = False) -> Tensor:
    """The triangular L for which L @ L.T is the input, which must be symmetric and positive definite."""
    (factor,) = _factored("cholesky", as_tensor("cholesky", input).mT if upper else input, _cholesky_gradient)
    return factor.mT if upper else factor


def slogdet(input: Operand) -> SignedLog:
    """The sign of each determinant, and the logarithm of its size. A singular matrix has no gradient."""
    sign, size = _factored("slogdet", input, lambda x, *rest: rest[-1][..., None, None] * inverse(x).mT)
    return SignedLog(views.detach(sign), size)


def det(input: Operand) -> Tensor:
    """The determinant of each matrix."""
    return _factored("det", input, lambda x, result, grad: (grad * result)[..., None, None] * inverse(x).mT)[0]


def _turning(gap: Block, overlap: Block, transposed: Block) -> Block:
    """How a gradient turns each pair of orthonormal vectors, over the gap between their values."""
    return (overlap - transposed) / np.where(gap == 0, np.inf, gap)


@device.Kernel
def _eigh_backward(row: Block, column: Block, across: Block, down: Block, of_values: Block, *overlaps: Block) -> Block:
    return np.where(row == column, of_values, _turning(across - down, *overlaps) / 2)


@device.Kernel
def _svd_backward(row: Block, column: Block, across: Block, down: Block, of_values: Block, *overlaps: Block) -> Block:
    of_u, of_v = (_turning(across * across - down * down, *pair) for pair in (overlaps[:2], overlaps[2:]))
    return np.where(row == column, of_values, of_u * across + down * of_v)


def _between_vectors(kernel: device.Kernel, values: Tensor, of_values: Tensor, *sides: tuple[Tensor, Tensor]) -> Tensor:
    """The input's gradient in the basis of the vectors. Each of `sides` has vectors and their gradient."""
    overlaps = [product(vectors, grad, transpose_a=True) for vectors, grad in sides]
    lines = views.unsqueeze(values, -2), views.unsqueeze(values, -1), views.unsqueeze(of_values, -2)
    return launch(kernel, (ROW, COLUMN, *lines, *(each for overlap in overlaps for each in (overlap, overlap.mT))))[0]


def _eigh_gradient(_: Tensor, values: Tensor, vectors: Tensor, of_values: Tensor, of_vectors: Tensor) -> Tensor:
    inner = _between_vectors(_eigh_backward, values, of_values, (vectors, of_vectors))
    return product(product(vectors, inner), vectors, transpose_b=True)


def eigh(input: Operand) -> Eigen:
    """The eigenvalues of each symmetric matrix, in rising order, and its eigenvectors as columns."""
    return Eigen(*_factored("eigh", input, _eigh_gradient))


def _qr_gradient(_: Tensor, q: Tensor, r: Tensor, of_q: Tensor, of_r: Tensor) -> Tensor:
    return (of_q + q @ _mirrored(r @ of_r.mT - of_q.mT @ q)) @ inverse(r).mT


def qr(input: Operand) -> QR:
    """Orthonormal columns Q and an upper triangle R, as few as make Q @ R the input."""
    x = as_tensor("qr", input)
    if x.ndim < 2 or x.shape[-2] >= x.shape[-1]:
        return QR(*_factored("qr", x, _qr_gradient))
    q, r = qr(x[..., : x.shape[-2]])
    return QR(q, concat.cat([r, product(q, x[..., x.shape[-2] :], transpose_a=True)], -1))


def _svd_gradient(_: Tensor, u: Tensor, s: Tensor, v: Tensor, of_u: Tensor, of_s: Tensor, of_v: Tensor) -> Tensor:
    def leaving(vectors: Tensor, grad: Tensor) -> Tensor:
        """The part of `grad` outside the span of the vectors, of which a square matrix has none."""
        return (grad - vectors @ (vectors.mT @ grad)) / logic.where(s == 0, math.inf, s)[..., None, :]

    left, rank = product(u, _between_vectors(_svd_backward, s, of_s, (u, of_u), (v, of_v))), s.shape[-1]
    grad = product(left + leaving(u, of_u) if u.shape[-2] > rank else left, v, transpose_b=True)
    return grad + product(u, leaving(v, of_v), transpose_b=True) if v.shape[-2] > rank else grad


def svd(input: Operand) -> SVD:
    """Orthonormal columns U and V, and falling singular values S, for which (U * S) @ V.T is the input."""
    return SVD(*_factored("svd", input, _svd_gradient))
