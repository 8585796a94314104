"""What the op table does not cover of the recurrent layers: lengths, cost, and use one step at a time."""

import numpy as np
import pytest

import ttml
from ttml import device
from ttml.autograd import gradcheck, gradgradcheck


def gru_weights(features=3, hidden=4):
    shapes = (3 * hidden, features), (3 * hidden, hidden), (3 * hidden,), (3 * hidden,)
    return [(ttml.randn(shape) / 2).requires_grad_() for shape in shapes]


def test_each_sequence_runs_as_it_would_alone_and_unpadded(engine):
    x, h, params = ttml.randn(5, 3, 3), ttml.randn(2, 3, 4), gru_weights() + gru_weights()
    lengths = [2, 5, 1]
    outputs, last = ttml.gru(x, h, params, bidirectional=True, lengths=lengths)
    for n, length in enumerate(lengths):
        alone = ttml.gru(x[:length, n : n + 1], h[:, n : n + 1], params, bidirectional=True)
        np.testing.assert_allclose(outputs[:length, n].numpy(), alone[0][:, 0].numpy(), atol=1e-6)
        np.testing.assert_allclose(last[:, n].numpy(), alone[1][:, 0].numpy(), atol=1e-6)


@pytest.mark.parametrize("check", [gradcheck, gradgradcheck])
def test_lengths_have_right_derivatives(check):
    def run(x, h, c, w_ih, w_hh):
        return ttml.cat(ttml.lstm(x, (h, c), [w_ih, w_hh], False, lengths=[1, 3]))

    shapes = (3, 2, 2), (1, 2, 2), (1, 2, 2), (8, 2), (8, 2)
    assert check(run, [ttml.randn(shape, requires_grad=True) for shape in shapes])


@pytest.mark.parametrize("lengths", [[1], [1, 4], [1, -1], [1, 1.5]])
def test_bad_lengths_are_refused(lengths):
    with pytest.raises(ValueError, match="2 whole numbers from 0 to 3"):
        ttml.gru(ttml.randn(3, 2, 3), ttml.zeros(1, 2, 4), gru_weights(), lengths=lengths)


def test_a_step_costs_a_product_and_a_kernel_each_way():
    def programs(steps):
        x, h, params = ttml.randn(steps, 8, 3), ttml.zeros(1, 8, 4), gru_weights()
        with device.profile() as profile:
            ttml.gru(x, h, params)[0].sum().backward()
        return len(profile.programs)

    assert programs(20) - programs(10) == 4 * 10


def test_changing_the_outputs_in_place_leaves_the_state_and_the_gradient(engine):
    x, params = ttml.randn(3, 2, 3), gru_weights()
    expected = ttml.gru(x, ttml.zeros(1, 2, 4), params)[1]
    outputs, last = ttml.gru(x, ttml.zeros(1, 2, 4), params)
    outputs[1:] = 0
    np.testing.assert_array_equal(last.numpy(), expected.numpy())
    ours, theirs = (ttml.autograd.grad(each.sum(), params[1])[0].numpy() for each in (last, expected))
    np.testing.assert_array_equal(ours, theirs)


def test_a_layer_whose_weight_is_laid_out_anew_agrees_with_its_cell(engine):
    """Rows of 1 KiB are staggered, but only for a sequence."""
    x, first = ttml.randn(5, 3, 3), ttml.randn(1, 3, 256)
    params = [(each.detach() / 8).requires_grad_() for each in gru_weights(hidden=256)]
    h = first[0]
    for step in x:
        h = ttml.gru_cell(step, h, *params)
    last = ttml.gru(x, first, params)[1][0]
    ours, stepped = ([each, *ttml.autograd.grad(each.sum(), params)] for each in (last, h))
    for one, other in zip(ours, stepped, strict=True):
        np.testing.assert_allclose(one.numpy(), other.numpy(), atol=2e-5)


@pytest.mark.parametrize("lengths", [None, [1, 33, 16, 17, 5, 0] * 4])
@pytest.mark.parametrize(("name", "gates", "states"), [("lstm", 4, 2), ("gru", 3, 1), ("rnn_tanh", 1, 1)])
def test_threads_that_take_their_own_sequences_give_the_bits_of_a_profiled_run(engine, name, gates, states, lengths):
    """A profile takes the whole batch a step at a time. 33 steps make two whole stretches and a short one."""
    shapes = [(33, 24, 5), *[(2, 24, 256)] * states, *[(gates * 256, 5), (gates * 256, 256), *[(gates * 256,)] * 2] * 2]
    x, *rest = inputs = [(ttml.randn(shape) / 8).requires_grad_() for shape in shapes]

    def run():
        hx = rest[:2] if states > 1 else rest[0]
        results = getattr(ttml, name)(x, hx, rest[states:], bidirectional=True, lengths=lengths)
        loss = sum(each.square().sum() for each in results)
        return [each.numpy() for each in (*results, *ttml.autograd.grad(loss, inputs))]

    with device.profile():
        expected = run()
    for ours, theirs in zip(run(), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("batch", [3, 12])
def test_a_compiled_step_of_several_layers_gives_the_eager_gradients(engine, batch):
    """The last states are stacked, into a temporary that lies among others."""
    x, params = ttml.randn(18, batch, 3), [each for size in (3, 3, 8, 8) for each in gru_weights(size)]

    def step(x):
        outputs, last = ttml.gru(x, ttml.zeros(4, batch, 4), params, num_layers=2, bidirectional=True)
        (outputs.square().sum() + last.sum()).backward()

    def gradients(function):
        for each in params:
            each.grad = None
        function(x)
        return np.concatenate([each.grad.numpy().ravel() for each in params])

    compiled = ttml.compile(step)
    for _ in range(7):
        np.testing.assert_array_equal(gradients(compiled), gradients(step))
    assert compiled.replays
