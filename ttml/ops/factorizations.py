"""Inverses, determinants and factors of matrices. The card has no such programs, so the host runs them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ttml import device
from ttml.autograd.graph import Parents
from ttml.autograd.recording import Several, parents_of, record_several, restored
from ttml.autograd.tensor import Tensor
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops import factorizations
from ttml.ops import concat, creation, logic, views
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


def _eye_like(vectors: Tensor) -> Tensor:
    return creation.eye(vectors.shape[-1], dtype=FLOAT32)


def inverse(input: Operand) -> Tensor:
    """The inverse of each matrix."""
    return _factored("inverse", input, lambda _, result, grad: -result.mT @ grad @ result.mT)[0]


def _mirrored(matrix: Tensor) -> Tensor:
    return tril(matrix) + tril(matrix, -1).mT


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


def _turning(vectors: Tensor, grad: Tensor, values: Tensor) -> Tensor:
    """How `grad` turns each pair of orthonormal vectors, over the gap between their values."""
    overlap, gaps = vectors.mT @ grad, values[..., None, :] - values[..., None]
    return (overlap - overlap.mT) / logic.where(gaps == 0, math.inf, gaps)


def _eigh_gradient(_: Tensor, values: Tensor, vectors: Tensor, of_values: Tensor, of_vectors: Tensor) -> Tensor:
    inner = _turning(vectors, of_vectors, values) / 2 + _eye_like(values) * of_values[..., None]
    return vectors @ inner @ vectors.mT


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
    row, column = s[..., None, :], s[..., None]
    inner = _turning(u, of_u, s * s) * row + column * _turning(v, of_v, s * s) + _eye_like(s) * of_s[..., None]
    row = logic.where(row == 0, math.inf, row)
    leaving_u, leaving_v = ((grad - each @ (each.mT @ grad)) / row for each, grad in ((u, of_u), (v, of_v)))
    return (u @ inner + leaving_u) @ v.mT + u @ leaving_v.mT


def svd(input: Operand) -> SVD:
    """Orthonormal columns U and V, and falling singular values S, for which (U * S) @ V.T is the input."""
    return SVD(*_factored("svd", input, _svd_gradient))
