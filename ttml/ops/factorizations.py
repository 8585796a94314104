"""Inverses, determinants and factors of square matrices. The card has no such programs, so the host runs them."""

from collections.abc import Callable
from typing import NamedTuple

from ttml import device
from ttml.autograd.graph import Op, Parents
from ttml.autograd.recording import parents_of, record, restored
from ttml.autograd.tensor import Tensor
from ttml.device.ops import factorizations
from ttml.ops import elementwise, linalg, views
from ttml.ops.indexing import tril
from ttml.ops.operands import Operand, as_tensor, raw

__all__ = ["cholesky", "det", "inverse", "slogdet"]


class SignedLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _sandwiched(left: Tensor, middle: Tensor, right: Tensor) -> Tensor:
    return linalg.product(linalg.product(left, middle, transpose_a=True), right)


class _Factored(Op):
    """Its rule is made of ops, and takes the gradient, the input and the result."""

    __slots__ = ()

    def backward(self, grad: device.Tensor, wanted: Parents) -> list[device.Tensor]:
        rule, *values = self.saved
        return [rule(*map(Tensor, (grad, *values))).value]

    def recorded(self, grad: Tensor, wanted: Parents) -> list[Tensor]:
        rule, x, result = self.saved
        return [rule(grad, restored(x, self.parents[0]), restored(result, self))]


def _recorded(op: str, input: Operand, value: device.Tensor, rule: Callable[..., Tensor]) -> Tensor:
    return record(_Factored, op, value, parents_of([input]), (rule, raw(op, input), value))


def inverse(input: Operand) -> Tensor:
    """The inverse of each matrix."""
    value = factorizations.inverse(raw("inverse", input))
    return _recorded("inverse", input, value, lambda grad, _, result: -_sandwiched(result, grad, result.mT))


def _cholesky_gradient(grad: Tensor, _: Tensor, factor: Tensor) -> Tensor:
    inner = linalg.product(factor, tril(grad), transpose_a=True)
    undo = inverse(factor)
    return _sandwiched(undo, (tril(inner) + tril(inner, -1).mT) / 2, undo)


def cholesky(input: Operand, upper: bool = False) -> Tensor:
    """The triangular L for which L @ L.T is the input, which must be symmetric and positive definite."""
    factor = _recorded("cholesky", input, factorizations.cholesky(raw("cholesky", input)), _cholesky_gradient)
    return factor.mT if upper else factor


def slogdet(input: Operand) -> SignedLog:
    """The sign of each determinant, and the logarithm of its size. A singular matrix has no gradient."""
    sign, size = factorizations.slogdet(raw("slogdet", input))

    def gradient(grad: Tensor, x: Tensor, _: Tensor) -> Tensor:
        return views.view_reshaped(grad, (*grad.shape, 1, 1)) * inverse(x).mT

    return SignedLog(Tensor(sign), _recorded("slogdet", input, size, gradient))


def det(input: Operand) -> Tensor:
    """The determinant of each matrix."""
    x = as_tensor("det", input)
    sign, size = slogdet(views.to(x, device.DataType.FLOAT32) if x.is_floating_point() else x)
    return views.to(sign * elementwise.exp(size), x.dtype)
