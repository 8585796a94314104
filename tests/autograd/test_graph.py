import gc
import weakref

import numpy as np
import pytest

import ttml
from tests.autograd.support import Scale, leaf, raw, values
from ttml import device
from ttml.autograd import AutoContext, GradMode, Tensor, callback, get_links
from ttml.autograd.recording import needs_grad, record_fused, record_rearrangement

context = AutoContext.get_instance()


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_tensor_used_twice_gets_both_gradients(engine):
    a = leaf([1.0])
    b = a + a
    (b + b).backward()
    assert (values(a.grad), values(b.grad)) == ([4], [2])


def test_a_very_long_chain_is_walked_and_dropped_without_recursion():
    x = leaf(0.0)
    y = x
    for _ in range(100_000):
        y = y + 1
    y.backward(retain_graph=True)
    first = weakref.ref(x.node)
    assert (y.item(), x.grad.item()) == (100_000, 1)
    del x, y
    assert first() is None


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize("small_first", [False, True])
def test_broadcasting_is_undone(engine, rng, op, small_first):
    big, small = rng.uniform(1, 2, (2, 1, 4, 64)), rng.uniform(1, 2, (2, 1, 4, 1))
    tensor = leaf(small)
    getattr(ttml.ops.binary, op)(*(tensor, leaf(big))[:: 1 if small_first else -1]).backward()
    slopes = {"add": (1, 1), "sub": (-1, 1), "mul": (big, big), "div": (-big / small**2, 1 / big)}
    expected = np.broadcast_to(slopes[op][small_first], big.shape).sum(-1, keepdims=True)
    np.testing.assert_allclose(tensor.grad.to_numpy(), expected.astype(np.float32), rtol=1e-5, strict=True)


def test_a_gradient_has_its_tensors_dtype():
    narrow, wide = leaf([2.0], device.bfloat16), leaf([3.0])
    (narrow * wide).backward()
    assert (narrow.grad.dtype, wide.grad.dtype) == (device.bfloat16, device.float32)


def test_a_retained_graph_gives_the_same_gradient_again():
    x = leaf([3.0])
    middle = x * x
    y = middle * 2.0
    y.backward(True)
    y.backward(False)
    assert [values(each.grad) for each in (x, middle, y)] == [[24], [4], [2]]


def test_a_freed_graph_is_refused_and_changes_no_gradient():
    x, w = leaf([3.0]), leaf([1.0])
    shared = x * x
    shared.backward()
    with pytest.raises(RuntimeError, match="This backward function should not be called"):
        (shared + leaf([1.0]) * w).backward()
    assert (values(x.grad), values(shared.grad), w.grad) == ([6], [1], None)


def test_a_backward_that_fails_midway_leaves_every_gradient_as_it_was():
    x = leaf([1.0])
    x.grad = Tensor(raw([5.0]))
    broken = Scale.apply(x, 2.0, "not a number")
    late = leaf([2.0])  # made after `broken`, so its gradient arrives before the failure
    y = broken * late
    with pytest.raises(TypeError):
        y.backward()
    assert (values(x.grad), late.grad, broken.grad, y.grad) == ([5], None, None, None)
    (x * late).backward()
    assert (values(x.grad), values(late.grad)) == ([7], [1])


def test_a_failure_also_takes_back_what_a_nested_backward_added():
    x, w = leaf([1.0]), leaf([2.0])
    broken = Scale.apply(x, 2.0, "not a number")
    y = callback(broken, lambda: (w * w).backward())
    with pytest.raises(TypeError):
        y.backward()
    assert w.grad is None


def test_reset_graph_frees_what_was_saved_and_keeps_values_and_gradients():
    x, other = leaf([3.0]), Tensor(raw([2.0]))
    (x * x).backward()
    y, saved = x * other, weakref.ref(other.value)
    del other
    assert saved() is not None
    context.reset_graph()
    assert saved() is None
    with pytest.raises(RuntimeError, match="reset_graph"):
        y.backward()
    assert (values(y), values(x.grad)) == ([6], [6])


@pytest.mark.parametrize("run_backward", [False, True])
def test_a_loop_without_reset_graph_or_the_collector_keeps_nothing(no_collector, run_backward):
    w, remains = leaf([1.0, 2.0]), []
    for _ in range(20):
        hidden = Scale.apply(w * w, 2.0, 2.0)
        loss = hidden * hidden
        if run_backward:
            loss.backward()
        remains += map(weakref.ref, (hidden, hidden.value, hidden.node, loss.node))
    del hidden, loss
    assert not any(each() for each in remains)


def test_backward_frees_as_it_goes():
    x, alive = leaf([1.0]), []
    first = callback(x, lambda: alive.append(saved()))
    middle = first * 2.0
    y, saved = middle * middle, weakref.ref(middle.value)
    del middle
    y.backward()
    assert alive == [None]


def test_gradients_that_nothing_needs_launch_nothing():
    x, constant = leaf([1.0]), Tensor(raw([2.0]))
    assert (needs_grad(x), needs_grad(constant), needs_grad(2.0)) == (True, False, False)
    unfitted, start = raw(np.ones((3, 1)), device.bfloat16), Tensor(raw([1.0]))
    y = record_fused("op", x.value, [x, constant, None], (), lambda grad, _: [grad, unfitted, unfitted], None)
    with device.profile() as profile:
        y.backward(gradient=start)
    assert (profile.programs, values(x.grad), constant.grad) == ([], [1], None)


def test_an_op_with_several_results_runs_once_with_zeros_for_the_unused():
    x, calls = leaf([1.0]), []
    inverse = lambda grads: [calls.append(list(map(values, grads))) or grads[0]]  # noqa: E731
    a, _, c = record_rearrangement("op", [x.value] * 3, [x], None, inverse)
    (a * 2.0 + c).backward()
    assert calls == [[[2], [0], [1]]]


def test_backward_starts_from_a_given_gradient():
    x = leaf([1.0, 1.0])
    (x * 2.0).backward(gradient=Tensor(raw([1.0, 3.0])))
    y = x * 2.0
    y.set_grad(raw([10.0, 20.0]))
    y.backward(False)
    assert (values(x.grad), values(y.grad)) == ([22, 46], [10, 20])
    with pytest.raises(ValueError, match=r"shape \(1,\) does not match"):
        (x * 2.0).backward(gradient=Tensor(raw([1.0])))
    y = x * 2.0
    y.backward(Tensor(raw([1.0, 0.0])), True)  # PyTorch's order
    y.backward(Tensor(raw([0.0, 2.0])), retain_graph=False)
    assert values(x.grad) == [24, 50]


@pytest.mark.parametrize("requires_grad", [False, True])
def test_backward_needs_a_recorded_op(requires_grad):
    with pytest.raises(RuntimeError, match="no recorded op"):
        Tensor(raw([1.0]), requires_grad).backward(False)


def test_gradient_modes():
    x = leaf([1.0])
    with ttml.no_grad():
        assert context.get_gradient_mode() is GradMode.DISABLED
        assert not (x * x).requires_grad
        with ttml.autograd.enable_grad():
            assert (x * x).requires_grad
    context.set_gradient_mode(GradMode.DISABLED)
    node = (x * x).get_node(), context.add_backward_node(print, [])
    context.set_gradient_mode(GradMode.ENABLED)
    assert node == (None, None)
    assert (x * x).get_node() is not None


def test_a_node_made_by_hand_joins_the_graph():
    x, w = leaf([3.0]), leaf([5.0])
    square = x * x
    out = ttml.autograd.create_tensor(square.get_value() * w.get_value())

    def backward():
        square.add_grad(out.get_grad() * w.get_value())
        w.add_grad(out.get_grad() * square.get_value())

    assert get_links([square, None, w]) == [square.get_node()]
    out.set_node(context.add_backward_node(backward, get_links([square, w])))
    (out * 2.0).backward(False)
    assert (values(x.grad), values(w.grad)) == ([60], [18])
    with pytest.raises(RuntimeError, match="already has a node"):
        out.set_node(square.get_node())
    out.clean_node()
    assert (out.get_node(), out.get_requires_grad()) == (None, True)


def test_the_generator_repeats_from_a_seed_or_a_saved_state():
    context.set_seed(7)
    first, state, second = context.next_seed(), context.get_generator_state(), context.next_seed()
    context.set_generator_state(state)
    assert context.next_seed() == second != first
    context.set_seed(7)
    assert (context.get_seed(), context.next_seed()) == (7, first)
    with pytest.raises(ValueError, match="get_generator_state"):
        context.set_generator_state("1 2 3")


def test_the_device_opens_on_first_use_and_only_once():
    context.close_device()
    grid = context.get_device().compute_with_storage_grid_size()
    assert (grid.x, grid.y, context.get_device().arch()) == (8, 8, device.Arch.WORMHOLE_B0)
    with pytest.raises(RuntimeError, match="open"):
        context.open_device()
    context.close_device()
    context.open_device([1, 1])
    context.close_device()


@pytest.mark.parametrize("decorator", [ttml.no_grad, ttml.no_grad()])
def test_no_grad_decorates_functions_and_generators(decorator):
    x, closed = leaf([1.0]), []

    @decorator
    def doubled(depth):
        return doubled(depth - 1) if depth else x * 2

    @decorator
    def stream():
        try:
            factor = yield x * 2
            yield x * factor
        finally:
            closed.append((x * 2).requires_grad)

    items = stream()
    results = [doubled(2), next(items), x * 2, items.send(5.0)]
    items.close()
    assert [each.requires_grad for each in results] == [False, False, True, False]
    assert (results[-1].item(), closed, (x * 2).requires_grad) == (5, [False], True)
