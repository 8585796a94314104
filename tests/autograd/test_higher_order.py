"""`grad`, `create_graph`, the derivatives of whole functions, hooks and anomalies."""

import gc
import math
import weakref

import numpy as np
import pytest

import ttml
from tests.autograd.support import Scale, leaf, raw, values
from ttml import device
from ttml.autograd import AutoContext, Function, GradcheckError, grad, gradcheck, gradgradcheck
from ttml.autograd.functional import hessian, hvp, jacobian, jvp, vjp
from ttml.models.recompute import memory_efficient_runner


def derivatives(y, x, count):
    for _ in range(count):
        (y,) = grad(y.sum(), x, create_graph=True)
        yield y


def test_any_order(engine):
    x = leaf([0.5])
    expected = [math.exp(0.5) * 2 ** (n / 2) * math.sin(0.5 + n * math.pi / 4) for n in range(1, 6)]
    assert [each.item() for each in derivatives(x.exp() * x.sin(), x, 5)] == pytest.approx(expected, rel=1e-5)
    assert x.grad is None


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: ttml.linear(x, w).square() @ w,
        lambda x, w: ttml.layer_norm(x, 4, w[0]).softmax(0),
        lambda x, w: ttml.cross_entropy(x * w[0], ttml.tensor([0, 3, 1])),
        lambda x, w: ttml.max_pool2d(ttml.conv2d(x[None], w[None, None, :2, :2], padding=1).square(), 2),
        lambda x, w: ttml.scaled_dot_product_attention(x, x, w[:3], dropout_p=0.3, is_causal=True),
        lambda x, w: ttml.cat([x, w]).index_select(0, [0, 0, 5]).prod(0) * x.std(),
    ],
)
def test_third_derivatives(rng, function):
    def gradients(*inputs):
        return grad(function(*inputs).square().sum(), inputs, create_graph=True)

    with device.configure(engine="numpy"):
        assert gradgradcheck(gradients, [leaf(rng.normal(size=(rows, 4))) for rows in (3, 4)], probes=2)


def test_dropout_in_attention_is_the_same_under_create_graph(rng):
    q = leaf(rng.normal(size=(2, 2, 70, 4)))
    y = ttml.scaled_dot_product_attention(q, q, q, dropout_p=0.5, is_causal=True).square().sum()
    plain, recorded = (grad(y, q, retain_graph=True, create_graph=each)[0].numpy() for each in (False, True))
    np.testing.assert_allclose(recorded, plain, atol=1e-4)


def test_writes_in_place_and_through_views_have_second_derivatives():
    def function(x):
        y = x * x
        row = y[0]
        y.T[1].mul_(x[:, 0])
        y[1, :1] = row[1:].sin()
        return y * row

    assert gradgradcheck(function, [leaf([[0.5, 2.0], [1.5, -1.0]])])


def test_grad_launches_only_what_the_inputs_need():
    x, w, other = leaf(np.ones((4, 4))), leaf(np.ones((4, 4))), leaf(np.ones((4, 4)))
    hidden = x.exp()
    y, start = ttml.linear(hidden, w) + other.sin(), ttml.ones(4, 4)
    with device.profile() as profile:
        grad(y, hidden, start)
    assert [program.name for program in profile.programs] == ["matmul"]
    assert grad(hidden, x, start)[0].shape == (4, 4)  # and what it did not visit is not freed
    assert (x.grad, w.grad, y.grad, hidden.grad) == (None,) * 4


def test_grad_of_several_outputs_and_of_an_output_itself():
    x = leaf([3.0])
    y = x * x
    assert list(map(values, grad([y, y * x], [x, y, x], [ttml.tensor([2.0]), None]))) == [[39], [5], [39]]


def test_what_grad_refuses():
    x, unused = leaf([1.0, 2.0]), leaf([1.0])
    assert grad(x.sum(), [x, unused], allow_unused=True)[1] is None
    assert values(grad(x.sum(), unused, materialize_grads=True)[0]) == [0]
    for call, error, pattern in [
        (lambda: grad(x.sum(), [x, unused]), RuntimeError, "input 1; pass allow_unused"),
        (lambda: grad(x * x, x), RuntimeError, r"shape \(2,\) needs grad_outputs"),
        (lambda: grad(x * x, x, unused), ValueError, r"shape \(1,\) do not match"),
        (lambda: grad(x.sum(), x.detach()), RuntimeError, "input 0 does not require"),
        (lambda: grad(grad(x.square().sum(), x)[0].sum(), x), RuntimeError, "create_graph=True"),
        (lambda: grad(x.sum(), [np.ones(2)]), TypeError, "ndarray"),
        (lambda: [grad(y, x) for y in [x.square().sum()] * 2], RuntimeError, "retain_graph=True"),
    ]:
        with pytest.raises(error, match=pattern):
            call()


def test_backward_with_create_graph_adds_up_and_keeps_nothing_once_the_gradient_goes():
    gc.disable()
    try:
        x = leaf([2.0])
        (x**3).backward(create_graph=True)
        (y := x.exp()).backward(create_graph=True)
        assert grad(x.grad, x)[0].item() == pytest.approx(12 + math.exp(2))
        saved = weakref.ref(y.value)
        del y
        x.grad = None
        assert saved() is None
    finally:
        gc.enable()


def test_a_raw_backward_has_no_second_derivative_and_says_so():
    x, w = leaf([2.0]), leaf([3.0])
    (slope,) = grad(Scale.apply(x, 2.0, 2.0) + x * x * w, x, create_graph=True)
    assert (slope.item(), grad(slope, w, retain_graph=True)[0].item()) == (14, 4)  # which does not pass through it
    with pytest.raises(RuntimeError, match="Scale has no second derivative"):
        grad(slope, x)


def test_grad_through_a_node_made_by_hand():
    x = leaf([3.0])
    out = ttml.autograd.create_tensor(x.get_value() * 5.0)
    out.set_node(AutoContext.get_instance().add_backward_node(lambda: x.add_grad(out.get_grad() * 5.0), []))
    assert (values(grad(out * 2, x, retain_graph=True)[0]), x.grad, out.grad) == ([10], None, None)
    with pytest.raises(RuntimeError, match="add_backward_node has no second derivative"):
        grad(grad(out * out, x, create_graph=True)[0], x)


class Exponentials(Function):
    """Its second result is only saved, so nothing else keeps that in the graph."""

    differentiable, error = True, 0.0

    @staticmethod
    def forward(ctx, x):
        with ttml.no_grad():
            results = x.exp() * x, x.exp()
        ctx.save_for_backward(x, results[1])
        return results

    @classmethod
    def backward(cls, ctx, first, second):
        x, power = ctx.saved_tensors
        return power * (first * (x + 1) + second) * (1 + cls.error * (x - x.detach()))


def test_gradgradcheck_catches_a_second_derivative_that_is_a_thousandth_off(monkeypatch):
    def first(x):
        return Exponentials.apply(x)[0]

    x = leaf([0.5, -2.5, 1.0])
    assert gradgradcheck(first, [x]) and gradgradcheck(Exponentials, [x])
    one = leaf([0.0])  # the first derivative is 1 here and the second 2, which this error makes 2.002
    monkeypatch.setattr(Exponentials, "error", 0.002)
    assert gradcheck(first, [one])
    with pytest.raises(GradcheckError, match=r"gradgradcheck: input 0, element \(0,\)"):
        gradgradcheck(first, [one])


def test_recomputed_blocks_have_second_derivatives_and_serve_grad():
    x, w = leaf([0.5, 1.0]), leaf([2.0, -1.0])
    assert gradgradcheck(lambda x, w: memory_efficient_runner(lambda h, _: (h * w).sin(), x * x), [x, w])
    assert values(grad(memory_efficient_runner(lambda h, _: h * w, x).sum(), w)[0]) == [0.5, 1]
    assert w.grad is None


def test_derivatives_of_functions(engine):
    a = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 7.0]])
    x, s, v = ttml.tensor([1.0, -2.0]), ttml.tensor(3.0), ttml.tensor([0.5, 1.0])

    def mapped(x, s):
        return (x * x * a).sum(1) * s

    def energy(x):
        return (x * a).sum(1).square().sum()

    by_x, by_s = 6 * a * [1, -2], a @ [1, 4]
    with ttml.no_grad():
        assert list(map(values, jacobian(mapped, (x, s)))) == [by_x.tolist(), by_s.tolist()]
    assert values(jvp(mapped, (x, s), (v, s))[1]) == (by_x @ [0.5, 1] + by_s * 3).tolist()
    result, (pulled, _) = vjp(mapped, (x, s), ttml.ones(3))
    assert (values(result), values(pulled), result.requires_grad) == ((by_s * 3).tolist(), by_x.sum(0).tolist(), False)
    assert values(hessian(energy, x)) == (2 * a.T @ a).tolist()
    assert values(hvp(energy, x, v)[1]) == (2 * a.T @ a @ [0.5, 1]).tolist()
    assert values(hessian(ttml.sum, x)) == [[0, 0], [0, 0]]
    with pytest.raises(RuntimeError, match="independent"):
        hessian(ttml.sum, x, strict=True)
    with pytest.raises(ValueError, match="one Tensor of one element"):
        hvp(ttml.exp, x, v)
    assert gradcheck(lambda x: jacobian(ttml.sin, x, create_graph=True), [x])


def test_a_hook_sees_the_whole_gradient_and_may_replace_it():
    x, seen = leaf([3.0]), []
    x.grad = ttml.tensor([100.0])
    x.register_hook(lambda grad: seen.append(grad.item()))
    y = x * x
    with y.register_hook(lambda grad: grad * 2):
        (y + x).backward(retain_graph=True)
    assert (seen, x.grad.item(), y.grad.item()) == ([13], 113, 2)
    y.register_hook(lambda grad: grad * x)
    assert [each.item() for each in derivatives(y, x, 2)] == [18, 12]
    y.register_hook(lambda grad: ttml.ones(2))
    with pytest.raises(ValueError, match=r"hook returned shape \(2,\)"):
        y.backward()
    with pytest.raises(RuntimeError, match="gets no gradient"):
        x.detach().register_hook(print)


def test_a_hook_that_works_in_place_changes_no_other_gradient():
    x, y = leaf([1.0]), leaf([1.0])
    y.register_hook(lambda grad: grad.fill_(7.0))
    (x + y).backward(gradient=(start := ttml.tensor([2.0])))
    assert (x.grad.item(), y.grad.item(), start.item()) == (2, 7, 2)


def test_a_callback_runs_before_the_gradient_goes_on():
    x, seen = leaf([3.0]), []
    y = ttml.autograd.callback(x * x, lambda: seen.append(x.grad))
    y.backward()
    assert (y.item(), seen, x.grad.item()) == (9, [None], 6)


@pytest.mark.parametrize("differentiate", [lambda y, x: y.backward(), lambda y, x: grad(y, x, create_graph=True)])
def test_an_anomaly_names_the_op_and_the_line(engine, differentiate):
    x = leaf([0.0, 4.0])
    with ttml.autograd.detect_anomaly():
        root = (x * 2).sqrt()
        with pytest.raises(
            ttml.autograd.AnomalyError, match=r"(?s)backward of sqrt .* 1 NaN.*test_higher_order.py.*root = \(x \* 2\)"
        ):
            differentiate(root.exp().sum(), x)
        assert x.grad is None
        (x + 1).sqrt().backward(gradient=ttml.Tensor(raw([2.0, 0.0])))
    assert values(x.grad) == [1, 0]


def test_a_recomputed_block_sees_its_arguments_as_they_were():
    x, mask = leaf([1.0, 2.0]), ttml.tensor([3.0, 4.0])
    y = memory_efficient_runner(lambda x, mask: x * mask, x, mask)
    mask.zero_()
    assert grad(y.sum(), x)[0].tolist() == [3, 4]


def test_a_gradient_that_is_assigned_or_changed_in_place_keeps_its_graph():
    x = leaf([1.0, 2.0])
    (x.grad,) = grad((x**3).sum(), x, create_graph=True)
    x.grad.mul_(2)
    held = x.grad
    held[0] *= 10
    held += x
    assert grad((x.grad + x).sum(), x)[0].tolist() == [122, 26]


def test_a_hook_outlasts_freezing_and_records_nothing():
    x, scale, recorded = leaf([1.0]), leaf([5.0]), []
    x.register_hook(lambda gradient: recorded.append((gradient * scale).requires_grad) or gradient * 3)
    x.requires_grad_(False).requires_grad_(True)
    (x * 2).backward()
    assert (x.grad.tolist(), recorded) == ([6], [False])
