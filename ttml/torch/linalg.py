"""`torch.linalg`: norms, factorizations and linear systems."""

import math
from typing import Any, NamedTuple

import ttml
from ttml import Tensor
from ttml.torch import _functions
from ttml.torch._adapting import adapted
from ttml.torch._dtypes import finfo
from ttml.torch._names import lacking, require_defaults

__getattr__ = lacking(__name__)

cholesky, det, inv, slogdet = ttml.cholesky, ttml.det, ttml.inverse, ttml.slogdet


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@adapted
def vector_norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False) -> Tensor:
    return ttml.norm(x, ord, dim, keepdim)


@adapted
def matrix_norm(input: Tensor, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False) -> Tensor:
    if ord == "fro":
        return ttml.norm(input, 2, dim, keepdim)
    if ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"matrix_norm: ord is {ord!r}; give 'fro', 'nuc', or plus or minus 1, 2 or inf")
    matrices = input.movedim(dim, (-2, -1))
    sizes = svdvals(matrices) if ord in ("nuc", 2, -2) else abs(matrices).sum(-2 if abs(ord) == 1 else -1)
    result = sizes.sum(-1) if ord == "nuc" else sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return result[..., None, None].movedim((-2, -1), dim) if keepdim else result


@adapted
def norm(input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    """A vector norm over one axis, and a matrix norm over two."""
    axes = input.ndim if dim is None else 1 if isinstance(dim, int) else len(dim)
    if ord is None or axes == 1:
        return ttml.norm(input, 2 if ord is None else ord, dim, keepdim)
    if axes != 2:
        raise ValueError(f"linalg.norm: order {ord!r} takes one or two axes, not {axes}; see linalg.vector_norm")
    return matrix_norm(input, ord, dim or (0, 1), keepdim)


def eigh(A: Tensor, UPLO: str = "L") -> Any:
    return ttml.eigh(A if UPLO.upper() == "L" else A.mT)


def eigvalsh(A: Tensor, UPLO: str = "L") -> Any:
    return eigh(A, UPLO).eigenvalues


def qr(A: Tensor, mode: str = "reduced") -> Any:
    require_defaults("linalg.qr", mode=mode != "reduced")
    return ttml.qr(A)


def _completed(columns: Tensor) -> Tensor:
    """Orthonormal columns, with as many more as make a square. Those are arbitrary, so they have no gradient."""
    rows, count = columns.shape[-2:]
    if rows == count:
        return columns
    return ttml.cat([columns, ttml.qr(ttml.pad(columns.detach(), (0, rows - count))).Q[..., count:]], -1)


def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    u, s, v = ttml.svd(A)
    return SVD(_completed(u), s, _completed(v).mT) if full_matrices else SVD(u, s, v.mT)


def svdvals(A: Tensor) -> Tensor:
    return ttml.svd(A).S


def _significant(A: Tensor, singular_values: Tensor, rtol: float | None) -> Tensor:
    return singular_values > singular_values[..., :1] * (
        finfo(A.dtype).eps * max(A.shape[-2:]) if rtol is None else rtol
    )


def pinv(A: Tensor, rtol: float | None = None) -> Tensor:
    u, s, v = ttml.svd(A)
    return v / ttml.where(_significant(A, s, rtol), s, math.inf)[..., None, :] @ u.mT


def matrix_rank(A: Tensor, *, rtol: float | None = None) -> Tensor:
    return _significant(A, svdvals(A), rtol).sum(-1)


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Through the inverse, which the host works out in float64."""
    if not left:
        return B @ inv(A)
    return (inv(A) @ B[..., None])[..., 0] if B.shape == A.shape[:-1] else inv(A) @ B


def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    triangle = A.triu(unitriangular) if upper else A.tril(-unitriangular)
    undo = inv(triangle + ttml.eye(A.shape[-1], dtype=A.dtype) if unitriangular else triangle)
    return undo @ B if left else B @ undo


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    return _functions.cross(input, other, dim)
