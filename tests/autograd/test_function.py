import numpy as np
import pytest

import ttml
from tests.autograd.support import Scale, leaf, raw, values
from ttml.autograd import Function, FunctionContext, Tensor


def function(forward, backward=None):
    members = {"forward": staticmethod(forward)} | ({"backward": staticmethod(backward)} if backward else {})
    return type("Custom", (Function,), members)


def saving_product(ctx, a, label, b):
    ctx.save_for_backward(a, b)
    return a.get_value() * b.get_value()


def product_backward(ctx, grad):
    a, b = ctx.saved_tensors
    return grad * b.get_value(), Tensor(grad * a.get_value())


Product = function(saving_product, product_backward)


def test_one_gradient_for_each_tensor_input_raw_or_wrapped(engine):
    a, b = leaf([[1.0, 2.0], [3.0, 4.0]]), leaf([5.0, 6.0])
    Product.apply(a * 1.0, "no slot", b).backward(False)
    assert (values(a.grad), values(b.grad)) == ([[5, 6], [5, 6]], [4, 6])


def test_saved_tensors_keep_the_values_that_forward_saw():
    a, b = leaf([2.0]), leaf([3.0])
    y = Product.apply(a, None, b)
    b.assign(leaf([100.0]))
    y.backward()
    assert values(a.grad) == [3]


def test_saving_again_replaces_what_was_saved():
    ctx, a, b = FunctionContext(), leaf([1.0]), leaf([2.0])
    assert ctx.saved_tensors == ()
    ctx.save_for_backward(a, a)
    ctx.save_for_backward(b)
    assert [id(each) for each in ctx.saved_tensors] == [id(b)]


def test_unused_outputs_give_zeros_and_none_gives_no_gradient():
    seen = []

    def backward(ctx, first, second):
        seen.append((ctx.needs_input_grad, values(first), values(second)))
        return second, None, None

    a, b = leaf([1.0]), leaf([1.0])
    pair = function(lambda ctx, a, b, c: (a.get_value(), b.get_value()), backward).apply(a, b, Tensor(raw([1.0])))
    pair[1].backward()
    assert (type(pair), seen, values(a.grad), b.grad) == (tuple, [((True, True, False), [0], [1])], [1], None)


def test_outputs_get_nodes_unless_gradients_are_off():
    constant = Tensor(raw([1.0]))
    assert Scale.apply(constant, 2.0, 2.0).get_node() is not None
    with ttml.no_grad():
        assert not Scale.apply(leaf([1.0]), 2.0, 2.0).requires_grad


def test_without_a_backward_the_ops_in_forward_give_the_gradient():
    x = leaf([3.0])
    function(lambda ctx, x: x * x).apply(x).backward()
    assert values(x.grad) == [6]


def test_a_backward_is_used_though_forward_recorded_ops(engine):
    x = leaf([0.3, 1.6])
    function(lambda ctx, x: x.round(), lambda ctx, grad: grad).apply(x).backward()
    assert values(x.grad) == [1, 1]
    function(lambda ctx, x: (x.round(), (x > 1).float()), lambda ctx, grad, _: grad * 2.0).apply(x)[0].backward()
    assert values(x.grad) == [3, 3]


def test_an_input_returned_as_it_came_uses_backward():
    x = leaf([3.0])
    function(lambda ctx, x: x, lambda ctx, grad: -grad).apply(x * 2.0).backward()
    assert values(x.grad) == [-2]


def identity(ctx, x):
    return x.get_value()


@pytest.mark.parametrize(
    ("custom", "error", "message"),
    [
        (Function, NotImplementedError, "forward"),
        (function(identity), NotImplementedError, "backward"),
        (function(lambda ctx, x: (x * x, x.get_value())), RuntimeError, "mix of outputs with and without autograd"),
        (function(lambda ctx, x: np.ones(2)), TypeError, "Custom.forward returned a ndarray"),
        (function(identity, lambda ctx, grad: (grad, None)), RuntimeError, "returned 2 gradients but expected 1"),
        (function(identity, lambda ctx, grad: raw([1.0])), RuntimeError, r"shape \(1,\) for tensor input 0"),
    ],
)
def test_mistakes(custom, error, message):
    with pytest.raises(error, match=message):
        custom.apply(leaf([1.0, 2.0])).backward()
