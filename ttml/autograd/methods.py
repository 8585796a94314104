"""Tensor's operators and methods: typed one-liners over `ttml.ops`, reached through the one late import."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ttml.autograd.habits import PythonHabits
from ttml.device.numerics.dtypes import BFLOAT16, BOOL, FLOAT32, INT32, DataType
from ttml.device.tensor.late import LatePackage

if TYPE_CHECKING:
    from ttml import ops
    from ttml.autograd.tensor import Tensor
else:
    ops = LatePackage("ttml.ops")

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


class TensorMethods(PythonHabits):
    __array_ufunc__ = None  # so that `np.float64(2) * tensor` comes to `__rmul__`
    __hash__ = object.__hash__

    def __eq__(self: Any, other: Any) -> Any:
        return ops.logic.eq(self, other) if ops.operands.is_operand(other) else NotImplemented

    def __ne__(self: Any, other: Any) -> Any:
        return ops.logic.ne(self, other) if ops.operands.is_operand(other) else NotImplemented

    __add__ = _late(lambda: ops.binary.add)
    __radd__ = _late(lambda: _reflected(ops.binary.add))
    __iadd__ = _late(lambda: _in_place(ops.binary.add))
    __sub__ = _late(lambda: ops.binary.sub)
    __rsub__ = _late(lambda: _reflected(ops.binary.sub))
    __isub__ = _late(lambda: _in_place(ops.binary.sub))
    __mul__ = _late(lambda: ops.binary.mul)
    __rmul__ = _late(lambda: _reflected(ops.binary.mul))
    __imul__ = _late(lambda: _in_place(ops.binary.mul))
    __truediv__ = _late(lambda: ops.binary.div)
    __rtruediv__ = _late(lambda: _reflected(ops.binary.div))
    __itruediv__ = _late(lambda: _in_place(ops.binary.div))
    __floordiv__ = _late(lambda: ops.arithmetic.floor_divide)
    __rfloordiv__ = _late(lambda: _reflected(ops.arithmetic.floor_divide))
    __ifloordiv__ = _late(lambda: _in_place(ops.arithmetic.floor_divide))
    __mod__ = _late(lambda: ops.arithmetic.remainder)
    __rmod__ = _late(lambda: _reflected(ops.arithmetic.remainder))
    __imod__ = _late(lambda: _in_place(ops.arithmetic.remainder))
    __pow__ = _late(lambda: ops.arithmetic.pow)
    __rpow__ = _late(lambda: _reflected(ops.arithmetic.pow))
    __ipow__ = _late(lambda: _in_place(ops.arithmetic.pow))
    __matmul__ = _late(lambda: ops.products.matmul)
    __rmatmul__ = _late(lambda: _reflected(ops.products.matmul))
    __and__ = _late(lambda: ops.logic.bitwise_and)
    __rand__ = _late(lambda: _reflected(ops.logic.bitwise_and))
    __iand__ = _late(lambda: _in_place(ops.logic.bitwise_and))
    __or__ = _late(lambda: ops.logic.bitwise_or)
    __ror__ = _late(lambda: _reflected(ops.logic.bitwise_or))
    __ior__ = _late(lambda: _in_place(ops.logic.bitwise_or))
    __xor__ = _late(lambda: ops.logic.bitwise_xor)
    __rxor__ = _late(lambda: _reflected(ops.logic.bitwise_xor))
    __ixor__ = _late(lambda: _in_place(ops.logic.bitwise_xor))
    __div__ = _late(lambda: ops.binary.div)
    __lt__ = _late(lambda: ops.logic.lt)
    __le__ = _late(lambda: ops.logic.le)
    __gt__ = _late(lambda: ops.logic.gt)
    __ge__ = _late(lambda: ops.logic.ge)
    __neg__ = _late(lambda: ops.elementwise.neg)
    __pos__ = _late(lambda: ops.casts.clone)
    __abs__ = _late(lambda: ops.elementwise.abs)
    __invert__ = _late(lambda: ops.logic.bitwise_not)
    __getitem__ = _late(lambda: ops.indexing.getitem)
    __setitem__ = _late(lambda: ops.in_place.setitem)

    gelu = _late(lambda: ops.activations.gelu)
    leaky_relu = _late(lambda: ops.activations.leaky_relu)
    log_softmax = _late(lambda: ops.activations.log_softmax)
    relu = _late(lambda: ops.activations.relu)
    silu = _late(lambda: ops.activations.silu)
    softmax = _late(lambda: ops.activations.softmax)
    softplus = _late(lambda: ops.activations.softplus)

    add = _late(lambda: ops.arithmetic.add)
    div = _late(lambda: ops.arithmetic.div)
    floor_divide = _late(lambda: ops.arithmetic.floor_divide)
    maximum = _late(lambda: ops.arithmetic.maximum)
    minimum = _late(lambda: ops.arithmetic.minimum)
    mul = _late(lambda: ops.arithmetic.mul)
    pow = _late(lambda: ops.arithmetic.pow)
    remainder = _late(lambda: ops.arithmetic.remainder)
    square = _late(lambda: ops.arithmetic.square)
    sub = _late(lambda: ops.arithmetic.sub)

    addcdiv = _late(lambda: ops.blends.addcdiv)
    addcmul = _late(lambda: ops.blends.addcmul)
    lerp = _late(lambda: ops.blends.lerp)

    multinomial = _late(lambda: ops.creation.multinomial)

    clone = _late(lambda: ops.casts.clone)
    detach = _late(lambda: ops.casts.detach)
    to = _late(lambda: ops.casts.to)

    abs = _late(lambda: ops.elementwise.abs)
    ceil = _late(lambda: ops.elementwise.ceil)
    clamp = _late(lambda: ops.elementwise.clamp)
    cos = _late(lambda: ops.elementwise.cos)
    erf = _late(lambda: ops.elementwise.erf)
    exp = _late(lambda: ops.elementwise.exp)
    expm1 = _late(lambda: ops.elementwise.expm1)
    floor = _late(lambda: ops.elementwise.floor)
    log = _late(lambda: ops.elementwise.log)
    log1p = _late(lambda: ops.elementwise.log1p)
    log2 = _late(lambda: ops.elementwise.log2)
    log10 = _late(lambda: ops.elementwise.log10)
    nan_to_num = _late(lambda: ops.elementwise.nan_to_num)
    neg = _late(lambda: ops.elementwise.neg)
    reciprocal = _late(lambda: ops.elementwise.reciprocal)
    round = _late(lambda: ops.elementwise.round)
    rsqrt = _late(lambda: ops.elementwise.rsqrt)
    sigmoid = _late(lambda: ops.elementwise.sigmoid)
    sign = _late(lambda: ops.elementwise.sign)
    sin = _late(lambda: ops.elementwise.sin)
    sqrt = _late(lambda: ops.elementwise.sqrt)
    tanh = _late(lambda: ops.elementwise.tanh)

    flip = _late(lambda: ops.gathering.flip)
    gather = _late(lambda: ops.gathering.gather)
    index_select = _late(lambda: ops.gathering.index_select)
    nonzero = _late(lambda: ops.gathering.nonzero)
    scatter = _late(lambda: ops.gathering.scatter)
    scatter_add = _late(lambda: ops.gathering.scatter_add)
    tril = _late(lambda: ops.gathering.tril)
    triu = _late(lambda: ops.gathering.triu)

    chunk = _late(lambda: ops.joins.chunk)
    repeat = _late(lambda: ops.joins.repeat)
    repeat_interleave = _late(lambda: ops.joins.repeat_interleave)
    roll = _late(lambda: ops.joins.roll)
    split = _late(lambda: ops.joins.split)
    unbind = _late(lambda: ops.joins.unbind)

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
    cumsum = _late(lambda: ops.ordering.cumsum)
    max = _late(lambda: ops.ordering.max)
    min = _late(lambda: ops.ordering.min)
    sort = _late(lambda: ops.ordering.sort)
    topk = _late(lambda: ops.ordering.topk)

    bmm = _late(lambda: ops.products.bmm)
    matmul = _late(lambda: ops.products.matmul)
    mm = _late(lambda: ops.products.mm)
    outer = _late(lambda: ops.products.outer)

    all = _late(lambda: ops.reductions.all)
    amax = _late(lambda: ops.reductions.amax)
    amin = _late(lambda: ops.reductions.amin)
    any = _late(lambda: ops.reductions.any)
    logsumexp = _late(lambda: ops.reductions.logsumexp)
    mean = _late(lambda: ops.reductions.mean)
    norm = _late(lambda: ops.reductions.norm)
    prod = _late(lambda: ops.reductions.prod)
    std = _late(lambda: ops.reductions.std)
    sum = _late(lambda: ops.reductions.sum)
    var = _late(lambda: ops.reductions.var)

    broadcast_to = _late(lambda: ops.views.broadcast_to)
    diagonal = _late(lambda: ops.views.diagonal)
    flatten = _late(lambda: ops.views.flatten)
    movedim = _late(lambda: ops.views.movedim)
    permute = _late(lambda: ops.views.permute)
    reshape = _late(lambda: ops.views.reshape)
    squeeze = _late(lambda: ops.views.squeeze)
    transpose = _late(lambda: ops.views.transpose)
    unsqueeze = _late(lambda: ops.views.unsqueeze)

    view = _late(lambda: ops.views.reshape)
    contiguous = _late(lambda: ops.views.contiguous)
    expand = _late(lambda: ops.views.broadcast_to)
    clip = _late(lambda: ops.elementwise.clamp)
    type_as = _late(lambda: ops.casts.to)

    add_ = _late(lambda: _in_place(ops.arithmetic.add))
    sub_ = _late(lambda: _in_place(ops.arithmetic.sub))
    mul_ = _late(lambda: _in_place(ops.arithmetic.mul))
    div_ = _late(lambda: _in_place(ops.arithmetic.div))
    pow_ = _late(lambda: _in_place(ops.arithmetic.pow))
    addcdiv_ = _late(lambda: _in_place(ops.blends.addcdiv))
    addcmul_ = _late(lambda: _in_place(ops.blends.addcmul))
    lerp_ = _late(lambda: _in_place(ops.blends.lerp))
    neg_ = _late(lambda: _in_place(ops.elementwise.neg))
    abs_ = _late(lambda: _in_place(ops.elementwise.abs))
    exp_ = _late(lambda: _in_place(ops.elementwise.exp))
    log_ = _late(lambda: _in_place(ops.elementwise.log))
    sqrt_ = _late(lambda: _in_place(ops.elementwise.sqrt))
    sigmoid_ = _late(lambda: _in_place(ops.elementwise.sigmoid))
    tanh_ = _late(lambda: _in_place(ops.elementwise.tanh))
    sign_ = _late(lambda: _in_place(ops.elementwise.sign))
    clamp_ = _late(lambda: _in_place(ops.elementwise.clamp))
    relu_ = _late(lambda: _in_place(ops.activations.relu))
    masked_fill_ = _late(lambda: _in_place(ops.logic.masked_fill))
    scatter_ = _late(lambda: ops.in_place.scatter_)
    scatter_add_ = _late(lambda: _in_place(ops.gathering.scatter_add))
    tril_ = _late(lambda: _in_place(ops.gathering.tril))
    triu_ = _late(lambda: _in_place(ops.gathering.triu))
    copy_ = _late(lambda: ops.in_place.copy_)
    fill_ = _late(lambda: ops.in_place.fill_)
    zero_ = _late(lambda: ops.in_place.zero_)
    uniform_ = _late(lambda: ops.in_place.uniform_)
    normal_ = _late(lambda: ops.in_place.normal_)

    def __iter__(self: Any) -> Iterator[Tensor]:
        if self.node is None and self.ndim:  # one row at a time, as a write must visit every view that is held
            return map(self.__getitem__, range(len(self)))
        return iter(ops.joins.unbind(self))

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
        return ops.casts.to(self, FLOAT32)

    def bfloat16(self: Any) -> Tensor:
        return ops.casts.to(self, BFLOAT16)

    def int(self: Any) -> Tensor:
        return ops.casts.to(self, INT32)

    def bool(self: Any) -> Tensor:
        return ops.casts.to(self, BOOL)

    reshape_as = view_as
    long = int  # the device's widest integer
