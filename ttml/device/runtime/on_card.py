"""Declaring what the card does for an op, where that is not one program for each of the host's jobs.

    def _norm_on_card(y, x):
        mean = on_card.temporary((*x.shape[:-1], 1), x.dtype)
        on_card.run("norm", reads=[x], writes=[y, mean], units=tile_grid(x.shape)[0])

    @on_card.declared_by(_norm_on_card)
    def norm(x): ...

The op launches whatever jobs suit the host. While the card is watched, those are hidden from it, and the declaration
is called afterwards with the op's result and then its arguments. Otherwise the declaration is never called.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from ttml.device.card.program import Basis, Compute, Program, tile_count
from ttml.device.kernels.schedule import tile_grid
from ttml.device.numerics.dtypes import FLOAT32, DataType
from ttml.device.runtime.context import current_device
from ttml.device.runtime.launch import allocate
from ttml.device.settings import active, planner, special
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import MetaBuffer
from ttml.device.tensor.layout import TILE, Layout
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def declared_by(
    declaration: Callable[..., object],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def op(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            if not (special and current_device.is_watched()):
                return function(*arguments, **keywords)
            result = current_device.on_host(function, *arguments, **keywords)
            declaration(result, *arguments, **keywords)
            return result

        return op

    return decorate


def new_result(spec: Spec) -> Tensor:
    """`allocate` for an op's result that may be large: a card without room refuses it before the host does the work."""
    if special and active.limited:
        current_device.ledger.require_room(spec)
    return allocate(spec)


def temporary(shape: Sequence[int], dtype: DataType, layout: Layout = TILE) -> Tensor:
    """A tensor that only the card has. It takes memory from the program that writes it until it is dropped."""
    spec = make_spec(tuple(shape), dtype, layout)
    return Tensor(spec, MetaBuffer(spec, temporary=True))


def like(tensor: Tensor) -> Tensor:
    """A temporary with the shape and dtype of `tensor`."""
    return temporary(tensor.spec.shape, tensor.spec.dtype)


def run(
    name: str,
    reads: Sequence[Tensor | None],
    writes: Sequence[Tensor | None],
    overwrites: Sequence[Tensor] = (),
    updates: Sequence[Tensor] = (),
    **details: Any,
) -> None:
    """Record one card program. `details` are fields of `Program`; `extent` and `float32_dst` follow the first result.

    Each of `writes` is a temporary or a new `Tensor` object, which may be a view. It gets its own memory on the card,
    or else that of the tensor at its place in `overwrites`. `updates` are written too, where they lie.
    """
    _run(name, reads, writes, overwrites, updates, details)


def _run(
    name: str,
    reads: Sequence[Tensor | None],
    writes: Sequence[Tensor | None],
    overwrites: Sequence[Tensor],
    updates: Sequence[Tensor],
    details: dict[str, Any],
) -> None:
    """In plain loops, as a profiled step pays for each call here."""
    inputs, operands, outputs, results, hosted = [], [], [], [], [*updates]
    for each in reads:
        if each is not None:
            inputs.append(each.spec)
            if type(each.buffer) is not MetaBuffer or not each.buffer.temporary:
                operands.append(each)
    for each in writes:
        if each is not None:
            results.append(each)
            outputs.append(_whole(each.spec))
    allocations = current_device.ledger.allocate(outputs, [each.buffer for each in overwrites])
    for each, allocation in zip(results, allocations):  # noqa: B905 (it is slow)
        if type(each.buffer) is not MetaBuffer or not each.buffer.temporary:
            each.buffer = each.buffer.alias()
            hosted.append(each)
        each.buffer.allocation, allocation.view, allocation.program = allocation, each.spec, name
    for each in updates:
        outputs.append(each.spec)
    current_device.notify(_program(name, tuple(inputs), tuple(outputs), **details), operands, hosted)


@planner
def _whole(spec: Spec) -> Spec:
    return make_spec(spec.shape, spec.dtype, spec.layout, spec.place)


@planner
def _program(name: str, inputs: tuple[Spec, ...], outputs: tuple[Spec, ...], **details: Any) -> Program:
    defaults: dict[str, Any] = {"extent": outputs[0].shape, "float32_dst": outputs[0].dtype is FLOAT32}
    return Program(name, inputs, outputs, **defaults | details)


def step(name: str, reads: Sequence[Tensor | None], result: Tensor | None = None, **details: Any) -> Tensor:
    """`run` a program with one result, by default a temporary like its first operand, and return that."""
    result = result or like(next(filter(None, reads)))
    details.setdefault("basis", "source")
    _run(name, reads, (result,), (), (), details)
    return result


def by_rows(tensor: Tensor, work: Compute, basis: Basis = "source") -> dict[str, Any]:
    """The details of a kernel of tt-train's, which gives each core whole rows of the tiles of `tensor`."""
    shape = tensor.spec.shape
    return {"extent": shape, "units": tile_grid(shape)[0], "work": work, "float32_dst": True, "basis": basis}


def reduced(name: str, x: Tensor, shape: Sizes, result: Tensor | None = None, dtype: DataType | None = None) -> Tensor:
    """A `step` that reduces `x` to `shape`. One core adds up all that goes into a tile of the result."""
    result = result or temporary(shape, dtype or x.spec.dtype)
    details = {"extent": x.spec.shape, "units": tile_count(shape), "float32_dst": True, "basis": "source"}
    _run(name, (x,), (result,), (), (), details)
    return result


def save_with(result: Tensor, *temporaries: Tensor) -> None:
    """Keep `temporaries` for the backward pass of the op that has just written `result`."""
    if allocation := result.buffer.allocation:
        allocation.saved = tuple(each.buffer.allocation for each in temporaries)


def keep(tensor: Tensor) -> Tensor:
    """A temporary that holds `tensor`'s memory on the card, and none on the host. Save it for the backward pass."""
    kept = Tensor(tensor.spec, MetaBuffer(tensor.spec, temporary=True))
    share(kept, tensor)
    return kept


def share(tensor: Tensor, source: Tensor) -> None:
    """Say that the new `tensor` is `source` on the card: only the host needed to make it."""
    current_device.ledger.allocator()
    tensor.buffer.allocation = source.buffer.allocation


def is_contiguous(tensor: Tensor) -> bool:
    """Whether the card holds `tensor` whole and in row-major order, whatever the host's strides."""
    allocation = tensor.buffer.allocation
    return tensor.spec.is_dense or (allocation is not None and allocation.view is tensor.spec)
