"""Recurrent layers and cells. The references loop over steps, from the equations."""

import functools

import numpy as np

from tests.ops.table.row import Bad, Call, Row, floats

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cell(kind, x, hx, w_ih, w_hh, b_ih=0, b_hh=0):
    a, b = x @ w_ih.T + b_ih, (hx[0] if kind == "lstm" else hx) @ w_hh.T + b_hh
    if kind == "lstm":
        i, f, g, o = np.split(a + b, 4, -1)
        c = sigmoid(f) * hx[1] + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c), c
    if kind == "gru":
        r, z, _ = np.split(sigmoid(a + b), 3, -1)
        return (1 - z) * np.tanh(np.split(a, 3, -1)[2] + r * np.split(b, 3, -1)[2]) + z * hx
    return np.tanh(a + b) if kind == "rnn_tanh" else np.maximum(a + b, 0)


def layers(kind, x, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first):
    x, each, lasts = x.swapaxes(0, batch_first), 4 if has_biases else 2, []
    for _ in range(num_layers):
        sides = []
        for order in (1, -1)[: 1 + bidirectional]:
            number, outputs = len(lasts), []
            state = [s[number] for s in hx] if kind == "lstm" else hx[number]
            for step in x[::order]:
                state = cell(kind, step, state, *params[number * each :][:each])
                outputs.append(state[0] if kind == "lstm" else state)
            sides.append(np.stack(outputs[::order]))
            lasts.append(state if kind == "lstm" else [state])
        x = np.concatenate(sides, -1)
    return x.swapaxes(0, batch_first), *map(np.stack, zip(*lasts, strict=True))


def state(kind, *shape):
    return [floats(*shape), floats(*shape)] if kind == "lstm" else floats(*shape)


def weights(kind, features, hidden, biases=True):
    rows, bound = GATES[kind] * hidden, hidden**-0.5
    shapes = [(rows, features), (rows, hidden), (rows,), (rows,)][: 4 if biases else 2]
    return [floats(*shape, low=-bound, high=bound) for shape in shapes]


def layers_call(kind, steps, batch, features, hidden, count=1, biases=True, both=False, batch_first=False):
    widths = [features] + [hidden * (1 + both)] * (count - 1)
    params = [each for width in widths for _ in range(1 + both) for each in weights(kind, width, hidden, biases)]
    x = floats(*(steps, batch)[:: -1 if batch_first else 1], features)
    return Call(x, state(kind, count * (1 + both), batch, hidden), params, biases, count, 0.0, False, both, batch_first)


def cell_call(kind, batch, features, hidden, biases=True):
    return Call(floats(batch, features), state(kind, batch, hidden), *weights(kind, features, hidden, biases))


ROWS = [
    row
    for kind in GATES
    for row in (
        Row(
            kind,
            functools.partial(layers, kind),
            [
                layers_call(kind, 3, 2, 4, 5),
                layers_call(kind, 1, 2, 3, 33, biases=False),
                layers_call(kind, 4, 3, 2, 3, count=2, both=True, batch_first=True),
            ],
            layers_call(kind, 16, 8, 32, 32),
            layers_call(kind, 35, 32, 256, 256),
            [
                Bad(Call(floats(3, 2, 9), state(kind, 1, 2, 5), weights(kind, 4, 5)), ValueError, "9 input features"),
                Bad(Call(floats(3, 2, 4), state(kind, 1, 1, 5), weights(kind, 4, 5)), ValueError, r"need \[\(2, 5\)"),
                Bad(Call(floats(0, 2, 4), state(kind, 1, 2, 5), weights(kind, 4, 5)), ValueError, "one step or more"),
                Bad(Call(floats(3, 2, 4), state(kind, 1, 2, 5), [], lengths=[1, 2]), ValueError, "got 0 params"),
            ],
        ),
        Row(
            f"{kind}_cell",
            functools.partial(cell, kind),
            [cell_call(kind, 2, 4, 5), cell_call(kind, 1, 3, 33, biases=False)],
            cell_call(kind, 8, 32, 32),
            cell_call(kind, 256, 512, 512),
            [Bad(Call(floats(4), state(kind, 1, 5), *weights(kind, 4, 5)), ValueError, r"\[batch, features\]")],
        ),
    )
]
