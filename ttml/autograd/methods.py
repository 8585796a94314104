"""Tensor's operators and methods: typed one-liners over `ttml.ops`, reached through the one late import."""

from __future__ import annotations

import builtins
import importlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ttml.autograd.pointwise_methods import PointwiseMethods
from ttml.device.numerics.dtypes import BFLOAT16, BOOL, FLOAT32, INT32, DataType


class _LateOps:
    """Stands for `ttml.ops`, which imports Tensor. It imports each family on first use."""

    def __getattr__(self, family: str) -> ModuleType:
        setattr(self, family, module := importlib.import_module(f"ttml.ops.{family}"))
        return module


if TYPE_CHECKING:
    from ttml import ops
    from ttml.autograd.tensor import Tensor
else:
    ops = _LateOps()

Function = TypeVar("Function", bound=Callable[..., Any])


class _LateMethod:
    """On first use it puts the function in its own place, so that `a + b` costs no more than the op."""

    def __init__(self, find: Callable[[], Any]) -> None:
        self.find = find

    def __set_name__(self, owner: type, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, instance: Any, owner: type) -> Any:
        function = self.find()
        setattr(self.owner, self.name, function)
        return function.__get__(instance, owner)


def _late(find: Callable[[], Function]) -> Function:
    return cast(Function, _LateMethod(find))


def _reflected(op: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: op(other, self)


def _in_place(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return ops.in_place.form_of(op)


class TensorMethods(PointwiseMethods):
    __array_priority__ = 1000  # so that `np.float64(2) * tensor` comes to `__rmul__`
    __hash__ = object.__hash__

    def __eq__(self: Any, other: Any) -> Any:
        return ops.logic.eq(self, other) if ops.operands.is_operand(other) else NotImplemented

    def __ne__(self: Any, other: Any) -> Any:
        return ops.logic.ne(self, other) if ops.operands.is_operand(other) else NotImplemented

    __add__ = _late(lambda: ops.elementwise.add)
    __radd__ = _late(lambda: _reflected(ops.elementwise.add))
    __iadd__ = _late(lambda: _in_place(ops.elementwise.add))
    __sub__ = _late(lambda: ops.elementwise.sub)
    __rsub__ = _late(lambda: _reflected(ops.elementwise.sub))
    __isub__ = _late(lambda: _in_place(ops.elementwise.sub))
    __mul__ = _late(lambda: ops.elementwise.mul)
    __rmul__ = _late(lambda: _reflected(ops.elementwise.mul))
    __imul__ = _late(lambda: _in_place(ops.elementwise.mul))
    __truediv__ = _late(lambda: ops.elementwise.div)
    __rtruediv__ = _late(lambda: _reflected(ops.elementwise.div))
    __itruediv__ = _late(lambda: _in_place(ops.elementwise.div))
    __floordiv__ = _late(lambda: ops.elementwise.floor_divide)
    __rfloordiv__ = _late(lambda: _reflected(ops.elementwise.floor_divide))
    __ifloordiv__ = _late(lambda: _in_place(ops.elementwise.floor_divide))
    __mod__ = _late(lambda: ops.elementwise.remainder)
    __rmod__ = _late(lambda: _reflected(ops.elementwise.remainder))
    __imod__ = _late(lambda: _in_place(ops.elementwise.remainder))
    __pow__ = _late(lambda: ops.elementwise.pow)
    __rpow__ = _late(lambda: _reflected(ops.elementwise.pow))
    __ipow__ = _late(lambda: _in_place(ops.elementwise.pow))
    __matmul__ = _late(lambda: ops.linalg.matmul)
    __rmatmul__ = _late(lambda: _reflected(ops.linalg.matmul))
    __and__ = _late(lambda: ops.logic.bitwise_and)
    __rand__ = _late(lambda: _reflected(ops.logic.bitwise_and))
    __iand__ = _late(lambda: _in_place(ops.logic.bitwise_and))
    __or__ = _late(lambda: ops.logic.bitwise_or)
    __ror__ = _late(lambda: _reflected(ops.logic.bitwise_or))
    __ior__ = _late(lambda: _in_place(ops.logic.bitwise_or))
    __xor__ = _late(lambda: ops.logic.bitwise_xor)
    __rxor__ = _late(lambda: _reflected(ops.logic.bitwise_xor))
    __ixor__ = _late(lambda: _in_place(ops.logic.bitwise_xor))
    __div__ = _late(lambda: ops.elementwise.div)
    __lt__ = _late(lambda: ops.logic.lt)
    __le__ = _late(lambda: ops.logic.le)
    __gt__ = _late(lambda: ops.logic.gt)
    __ge__ = _late(lambda: ops.logic.ge)
    __pos__ = _late(lambda: ops.views.clone)
    __invert__ = _late(lambda: ops.logic.bitwise_not)
    __getitem__ = _late(lambda: ops.indexing.getitem)
    __setitem__ = _late(lambda: ops.in_place.setitem)

    chunk = _late(lambda: ops.concat.chunk)
    repeat = _late(lambda: ops.concat.repeat)
    repeat_interleave = _late(lambda: ops.concat.repeat_interleave)
    roll = _late(lambda: ops.concat.roll)
    split = _late(lambda: ops.concat.split)
    unbind = _late(lambda: ops.concat.unbind)

    add = _late(lambda: ops.elementwise.add)
    clamp = _late(lambda: ops.elementwise.clamp)
    div = _late(lambda: ops.elementwise.div)
    floor_divide = _late(lambda: ops.elementwise.floor_divide)
    gelu = _late(lambda: ops.elementwise.gelu)
    maximum = _late(lambda: ops.elementwise.maximum)
    minimum = _late(lambda: ops.elementwise.minimum)
    mul = _late(lambda: ops.elementwise.mul)
    nan_to_num = _late(lambda: ops.elementwise.nan_to_num)
    pow = _late(lambda: ops.elementwise.pow)
    remainder = _late(lambda: ops.elementwise.remainder)
    square = _late(lambda: ops.elementwise.square)
    sub = _late(lambda: ops.elementwise.sub)

    flip = _late(lambda: ops.indexing.flip)
    gather = _late(lambda: ops.scatters.gather)
    index_add = _late(lambda: ops.indexing.index_add)
    index_copy = _late(lambda: ops.indexing.index_copy)
    index_fill = _late(lambda: ops.indexing.index_fill)
    index_select = _late(lambda: ops.indexing.index_select)
    nonzero = _late(lambda: ops.indexing.nonzero)
    scatter = _late(lambda: ops.scatters.scatter)
    scatter_add = _late(lambda: ops.scatters.scatter_add)
    scatter_reduce = _late(lambda: ops.scatters.scatter_reduce)
    tril = _late(lambda: ops.indexing.tril)
    triu = _late(lambda: ops.indexing.triu)
    unfold = _late(lambda: ops.indexing.unfold)

    cholesky = _late(lambda: ops.factorizations.cholesky)
    det = _late(lambda: ops.factorizations.det)
    inverse = _late(lambda: ops.factorizations.inverse)
    qr = _late(lambda: ops.factorizations.qr)
    slogdet = _late(lambda: ops.factorizations.slogdet)
    svd = _late(lambda: ops.factorizations.svd)

    bmm = _late(lambda: ops.linalg.bmm)
    matmul = _late(lambda: ops.linalg.matmul)
    mm = _late(lambda: ops.linalg.mm)
    outer = _late(lambda: ops.linalg.outer)

    bitwise_and = _late(lambda: ops.logic.bitwise_and)
    bitwise_not = _late(lambda: ops.logic.bitwise_not)
    bitwise_or = _late(lambda: ops.logic.bitwise_or)
    bitwise_xor = _late(lambda: ops.logic.bitwise_xor)
    eq = _late(lambda: ops.logic.eq)
    ge = _late(lambda: ops.logic.ge)
    gt = _late(lambda: ops.logic.gt)
    isfinite = _late(lambda: ops.logic.isfinite)
    isinf = _late(lambda: ops.logic.isinf)
    isnan = _late(lambda: ops.logic.isnan)
    le = _late(lambda: ops.logic.le)
    logical_and = _late(lambda: ops.logic.logical_and)
    logical_not = _late(lambda: ops.logic.logical_not)
    logical_or = _late(lambda: ops.logic.logical_or)
    logical_xor = _late(lambda: ops.logic.logical_xor)
    lt = _late(lambda: ops.logic.lt)
    masked_fill = _late(lambda: ops.logic.masked_fill)
    ne = _late(lambda: ops.logic.ne)

    argmax = _late(lambda: ops.ordering.argmax)
    argmin = _late(lambda: ops.ordering.argmin)
    argsort = _late(lambda: ops.ordering.argsort)
    max = _late(lambda: ops.ordering.max)
    min = _late(lambda: ops.ordering.min)
    sort = _late(lambda: ops.ordering.sort)
    topk = _late(lambda: ops.ordering.topk)
    kthvalue = _late(lambda: ops.ordering.kthvalue)
    median = _late(lambda: ops.ordering.median)
    quantile = _late(lambda: ops.ordering.quantile)

    cummax = _late(lambda: ops.scans.cummax)
    cummin = _late(lambda: ops.scans.cummin)
    cumprod = _late(lambda: ops.scans.cumprod)
    logcumsumexp = _late(lambda: ops.scans.logcumsumexp)

    bincount = _late(lambda: ops.counting.bincount)
    unique = _late(lambda: ops.counting.unique)

    multinomial = _late(lambda: ops.random.multinomial)

    all = _late(lambda: ops.reductions.all)
    amax = _late(lambda: ops.reductions.amax)
    amin = _late(lambda: ops.reductions.amin)
    any = _late(lambda: ops.reductions.any)
    cumsum = _late(lambda: ops.reductions.cumsum)
    log_softmax = _late(lambda: ops.reductions.log_softmax)
    logsumexp = _late(lambda: ops.reductions.logsumexp)
    mean = _late(lambda: ops.reductions.mean)
    norm = _late(lambda: ops.reductions.norm)
    prod = _late(lambda: ops.reductions.prod)
    softmax = _late(lambda: ops.reductions.softmax)
    std = _late(lambda: ops.reductions.std)
    sum = _late(lambda: ops.reductions.sum)
    var = _late(lambda: ops.reductions.var)

    broadcast_to = _late(lambda: ops.views.broadcast_to)
    clone = _late(lambda: ops.views.clone)
    detach = _late(lambda: ops.views.detach)
    diagonal = _late(lambda: ops.views.diagonal)
    flatten = _late(lambda: ops.views.flatten)
    movedim = _late(lambda: ops.views.movedim)
    permute = _late(lambda: ops.views.permute)
    reshape = _late(lambda: ops.views.reshape)
    squeeze = _late(lambda: ops.views.squeeze)
    to = _late(lambda: ops.views.to)
    transpose = _late(lambda: ops.views.transpose)
    unsqueeze = _late(lambda: ops.views.unsqueeze)

    view = _late(lambda: ops.views.reshape)
    contiguous = _late(lambda: ops.views.contiguous)
    expand = _late(lambda: ops.views.broadcast_to)
    clip = _late(lambda: ops.elementwise.clamp)
    type_as = _late(lambda: ops.views.to)

    add_ = _late(lambda: _in_place(ops.elementwise.add))
    sub_ = _late(lambda: _in_place(ops.elementwise.sub))
    mul_ = _late(lambda: _in_place(ops.elementwise.mul))
    div_ = _late(lambda: _in_place(ops.elementwise.div))
    pow_ = _late(lambda: _in_place(ops.elementwise.pow))
    clamp_ = _late(lambda: _in_place(ops.elementwise.clamp))
    masked_fill_ = _late(lambda: _in_place(ops.logic.masked_fill))
    scatter_ = _late(lambda: ops.in_place.scatter_)
    index_add_ = _late(lambda: ops.in_place.index_add_)
    index_copy_ = _late(lambda: ops.in_place.index_copy_)
    index_fill_ = _late(lambda: ops.in_place.index_fill_)
    scatter_reduce_ = _late(lambda: _in_place(ops.scatters.scatter_reduce))
    scatter_add_ = _late(lambda: ops.in_place.scatter_add_)
    tril_ = _late(lambda: _in_place(ops.indexing.tril))
    triu_ = _late(lambda: _in_place(ops.indexing.triu))
    copy_ = _late(lambda: ops.in_place.copy_)
    fill_ = _late(lambda: ops.in_place.fill_)
    zero_ = _late(lambda: ops.in_place.zero_)
    uniform_ = _late(lambda: ops.in_place.uniform_)
    normal_ = _late(lambda: ops.in_place.normal_)

    def __neg__(self) -> Tensor:
        return self.neg()

    def __abs__(self) -> Tensor:
        return self.abs()

    def __iter__(self: Any) -> Iterator[Tensor]:
        if self.node is None and self.ndim:  # one row at a time, as a write must visit every view that is held
            return map(self.__getitem__, range(len(self)))
        return iter(ops.concat.unbind(self))

    def __contains__(self: Any, value: Any) -> builtins.bool:
        return bool(ops.reductions.any(ops.logic.eq(self, value)))

    @property
    def T(self: Any) -> Tensor:
        """The axes in reverse order."""
        return ops.views.permute(self, *reversed(range(self.ndim)))

    @property
    def mT(self: Any) -> Tensor:
        """Each matrix transposed."""
        return ops.views.transpose(self, -2, -1)

    def t(self: Any) -> Tensor:
        return ops.views.transpose(self, 0, -1)

    def where(self: Any, condition: Any, other: Any) -> Tensor:
        return ops.logic.where(condition, self, other)

    def view_as(self: Any, other: Tensor) -> Tensor:
        return ops.views.reshape(self, other.shape)

    def expand_as(self: Any, other: Tensor) -> Tensor:
        return ops.views.broadcast_to(self, other.shape)

    def new_zeros(self: Any, *size: Any, dtype: DataType | None = None) -> Tensor:
        return ops.creation.zeros(*size, dtype=dtype or self.dtype)

    def new_ones(self: Any, *size: Any, dtype: DataType | None = None) -> Tensor:
        return ops.creation.ones(*size, dtype=dtype or self.dtype)

    def float(self: Any) -> Tensor:
        return ops.views.to(self, FLOAT32)

    def bfloat16(self: Any) -> Tensor:
        return ops.views.to(self, BFLOAT16)

    def int(self: Any) -> Tensor:
        return ops.views.to(self, INT32)

    def bool(self: Any) -> Tensor:
        return ops.views.to(self, BOOL)

    reshape_as = view_as
    long = int  # the device's widest integer
