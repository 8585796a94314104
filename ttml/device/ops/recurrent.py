"""Recurrent cells, and running one along a sequence: one product and one kernel a step, forward and backward."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device.card.program import Compute
from ttml.device.kernels.derivatives import derivative
from ttml.device.kernels.special import sigmoid
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.concat import concat, plan_unstack, unstack
from ttml.device.ops.copies import copy_into, dense
from ttml.device.ops.creation import empty
from ttml.device.ops.linalg import matmul, summed_outer
from ttml.device.ops.views import slice_dim, transpose, unsqueeze_to_rank
from ttml.device.runtime import on_card
from ttml.device.runtime.capture import traced
from ttml.device.runtime.kernel import Kernel
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.pool import ALIGNMENT
from ttml.device.tensor.spec import Spec

WORTH_A_COPY = 4  # steps
FEW_ROWS = 2
CROWDING_BYTES = 1024
LONGEST_TRACE = 512  # steps


class Cell(NamedTuple):
    """`step(*gates, *states, running)` gives the new states, of which the first is the output.

    The gates are those of the input's product plus the state's; or if the cell keeps them `apart`, the state's and
    then the input's. `running` is None, or false for a sequence that has ended, which keeps its states.
    """

    step: Kernel
    gates: int
    states: int
    apart: bool = False


def _cell(name: str, formula: Callable[..., Sequence[Block]], gates: int, states: int, apart: bool = False) -> Cell:
    def step(*operands: Block) -> tuple[Block, ...]:
        *given, running = operands
        pairs = zip(formula(*given), given[-states:], strict=True)
        return tuple(new if running is None else np.where(running, new, old) for new, old in pairs)

    return Cell(Kernel(step, f"{name}_cell"), gates, states, apart)


def _lstm(admit: Block, keep: Block, news: Block, emit: Block, h: Block, c: Block) -> tuple[Block, Block]:
    c = sigmoid(keep) * c + sigmoid(admit) * np.tanh(news)
    return sigmoid(emit) * np.tanh(c), c


def _gru(h_reset: Block, h_keep: Block, h_news: Block, reset: Block, keep: Block, news: Block, h: Block) -> Block:
    news = np.tanh(news + sigmoid(reset + h_reset) * h_news)
    return (news + sigmoid(keep + h_keep) * (h - news),)


LSTM, GRU = _cell("lstm", _lstm, 4, 2), _cell("gru", _gru, 3, 1, apart=True)
RNN_TANH = _cell("rnn_tanh", lambda gate, h: (np.tanh(gate),), 1, 1)
RNN_RELU = _cell("rnn_relu", lambda gate, h: (np.where(gate <= 0, 0, gate),), 1, 1)


class Scan(NamedTuple):
    """A finished run, with all that its backward pass reads."""

    cell: Cell
    order: range  # of the steps
    weight: Tensor
    first: Tensor  # the output state that it began with
    saved: tuple[Any, ...]  # what `_operands` takes
    operands: list[tuple[Any, ...]]  # what that gave, unless the run was replayed
    outputs: Tensor
    last: Sequence[Tensor]


@planner
def _plan_gates(whole: Spec, count: int) -> tuple[Spec, Sequence[int], Sequence[int]]:
    """A gate's spec, and the bytes before each step and, within a step, before each gate."""
    step, steps = plan_unstack(whole, 0)
    (batch, columns), (down, across) = step.shape, step.strides
    gate, gates = plan_unstack(
        step.view((batch, count, columns // count), (down, columns // count * across, across)), 1
    )
    return gate, steps, gates


def _gates_by_step(cell: Cell, *wholes: Tensor) -> list[tuple[Tensor, ...]]:
    """Tensors [T, B, gates * H] as views [B, H]."""
    views = []
    for whole in wholes:
        (spec, steps, gates), buffer, offset = _plan_gates(whole.spec, cell.gates), whole.buffer, whole.offset
        views += [[Tensor(spec, buffer, offset + gate + step) for step in steps] for gate in gates]
    return list(zip(*views, strict=True))


def _dense_on_card(result: Tensor, matrix: Tensor) -> None:
    if not matrix.spec.is_dense:
        on_card.run("copy", [matrix], [result], work=Compute(passes=2))
    elif result is not matrix:
        on_card.share(result, matrix)


@on_card.declared_by(_dense_on_card)
def _staggered(matrix: Tensor) -> Tensor:
    """With contiguous rows, and a gap between them if they would otherwise all fall on the same few sets of a cache."""
    (rows, columns), size = matrix.shape, matrix.spec.storage.itemsize
    if columns * size % CROWDING_BYTES:
        return dense(matrix)
    return copy_into(slice_dim(empty((rows, columns + ALIGNMENT // size), matrix.dtype), 1, 0, columns), matrix)


def _for_steps(matrix: Tensor, steps: int, batch: int) -> Tensor:
    """The same matrix, laid out once as every step's product reads it fastest: by columns for a few dot products."""
    if steps < WORTH_A_COPY:
        return matrix
    return transpose(dense(transpose(matrix))) if batch <= FEW_ROWS else _staggered(matrix)


def scan(
    cell: Cell,
    driven: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    states: Sequence[Tensor],
    running: Tensor | None,
    reverse: bool,
) -> Scan:
    """`driven` [T, B, gates * H] is the input's product, and `running` [T, B, 1] is the cell's.

    `weight` [gates * H, H] multiplies the state. Its `bias` belongs in `driven`, unless the cell keeps gates apart.
    """
    order = range(driven.shape[0])[:: -1 if reverse else 1]
    operands: list[tuple[Any, ...]] = []
    products, *made = _replayed(_forward, (cell, order), (driven, weight, bias, running, *states), operands)
    saved = products, driven if cell.apart else None, running, *states, *made[: cell.states]
    return Scan(cell, order, weight, states[0], saved, operands, made[0], made[cell.states :])


def _replayed(function: Callable[..., Any], constants: tuple[Any, ...], tensors: Any, operands: list[Any]) -> Any:
    """A sequence whose length has come up before runs with no Python between its steps."""
    suits = len(constants[1]) <= LONGEST_TRACE
    return (suits and traced(function, constants, tensors)) or function(*constants, *tensors, known=operands)


def _operands(
    cell: Cell, order: range, products: Tensor, driven: Any, running: Tensor | None, *states: Tensor
) -> tuple[list[tuple[Any, ...]], list[tuple[Tensor, ...]]]:
    """The operands and the results of the cell's kernel at each step. `states` has the first, then their histories."""
    gates = _gates_by_step(cell, *(products, driven)[: 1 + cell.apart])
    outs = list(zip(*[unstack(each, 0) for each in states[cell.states :]], strict=True))[:: order.step]
    masks = [None] * len(order) if running is None else unstack(running, 0)
    before = zip(order, [states[: cell.states], *outs], strict=False)
    return [(*gates[t], *held, masks[t]) for t, held in before], outs


def _forward(
    cell: Cell,
    order: range,
    driven: Tensor,
    weight: Tensor,
    bias: Any,
    running: Any,
    *states: Tensor,
    known: Any = None,
) -> list[Tensor]:
    """The state's products, each state's history, and the last states. The kernel's operands go into `known`."""
    steps, first = len(order), states[0]
    products = empty(driven.shape, FLOAT32)
    histories = [empty((steps, *first.shape), FLOAT32 if n else driven.dtype) for n in range(cell.states)]
    matrix = _for_steps(transpose(weight), steps, first.shape[0])
    added, sums = [bias] * steps if cell.apart else unstack(driven, 0), unstack(products, 0)
    each_step, outs = _operands(cell, order, products, driven, running, *states, *histories)
    if known is not None:
        known += each_step
    for t, operands, out in zip(order, each_step, outs, strict=True):
        matmul(operands[-1 - cell.states], matrix, bias=added[t], out=sums[t])
        cell.step.launch(operands, {"out": out})
    return [products, *histories, *out]


@functools.cache
def _step_backward(cell: Cell, wanted: tuple[bool, ...]) -> Kernel:
    """`(*gradients of the output, *of the other states, *operands)`. Three paths lead back to the output."""
    rule = derivative(cell.step.function, cell.states, wanted)

    def backward(*given: Block) -> Block:
        paths = [each for each in given[:3] if each is not None]
        return rule(sum(paths[1:], paths[0]) if paths else None, *given[3:])

    return Kernel(backward, f"{cell.step.definition.name}_backward")


def scan_backward(
    run: Scan, grad: Tensor | None, of_last: Sequence[Tensor | None], to_first: bool
) -> tuple[Tensor, Tensor, list[Tensor | None]]:
    """From the gradients of the outputs and last states: those of `driven`, the state's product, and the first states.

    That of the first output state needs one more product, so it is complete only if `to_first`.
    """
    tensors = run.weight, grad, *of_last, *run.saved
    of_driven, of_products, *of_first = _replayed(_backward, (run.cell, run.order, to_first), tensors, run.operands)
    return of_driven, of_products, of_first


def _backward(
    cell: Cell, order: range, to_first: bool, weight: Tensor, grad: Tensor | None, *rest: Any, known: Any = None
) -> list[Any]:
    of_last, outputs = rest[: cell.states], rest[-cell.states]
    (steps, batch, width), each_step = outputs.shape, known or _operands(cell, order, *rest[cell.states :])[0]
    wholes = [empty((steps, batch, cell.gates * width), outputs.dtype) for _ in range(1 + cell.apart)]
    gates, products = _gates_by_step(cell, *wholes), unstack(wholes[0], 0)
    upstream = [None] * steps if grad is None else unstack(grad, 0)
    reads_output = cell.apart or each_step[0][-1] is not None  # besides through the product
    wanted = (True,) * len(gates[0]) + (reads_output,) + (True,) * (cell.states - 1) + (False,)
    kernel, carried = _step_backward(cell, wanted), reads_output + cell.states - 1
    spares = [tuple([empty((batch, width), FLOAT32) for _ in range(carried)]) for _ in range(min(steps, 2))]
    through, direct, matrix = None, list(of_last), _for_steps(weight, steps, batch)
    for t, operands in zip(reversed(order), reversed(each_step), strict=True):
        spare = spares[t % 2]
        kernel.launch((upstream[t], through, *direct, *operands), {"out": gates[t] + spare})
        direct = [*spare] if reads_output else [None, *spare]
        if t != order[0]:
            through = matmul(products[t], matrix, dtype=FLOAT32)
    if to_first:
        direct[0] = matmul(products[order[0]], matrix, bias=direct[0], dtype=FLOAT32)
    return [wholes[-1], wholes[0], *direct]


def weight_backward(run: Scan, of_products: Tensor) -> Tensor:
    """One product for the whole sequence."""
    before = unsqueeze_to_rank(run.first, 3)
    if len(run.order) > 1 and run.order.step > 0:
        before = concat([before, slice_dim(run.outputs, 0, 0, -1)])
    elif len(run.order) > 1:
        before = concat([slice_dim(run.outputs, 0, 1, None), before])
    return summed_outer(of_products, before, run.weight.dtype)
