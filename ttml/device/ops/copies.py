"""Copies and casts."""

import functools

import numpy as np

from ttml.device import settings
from ttml.device.kernels.jobs import Plan
from ttml.device.kernels.lower import plan_kernel
from ttml.device.kernels.tracing import Block
from ttml.device.numerics import rounding
from ttml.device.numerics.dtypes import BFLOAT8_B, BFLOAT16, DataType
from ttml.device.runtime.kernel import Kernel
from ttml.device.runtime.launch import allocate, launch
from ttml.device.tensor import Tensor, view_of
from ttml.device.tensor.layout import Layout
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes


@functools.cache
def _copier(name: str) -> Kernel:
    return Kernel(lambda x: x, name)


@settings.planner
def plan_copy(name: str, source: Spec | type, out: Spec) -> Plan:
    return plan_kernel(_copier(name).definition, source, out=(out,))


def copy_into(out: Tensor, source: Tensor | float, name: str = "copy") -> Tensor:
    """Write `source`, broadcast, into `out`: a new tensor or a view of one. `name` is the program's."""
    kind = source.spec if type(source) is Tensor else type(source)
    return launch(plan_copy(name, kind, out.spec), (source,), (out,))[0]


@settings.planner
def channels_order(spec: Spec) -> Sizes | None:
    """The memory order of images that lie as a convolution leaves them, for a result that another may read next."""
    order = (0, *range(2, len(spec.shape)), 1)
    steps = [spec.strides[axis] for axis in order if spec.strides[axis]] if len(spec.shape) > 3 else []
    is_last = any(spec.strides[2:]) and steps and spec.strides[1] == 1 and steps == sorted(steps, reverse=True)
    return order if is_last else None


def copy(tensor: Tensor, layout: Layout | None = None, name: str = "copy", order: Sizes | None = None) -> Tensor:
    """The same values with no gaps: row-major, or with the axes nested in `order`."""
    own = tensor.spec
    return copy_into(allocate(make_spec(own.shape, own.dtype, layout or own.layout, own.place, order)), tensor, name)


_compact = settings.planner(Spec.compact)


def standalone(tensor: Tensor) -> Tensor:
    """The same values, copied if they are a part of a larger buffer, which they would otherwise keep alive."""
    spec = tensor.spec
    if spec is tensor.buffer.spec or (compact := _compact(spec)).size >= tensor.buffer.spec.size:
        return tensor
    part = copy(view_of(tensor, compact), name="clone", order=channels_order(spec))
    return view_of(part, part.spec.expanded(spec.shape))


def dense(tensor: Tensor) -> Tensor:
    return tensor if tensor.spec.is_dense else copy(tensor)


@Kernel
def _typecast(x: Block, *, to: DataType, numerics: str) -> Block:
    if to not in (BFLOAT16, BFLOAT8_B) or numerics == "float64":
        return x
    x = rounding.without_nan(x.astype(np.float32)) if numerics == "hardware" else x.astype(np.float32)
    return rounding.nearest_even(x) if to is BFLOAT16 else rounding.toward_zero(x)


@settings.planner
def plan_typecast(spec: Spec, dtype: DataType) -> Plan:
    return plan_kernel(_typecast.definition, spec, dtype=dtype, to=dtype, numerics=settings.current().numerics)


def typecast(tensor: Tensor, dtype: DataType) -> Tensor:
    """Convert to `dtype`. Unlike the packer, this rounds to bfloat16 with ties to even, and cuts to 7 fraction bits
    on the way to bfloat8_b.
    """
    return tensor if tensor.spec.dtype is dtype else launch(plan_typecast(tensor.spec, dtype), (tensor,))[0]
