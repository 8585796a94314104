"""Recurrent cells, and running one along a sequence: one product and one kernel a step, forward and backward."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device import engines
from ttml.device.card.program import Compute
from ttml.device.kernels.derivatives import derivative
from ttml.device.kernels.special import sigmoid
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import FLOAT32
from ttml.device.ops.concat import concat, plan_unstack, unstack
from ttml.device.ops.copies import copy_into, dense
from ttml.device.ops.creation import empty
from ttml.device.ops.linalg import matmul, summed_outer
from ttml.device.ops.views import pick, slice_dim, transpose, unsqueeze_to_rank
from ttml.device.runtime import on_card
from ttml.device.runtime.capture import Tensors, map_over_batch, traced
from ttml.device.runtime.context import current_device
from ttml.device.runtime.kernel import Kernel
from ttml.device.settings import planner, thread_count
from ttml.device.tensor import Tensor
from ttml.device.tensor.pool import ALIGNMENT
from ttml.device.tensor.spec import Spec

WORTH_A_COPY = 4  # steps
FEW_ROWS = 2
CROWDING_BYTES = 1024  # rows that are a multiple of this apart
LONGEST_TRACE = 512  # steps
STRETCH = 16  # steps that a thread takes by itself in one job
WEIGHT_BYTES_PER_SEQUENCE = 256 << 10  # as many as come from the shared cache while a thread multiplies

Steps = Callable[..., None]
"""Takes a cell, a range of steps, the tensors that all sequences share, and groups of those that each has a part of."""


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
    saved: tuple[Any, ...]  # the products, `driven` and `running`, the first states, and their histories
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
    products, *made = _replayed(_forward, cell, order, states[0], weight, driven, bias, running, *states)
    saved = products, driven if cell.apart else None, running, *states, *made[: cell.states]
    return Scan(cell, order, weight, states[0], saved, made[0], made[cell.states :])


def _replayed(function: Callable[..., Any], cell: Cell, order: range, state: Tensor, weight: Tensor, *rest: Any) -> Any:
    """Each thread takes its own sequences if it can. Otherwise a length that has come up before runs as a trace."""
    part = _sequences_per_thread(state.spec.shape[0], weight) if len(order) >= WORTH_A_COPY else 0
    replayed = not part and len(order) <= LONGEST_TRACE and traced(function, (cell, order, part), (weight, *rest))
    return replayed or function(cell, order, part, weight, *rest)


def _sequences_per_thread(batch: int, weight: Tensor) -> int:
    """Threads that share no sequence never wait for one another, but each reads all the weight. Zero if that is worse.

    The card's programs are those of the whole batch, which gives the same bits.
    """
    part, left_over = divmod(batch, thread_count())
    suits = not left_over and part > FEW_ROWS and weight.spec.host_bytes <= part * WEIGHT_BYTES_PER_SEQUENCE
    return part if suits and hasattr(engines.current(), "compile_batch") and not current_device.is_watched() else 0


def _stretches(order: range, part: int) -> list[range]:
    """A few plans then serve every length."""
    return [order[start : start + STRETCH] for start in range(0, len(order), STRETCH)] if part else [order]


def _take_steps(steps: Steps, cell: Cell, order: range, part: int, shared: Tensors, *groups: Tensors) -> None:
    """`steps(cell, order, shared, *groups)`, on `part` sequences at a time. Those have shapes [T, B, F] or [B, F]."""
    if not part:
        return steps(cell, order, shared, *groups)
    start, count = min(order), len(order)
    split = [
        transpose(slice_dim(each, 0, start, start + count), 0, 1) if each and len(each.shape) == 3 else each
        for each in itertools.chain(*groups)
    ]
    constants = steps, cell, range(count)[:: order.step], tuple(map(len, (*groups, shared)))
    return map_over_batch(_recurrence, constants, (part,), split, shared)


def _recurrence(steps: Steps, cell: Cell, order: range, sizes: Sequence[int], *tensors: Any) -> None:
    """Undoes what `_take_steps` did to put the sequences first and the tensors in one list."""
    by_step = (transpose(each, 0, 1) if each and len(each.shape) == 3 else each for each in tensors)
    *groups, shared = (tuple(itertools.islice(by_step, size)) for size in sizes)
    steps(cell, order, shared, *groups)


def _operands(
    cell: Cell, order: range, inputs: Sequence[Any], first: Tensors, histories: Sequence[Tensor]
) -> tuple[list[tuple[Any, ...]], list[tuple[Tensor, ...]]]:
    """The operands and the results of the cell's kernel at each step, given the products, `driven` and `running`."""
    gates, running = _gates_by_step(cell, *inputs[: 1 + cell.apart]), inputs[2]
    outs = list(zip(*[unstack(each, 0) for each in histories], strict=True))[:: order.step]
    masks = [None] * len(order) if running is None else unstack(running, 0)
    return [(*gates[t], *held, masks[t]) for t, held in zip(order, [first, *outs], strict=False)], outs


def _forward(
    cell: Cell, order: range, part: int, weight: Tensor, driven: Tensor, bias: Any, running: Any, *states: Tensor
) -> list[Tensor]:
    """The state's products, each state's history, and the last states."""
    steps, shape = len(order), states[0].shape
    products = empty(driven.shape, FLOAT32)
    histories = [empty((steps, *shape), FLOAT32 if n else driven.dtype) for n in range(cell.states)]
    shared = _for_steps(transpose(weight), steps, shape[0]), bias
    for stretch in _stretches(order, part):
        _take_steps(_forward_steps, cell, stretch, part, shared, (products, driven, running), states, histories)
        states = tuple(pick(each, (stretch[-1],)) for each in histories)
    return [products, *histories, *states]


def _forward_steps(cell: Cell, order: range, shared: Any, inputs: Any, first: Tensors, histories: Any) -> None:
    (matrix, bias), sums = shared, unstack(inputs[0], 0)
    added = [bias] * len(order) if cell.apart else unstack(inputs[1], 0)
    for t, operands, out in zip(order, *_operands(cell, order, inputs, first, histories), strict=True):
        matmul(operands[-1 - cell.states], matrix, bias=added[t], out=sums[t])
        cell.step.launch(operands, {"out": out})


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
    function = _backward_to_first if to_first else _backward
    of_driven, of_products, *of_first = _replayed(
        function, run.cell, run.order, run.first, run.weight, grad, *of_last, *run.saved
    )
    return of_driven, of_products, of_first


def _reads_output(cell: Cell, running: Tensor | None) -> bool:
    """Whether a step reads the output of the one before, besides through the product."""
    return cell.apart or running is not None


def _backward(
    cell: Cell, order: range, part: int, weight: Tensor, grad: Tensor | None, *rest: Any, to_first: bool = False
) -> list[Any]:
    """`rest` has the gradients of the last states, and then what the run saved."""
    count = cell.states
    direct, inputs, first, histories = rest[:count], rest[count : -2 * count], rest[-2 * count : -count], rest[-count:]
    (steps, batch, width), reads_output = histories[0].shape, _reads_output(cell, inputs[2])
    wholes = [empty((steps, batch, cell.gates * width), histories[0].dtype) for _ in range(1 + cell.apart)]
    spares = [[empty((batch, width), FLOAT32) for _ in range(reads_output + count - 1)] for _ in range(min(steps, 2))]
    later, matrix = None, _for_steps(weight, steps, batch)
    for backwards in _stretches(order[::-1], part):
        t = backwards[-1]
        before = first if t == order[0] else [pick(each, (t - order.step,)) for each in histories]
        groups = inputs, before, histories, (grad, later, *direct), wholes, *spares
        _take_steps(_backward_steps, cell, backwards[::-1], part, (matrix,), *groups)
        later, spare = pick(wholes[0], (t,)), spares[(len(backwards) - 1) % 2]
        direct = (*spare,) if reads_output else (None, *spare)
    if to_first and later:
        direct = matmul(later, matrix, bias=direct[0], dtype=FLOAT32), *direct[1:]
    return [wholes[-1], wholes[0], *direct]


_backward_to_first = functools.partial(_backward, to_first=True)


def _backward_steps(
    cell: Cell,
    order: range,
    shared: Any,
    inputs: Any,
    first: Any,
    histories: Any,
    grads: Any,
    wholes: Any,
    *spares: Any,
) -> None:
    """Fills `wholes`. `grads` has those of the outputs, of the next step's product, and of the last states.

    The states' gradients take turns at the `spares`.
    """
    (grad, later, *direct), reads_output = grads, _reads_output(cell, inputs[2])
    gates, products = _gates_by_step(cell, *wholes), unstack(wholes[0], 0)
    upstream = [None] * len(order) if grad is None else unstack(grad, 0)
    kernel = _step_backward(cell, (True,) * len(gates[0]) + (reads_output,) + (True,) * (cell.states - 1) + (False,))
    each_step, _ = _operands(cell, order, inputs, first, histories)
    for t, operands, spare in zip(reversed(order), reversed(each_step), itertools.cycle(spares)):
        through = later and matmul(later, shared[0], dtype=FLOAT32)
        kernel.launch((upstream[t], through, *direct, *operands), {"out": (*gates[t], *spare)})
        later, direct = products[t], [*spare] if reads_output else [None, *spare]


def weight_backward(run: Scan, of_products: Tensor) -> Tensor:
    """One product for the whole sequence."""
    before = unsqueeze_to_rank(run.first, 3)
    if len(run.order) > 1 and run.order.step > 0:
        before = concat([before, slice_dim(run.outputs, 0, 0, -1)])
    elif len(run.order) > 1:
        before = concat([slice_dim(run.outputs, 0, 1, None), before])
    return summed_outer(of_products, before, run.weight.dtype)
