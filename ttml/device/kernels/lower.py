"""Works out a kernel's plan from its operands: the graph, the shape it runs over, and its outputs."""

import functools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ttml.device import settings
from ttml.device.kernels import forms
from ttml.device.kernels.jobs import KernelJob, Plan, Source
from ttml.device.kernels.tracing import Block, Graph, Input, KernelError, Node, trace
from ttml.device.numerics import rounding
from ttml.device.numerics.dtypes import (
    BFLOAT16,
    BLOCK_FLOATS,
    BOOL,
    FLOAT32,
    FLOATS,
    INT32,
    NUMPY_INTEGERS,
    UINT32,
    DataType,
    promote,
)
from ttml.device.tensor.layout import DRAM, L1, ROW_MAJOR, TILE, matrix_shape
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes, broadcast_shapes, dense_strides, memory_order


@dataclass(frozen=True, eq=False)
class Definition:
    function: Callable[..., Block]
    name: str
    flush_denormals: bool = False
    in_place: bool = False
    hardware: forms.Form | None = None


class Index(NamedTuple):
    """An operand that is each element's position: int32 along `axis`, or with None its row-major number as uint32."""

    axis: int | None


_LOADED_AS = {UINT32: np.uint32, BOOL: np.uint8}  # a mask is only compared with zero, so it need not widen
Kind = Spec | Index | type
Options = tuple[tuple[str, Any], ...]


def working_float() -> np.dtype[Any]:
    return np.dtype(np.float64 if settings.current().numerics == "float64" else np.float32)


@settings.planner
def plan_kernel(
    kernel: Definition,
    *kinds: Kind,
    dtype: DataType | tuple[DataType | None, ...] | None = None,
    out: tuple[Spec, ...] | None = None,
    shape: Sizes = (),
    groups: int = 0,
    _spelling: str = "",
    **options: Any,
) -> Plan:
    """`kinds` has each tensor's spec, each `Index`, and the type of anything else. `Kernel` explains the keywords.

    `_spelling` keeps apart, in the cache, options that are equal but not the same: (4,) and (4.0,), or 0.0 and -0.0.
    """
    tensors = [kind for kind in kinds if isinstance(kind, Spec)]
    shape = broadcast_shapes(kernel.name, *(spec.shape for spec in tensors), *([shape] if shape else []))
    inputs = tuple(_input(kernel.name, kind, shape) for kind in kinds)
    constants = tuple(options.items())
    graph = _trace(kernel, inputs, constants, repr(constants), working_float(), None)

    asked = [spec.dtype for spec in out] if out else dtype if isinstance(dtype, tuple) else [dtype] * len(graph.outputs)
    dtypes = [each or _default_dtype(node, tensors) for each, node in zip(asked, graph.outputs, strict=True)]
    narrow = all(spec.dtype is not FLOAT32 for spec in tensors)
    packers = tuple(_packer(node, each, kinds, narrow) for node, each in zip(graph.outputs, dtypes, strict=True))
    packed = _trace(kernel, inputs, constants, repr(constants), working_float(), packers)

    extent, order = shape, None
    if graph.is_pointwise and out:
        extent = broadcast_shapes(kernel.name, shape, *(spec.shape for spec in out))
    elif graph.is_pointwise and tensors:
        order = (kernel.in_place and _channels_last_order(tensors[1], shape)) or _shared_order(tensors, shape)
        if not any(isinstance(kind, Index) for kind in kinds):
            extent = _without_common_broadcast(tensors, shape)
    shapes = [extent if graph.is_pointwise else _output_shape(node, shape, groups) for node in graph.outputs]
    if out and [spec.shape for spec in out] != shapes:
        raise ValueError(f"{kernel.name}: results of shapes {shapes} do not fit {[spec.shape for spec in out]}")
    by_rows = tensors and all(spec.layout is ROW_MAJOR for spec in tensors)
    layout = ROW_MAJOR if by_rows and set(dtypes).isdisjoint(BLOCK_FLOATS) else TILE
    place = L1 if tensors and tensors[0].place is L1 else DRAM
    outputs = out or tuple(make_spec(*each, layout, place, order) for each in zip(shapes, dtypes, strict=True))

    adds_up = any(node.detail == "add" for node in graph.find("reduce_row") + graph.find("reduce_column"))
    float32_dst = not narrow or FLOAT32 in dtypes or (adds_up and settings.current().compute.fp32_dest_acc_en)
    space = matrix_shape(extent)
    job = KernelJob(
        packed,
        space,
        tuple(map(_source, kinds)),
        tuple(_operand_spec(kind, space) for kind in kinds),
        tuple(spec.expanded(space) for spec in outputs),
        groups,
        kernel.flush_denormals,
        float32_dst,
    )
    results = tuple(spec.expanded(shape) for spec in outputs) if extent != shape and not out else None
    overwrites = (0, *range(len(kinds) - len(outputs) + 1, len(kinds))) if kernel.in_place else ()
    plan = Plan(kernel.name, job, tuple(tensors), outputs, extent, float32_dst, results, overwrites)

    form = kernel.hardware or (forms.arithmetic(graph) if len(kinds) == 2 and not constants else None)
    if not (form and form.function and form.applies(plan)):
        return forms.with_job(plan, form) if form else plan
    stand_in = _definition(forms.bound(form.function, kernel.function, settings.current().chip.arch), kernel.name)
    exact = _trace(stand_in, inputs, constants, repr(constants), working_float(), packers)
    return replace(plan, job=replace(job, graph=exact), costed=job)


@functools.lru_cache(settings.PLANS_KEPT)
def _trace(
    kernel: Definition,
    inputs: tuple[Input | None, ...],
    options: Options,
    spelling: str,
    real: Any,
    packers: tuple[Any, ...] | None,
) -> Graph:
    """The kernel's graph; with `packers` (a rounding or a dtype for each output), as it is stored."""

    def run(*operands: Block) -> Block:
        results = kernel.function(*operands, **dict(options))
        if packers is None:
            return results
        results = results if isinstance(results, tuple | list) else [results]
        return [
            _stored_as(result, pack) if isinstance(pack, DataType) else pack(result.astype(real))
            for result, pack in zip(results, packers, strict=True)
        ]

    try:
        return trace(run, inputs, real)
    except KernelError as error:
        error.args = (f"kernel {kernel.name}: {error}",)
        raise


def _stored_as(result: Block, dtype: DataType) -> Block:
    return (result.astype(np.bool_) if dtype is BOOL else result).astype(NUMPY_INTEGERS[dtype])


def _packer(output: Node, dtype: DataType, kinds: Sequence[Kind], narrow: bool) -> Any:
    """How an output is stored. Rounding is skipped where it could change nothing."""
    if dtype in NUMPY_INTEGERS:
        return dtype
    copied = output.op == "input" and getattr(kinds[output.detail], "dtype", None) is dtype
    exact = [n for n, kind in enumerate(kinds) if dtype is BFLOAT16 and _holds_bfloat16(kind)]
    is_rounded = _is_rounded(output, exact)
    return rounding.unrounded if copied else rounding.packer(settings.current().numerics, dtype, narrow, is_rounded)


def _holds_bfloat16(kind: Kind) -> bool:
    return isinstance(kind, Spec) and kind.dtype is BFLOAT16 and kind.storage != np.float64


def _is_rounded(node: Node, exact: Sequence[int]) -> bool:
    """Whether a traced value is sure to be a bfloat16: a rounding's result, or a choice among `exact` operands."""
    if node.op in ("where", "maximum", "minimum"):
        return all(_is_rounded(arg, exact) for arg in node.args[-2:])
    if node.op == "input":
        return node.detail in exact
    if node.op == "constant":
        return bool(node.dtype == np.float32 and not node.detail.view(np.uint32) & 0xFFFF)
    bits = node.args[0] if node.op == "view" else node
    return bits.op == "bitwise_and" and bits.args[1].op == "constant" and bits.args[1].detail == rounding.BFLOAT16_BITS


_definition = functools.lru_cache(settings.PLANS_KEPT)(Definition)


def _input(op: str, kind: Kind, shape: Sizes) -> Input | None:
    if isinstance(kind, Spec):
        loaded = working_float() if kind.dtype in FLOATS else np.dtype(_LOADED_AS.get(kind.dtype, np.int32))
        return Input(loaded, wide=matrix_shape(kind.shape)[-1] != 1, boolean=kind.dtype is BOOL)
    if isinstance(kind, Index):
        wide = kind.axis in (None, -1, len(matrix_shape(shape)) - 1) and matrix_shape(shape)[-1] != 1
        return Input(np.dtype(np.uint32 if kind.axis is None else np.int32), wide)
    if kind is type(None):
        return None
    if not issubclass(kind, numbers.Real):
        raise TypeError(f"{op}: an operand is a {kind.__name__}; give a device tensor or a number")
    loaded = np.dtype(np.int64 if issubclass(kind, numbers.Integral) else np.float64)
    return Input(loaded, wide=False, weak=True, boolean=issubclass(kind, bool))


def _source(kind: Kind) -> Source:
    if isinstance(kind, type):
        return Source.ABSENT if kind is type(None) else Source.SCALAR
    return Source.MEMORY if isinstance(kind, Spec) else Source.INDEX


def _operand_spec(kind: Kind, space: Sizes) -> Spec | None:
    if isinstance(kind, Spec):
        return kind.expanded(space)
    if not isinstance(kind, Index):
        return None
    if kind.axis is None:
        return make_spec((), UINT32).view(space, dense_strides(space))
    return make_spec((), INT32).view(space, [axis == kind.axis % len(space) for axis in range(len(space))])


def _default_dtype(node: Node, tensors: Sequence[Spec]) -> DataType:
    if node.dtype.kind == "b":
        return BOOL
    floating = node.dtype.kind == "f"
    alike = [spec.dtype for spec in tensors if (spec.dtype in FLOATS) == floating and spec.dtype is not BOOL]
    return promote(*alike) if alike else FLOAT32 if floating else INT32


def _output_shape(node: Node, shape: Sizes, groups: int) -> Sizes:
    if not shape:
        return ()
    rows = [size if axis < groups or not node.total else 1 for axis, size in enumerate(shape[:-1])]
    return (*rows, shape[-1] if node.wide else 1)


def _without_common_broadcast(tensors: Sequence[Spec], shape: Sizes) -> Sizes:
    """`shape` with ones along the axes where no operand varies."""
    strides = zip(*(spec.expanded(shape).strides for spec in tensors), strict=True)
    return tuple(size if any(steps) else min(size, 1) for size, steps in zip(shape, strides, strict=True))


def _channels_last_order(gradient: Spec, shape: Sizes) -> Sizes | None:
    """The memory order of a convolution's gradient. A weight that takes it is never again transposed at each step."""
    order = memory_order(gradient.strides)
    is_whole = gradient.shape == shape and gradient.strides == dense_strides(shape, order)
    return order if is_whole and len(shape) > 2 and order[-1] < len(shape) - 2 else None


def _shared_order(tensors: Sequence[Spec], shape: Sizes) -> Sizes | None:
    """The memory order of the full-size operands if they agree, so that transposed operands are read in sequence."""
    spans = [
        spec for spec in tensors if all(s or n == 1 for s, n in zip(spec.expanded(shape).strides, shape, strict=True))
    ]
    orders = {memory_order(spec.expanded(shape).strides) for spec in spans}
    return orders.pop() if len(orders) == 1 else None
