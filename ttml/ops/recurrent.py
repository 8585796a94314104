"""Recurrent layers and their cells, with the arguments of `torch.lstm` and `torch.lstm_cell`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml import device
from ttml.autograd.kernels import launch
from ttml.autograd.recording import record_fused_several
from ttml.autograd.tensor import Tensor
from ttml.device.ops import recurrent
from ttml.device.ops.layer_checks import require_floats
from ttml.device.ops.linalg import as_weight
from ttml.device.ops.recurrent import Cell
from ttml.device.settings import planner
from ttml.device.tensor.spec import Spec
from ttml.ops import concat, logic, random, views
from ttml.ops.linalg import linear
from ttml.ops.operands import Operand, as_tensor, named, optional, raw
from ttml.ops.views import view_reshaped

__all__ = ["gru", "gru_cell", "lstm", "lstm_cell", "rnn_relu", "rnn_relu_cell", "rnn_tanh", "rnn_tanh_cell"]


class _Weights(NamedTuple):
    w_ih: Tensor
    w_hh: Tensor
    b_ih: Tensor | None = None
    b_hh: Tensor | None = None
    w_hr: Tensor | None = None  # projects an LSTM's output


def _step_by_step(
    cell: Cell,
    driven: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    states: Sequence[Tensor],
    running: device.Tensor | None,
    reverse: bool,
    projection: Tensor | None = None,
) -> list[Tensor]:
    """The outputs and the last states, from recorded ops: for higher derivatives, and for an LSTM that projects."""
    outputs, order = [], -1 if reverse else 1
    for t, step in list(enumerate(concat.unbind(driven)))[::order]:
        product = linear(states[0], weight, bias)
        wholes = (product, step) if cell.apart else (product + step,)
        gates = [gate for whole in wholes for gate in concat.chunk(whole, cell.gates, 1)]
        if projection is None:
            new = launch(cell.step, (*gates, *states, None))
        else:
            h, c = launch(cell.step, (*gates, None, states[1], None))
            new = [linear(h, projection), c]
        if running is not None:
            new = [logic.where(Tensor(running)[t], *pair) for pair in zip(new, states, strict=True)]
        states = new
        outputs.append(states[0])
    return [concat.stack(outputs[::order]), *states]


@planner
def _check(op: str, cell: Cell, projects: bool, x: Spec, w_ih: Spec, w_hh: Spec, *states: Spec) -> None:
    require_floats(op, input=x, state=states[0])
    rows, output = (*w_hh.shape, 0, 0)[:2]
    if x.shape[-1:] != w_ih.shape[1:] or rows != w_ih.shape[0] or rows % cell.gates:
        raise ValueError(
            f"{op}: {x.shape[-1]} input features need weights [{cell.gates} * hidden, {x.shape[-1]}] and "
            f"[{cell.gates} * hidden, hidden], not {w_ih.shape} and {w_hh.shape}"
        )
    hidden = rows // cell.gates
    expected = [(x.shape[-2], size) for size in (output if projects else hidden, hidden)[: cell.states]]
    if (given := [each.shape for each in states]) != expected or output != expected[0][1]:
        raise ValueError(f"{op}: a layer's state has shapes {given}; this input and these weights need {expected}")


def _scan(
    op: str,
    cell: Cell,
    x: Tensor,
    states: Sequence[Tensor],
    weights: _Weights,
    running: device.Tensor | None = None,
    reverse: bool = False,
) -> list[Tensor]:
    """One layer in one direction, on `x` [T, B, features]: its outputs, then its last states."""
    w_ih, weight, b_ih, bias, projection = weights
    _check(op, cell, projection is not None, *[each.value.spec for each in (x, w_ih, weight, *states)])
    if not cell.apart and bias is not None:
        b_ih, bias = bias if b_ih is None else b_ih + bias, None
    driven = linear(x, w_ih, b_ih)
    if projection is not None:
        return _step_by_step(cell, driven, weight, bias, states, running, reverse, projection)
    d, w, b, first = raw(op, driven), as_weight(raw(op, weight)), optional(op, bias), [raw(op, s) for s in states]
    run = recurrent.scan(cell, d, w, b, first, running, reverse)

    def backward(grads: Sequence[device.Tensor | None], wanted: Sequence[bool]) -> list[device.Tensor | None]:
        of_driven, of_products, of_first = recurrent.scan_backward(run, grads[0], grads[1:], wanted[3])
        return [of_driven, recurrent.weight_backward(run, of_products) if wanted[1] else None, of_products, *of_first]

    def composition(driven: Tensor, weight: Tensor, bias: Tensor | None, *states: Tensor) -> list[Tensor]:
        return _step_by_step(cell, driven, weight, bias, states, running, reverse)

    results, operands = (run.outputs, *run.last), (driven, weight, bias, *states)
    return record_fused_several(op, results, operands, (d, w, b, *first), backward, composition)


def _running(op: str, lengths: "Operand | None", steps: int, batch: int) -> device.Tensor | None:
    if lengths is None:
        return None
    counts = np.asarray(lengths)
    if counts.shape != (batch,) or not np.isin(counts, np.arange(steps + 1)).all():
        raise ValueError(f"{op}: lengths is {counts}; give {batch} whole numbers from 0 to {steps}")
    return None if (counts == steps).all() else raw(op, np.arange(steps)[:, None, None] < counts[:, None])


def _layers(op: str, cell: Cell, summary: str) -> Any:
    def layers(
        input: Tensor,
        hx: Any,
        params: Sequence[Tensor],
        has_biases: bool = True,
        num_layers: int = 1,
        dropout: float = 0.0,
        train: bool = False,
        bidirectional: bool = False,
        batch_first: bool = False,
        *,
        lengths: "Operand | None" = None,
    ) -> tuple[Tensor, ...]:
        x, given = as_tensor(op, input), [as_tensor(op, each) for each in (hx if cell.states > 1 else [hx])]
        if x.ndim != 3 or not x.shape[batch_first]:
            raise ValueError(f"{op}: the input has shape {x.shape}; it must have rank 3, and one step or more")
        count = num_layers * (directions := 1 + bool(bidirectional))
        if [each.shape[:-2] for each in given] != [(count,)] * cell.states:
            shapes = [each.shape for each in given]
            raise ValueError(f"{op}: the state has shapes {shapes}; give {cell.states} of [{count}, batch, size]")
        names = _Weights._fields[: 4 if has_biases else 2] + ("w_hr",) * (given[0].shape != given[-1].shape)
        if len(params) != count * len(names):
            raise ValueError(f"{op}: got {len(params)} params; give {names} for each of {count} layers and directions")
        x = views.transpose(x, 0, 1) if batch_first else x
        running, remaining = _running(op, lengths, *x.shape[:2]), (as_tensor(op, each) for each in params)
        firsts, lasts = zip(*map(concat.unbind, given), strict=True), []
        for layer in range(num_layers):
            x, outputs = random.dropout(x, dropout, train) if layer else x, []
            for reverse in (False, True)[:directions]:
                weights = _Weights(**{name: next(remaining) for name in names})
                output, *last = _scan(op, cell, x, next(firsts), weights, running, reverse)
                outputs.append(output)
                lasts.append(last)
            x = concat.cat(outputs, 2) if bidirectional else outputs[0]
        states = [views.to(concat.stack(each), x.dtype) for each in zip(*lasts, strict=True)]
        return views.transpose(x, 0, 1) if batch_first else x, *states

    doc = f"""{summary} Gives the outputs, then the last states.

    `input` is [T, B, features], and a state [layers * directions, B, hidden]. `params` has w_ih, w_hh, b_ih and b_hh
    for each layer and direction. Past its entry in `lengths`, a sequence keeps its state.
    """
    return named(layers, op, doc)


def _one_step(op: str, cell: Cell, summary: str) -> Any:
    def step(
        input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
    ) -> Any:
        x, states = as_tensor(op, input), [as_tensor(op, each) for each in (hx if cell.states > 1 else [hx])]
        if x.ndim != 2:
            raise ValueError(f"{op}: the input has shape {x.shape}; it must be [batch, features]")
        weights = _Weights(as_tensor(op, w_ih), as_tensor(op, w_hh), b_ih, b_hh)
        _, h, *others = _scan(op, cell, view_reshaped(x, (1, *x.shape)), states, weights)
        return (h, views.to(others[0], h.dtype)) if others else h

    return named(step, op, summary)


lstm = _layers("lstm", recurrent.LSTM, "Long short-term memory layers, from the state (h, c).")
gru = _layers("gru", recurrent.GRU, "Gated recurrent layers.")
rnn_tanh = _layers("rnn_tanh", recurrent.RNN_TANH, "Elman's recurrent layers, with tanh.")
rnn_relu = _layers("rnn_relu", recurrent.RNN_RELU, "Elman's recurrent layers, with ReLU.")
lstm_cell = _one_step("lstm_cell", recurrent.LSTM, "One step of `lstm`, on [B, features]: the new (h, c).")
gru_cell = _one_step("gru_cell", recurrent.GRU, "One step of `gru`, on [B, features].")
rnn_tanh_cell = _one_step("rnn_tanh_cell", recurrent.RNN_TANH, "One step of `rnn_tanh`, on [B, features].")
rnn_relu_cell = _one_step("rnn_relu_cell", recurrent.RNN_RELU, "One step of `rnn_relu`, on [B, features].")
