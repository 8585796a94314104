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

from ttml.device.card.program import Program
from ttml.device.numerics.dtypes import FLOAT32, DataType
from ttml.device.runtime.context import current_device
from ttml.device.runtime.launch import allocate
from ttml.device.settings import active
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import MetaBuffer
from ttml.device.tensor.layout import TILE, Layout
from ttml.device.tensor.spec import Spec, make_spec

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def declared_by(
    declaration: Callable[..., object],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    observers = current_device.observers

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def op(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            if not (observers or active.limited) or current_device.thread.mode.hidden:
                return function(*arguments, **keywords)
            result = current_device.on_host(function, *arguments, **keywords)
            declaration(result, *arguments, **keywords)
            return result

        return op

    return decorate


def new_result(spec: Spec) -> Tensor:
    """`allocate` for an op's result that may be large: a card without room refuses it before the host does the work."""
    if active.limited:
        current_device.ledger.require_room(spec)
    return allocate(spec)


def temporary(shape: Sequence[int], dtype: DataType, layout: Layout = TILE) -> Tensor:
    """A tensor that only the card has. It takes memory from the program that writes it until it is dropped."""
    spec = make_spec(tuple(shape), dtype, layout)
    return Tensor(spec, MetaBuffer(spec, temporary=True))


def run(
    name: str,
    reads: Sequence[Tensor | None],
    writes: Sequence[Tensor | None],
    overwrites: Sequence[Tensor] = (),
    **details: Any,
) -> None:
    """Record one card program. `details` are fields of `Program`; `extent` and `float32_dst` follow the first result.

    Each of `writes` is a temporary or a new `Tensor` object, which may be a view. It gets its own memory on the card,
    or else that of the tensor at its place in `overwrites`.
    """
    operands, results = [each for each in reads if each], [each for each in writes if each]
    specs = tuple(make_spec(each.shape, each.dtype, each.layout, each.spec.place) for each in results)
    allocations = current_device.ledger.allocate(specs, [each.buffer for each in overwrites])
    for tensor, allocation in zip(results, allocations, strict=True):
        tensor.buffer = tensor.buffer.alias()
        tensor.buffer.allocation, allocation.view = allocation, tensor.spec
    details.setdefault("extent", specs[0].shape)
    details.setdefault("float32_dst", specs[0].dtype is FLOAT32)
    program = Program(name, tuple(each.spec for each in operands), specs, **details)
    current_device.notify(program, _on_host(operands), _on_host(results))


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


def _on_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [each for each in tensors if not (isinstance(each.buffer, MetaBuffer) and each.buffer.temporary)]
