"""Second derivatives of every differentiable row of the op table."""

import numpy as np
import pytest

import ttml
from tests.ops.running import TOLERANCES, assert_close, differentiable, directions, held_as, run, second_order, tensors
from ttml import device

each_row = pytest.mark.parametrize("row", differentiable(), ids=lambda row: row.name)


def in_float64(function, row, call, arrays, *more):
    with device.configure(engine="numpy", numerics="float64"):
        return [each.to_numpy() for each in function(row, call, tensors(call, arrays), *more)]


def gradients(row, call, inputs, step=0.0):
    return run(row, call, inputs, step)[1]


@each_row
def test_second_derivatives_match_differences_of_the_gradient(row, rng):
    """The gradient, which the reference vouches for, is moved by its inputs and by the upstream gradient at once."""
    step = 1e-6
    for number, call in enumerate(row.samples):
        arrays = call.arrays()
        if not (second := in_float64(second_order, row, call, arrays)):
            continue
        wanted = [place for place, each in enumerate(call.inputs) if each.grad]
        by_inputs, by_upstream = second[: len(wanted)], second[len(wanted) :]
        moves = {place: rng.uniform(-1, 1, arrays[place].shape) for place in wanted}
        sides = []
        for signed in step, -step:
            moved = [np.asarray(x + signed * moves[at]) if at in moves else x for at, x in enumerate(arrays)]
            grads = in_float64(gradients, row, call, moved, signed)
            sides.append(sum((grad * weights).sum() for grad, weights in zip(grads, directions(grads), strict=True)))
        computed = sum((each * move).sum() for each, move in zip(by_inputs, moves.values(), strict=True))
        computed += sum((each * move).sum() for each, move in zip(by_upstream, directions(by_upstream), strict=True))
        assert computed == pytest.approx((sides[0] - sides[1]) / (2 * step), rel=1e-5, abs=1e-5), f"sample {number}"


@each_row
def test_second_derivatives_on_each_engine(engine, row):
    call = row.samples[0]
    arrays = held_as(ttml.float32, call.arrays())
    expected = in_float64(second_order, row, call, arrays)
    for ours, reference in zip(second_order(row, call, tensors(call, arrays)), expected, strict=True):
        assert ours.dtype is ttml.float32
        assert_close(ours.to_numpy(), reference, 8 * TOLERANCES[ttml.float32])
