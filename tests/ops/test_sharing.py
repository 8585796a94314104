"""A change to a tensor, a view of it or its `detach()` is seen through the others."""

import copy
import weakref

import numpy as np
import pytest

import ttml


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x.reshape(-1)[1::2],
        lambda x: x.T[1:].T,
        lambda x: x.T.reshape(-1),
        lambda x: x[:, None].squeeze(1)[1],
        lambda x: next(iter(x)),
    ],
)
def test_views_share_as_numpys_do(engine, view):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    x = ttml.tensor(array)
    ours, numpys = view(x), view(array)
    for whole, part in (x, ours), (array, numpys):
        part *= 2
        whole += 10
        part[0] = -1
    assert (x.tolist(), ours.tolist()) == (array.tolist(), numpys.tolist())


def test_every_piece_writes_to_the_whole():
    x = ttml.zeros(3, 4)
    for number, row in enumerate(x):
        row += number
    left, right = x.chunk(2, dim=1)
    left.neg_()
    right.mul_(10)
    x.diagonal().fill_(7)
    x[x[:, 3].argmax()][0] = 9
    assert x.tolist() == [[7, 0, 0, 0], [-1, 7, 10, 10], [9, -2, 7, 20]]


def test_gradients_flow_through_a_view_that_was_held_during_a_write():
    w = ttml.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    y = w * 1
    column = y[:, 0]
    y.T[0].mul_(w[1, 1])
    column.sum().backward()
    assert (column.tolist(), w.grad.tolist()) == ([4, 12], [[4, 0], [4, 4]])


def test_detach_data_and_grad_share_with_a_parameter():
    p = ttml.ones(2, 2, requires_grad=True)
    held, snapshot, deep = p.detach(), p.detach().clone(), copy.deepcopy(p.T)
    p.sum().backward()
    gradient = p.grad
    p.grad.detach().view(-1)[0] = 3
    p.data.T[1].zero_()
    p.data -= p.grad
    assert (gradient.tolist(), held.tolist()) == ([[3, 1], [1, 1]], [[-2, -1], [0, -1]])
    p.set_value((snapshot * 5).value)  # as an optimizer does
    assert (held.amin().item(), snapshot.amax().item(), deep.amin().item(), p.is_leaf) == (5, 1, 1, True)


def test_another_dtype_or_assigned_data_ends_the_sharing():
    x, y = ttml.ones(2), ttml.ones(2)
    first, held = x[:1], y.data
    x.set_value(x.bfloat16().value)
    y.data = ttml.zeros(2)
    first += 1
    assert (x.tolist(), first.tolist(), held.tolist()) == ([1, 1], [2], [1, 1])


def test_neither_detach_nor_a_base_keeps_the_other_tensor_alive():
    x = ttml.ones(2, requires_grad=True)
    y = x * 2
    kept, references = y[0].detach(), [weakref.ref(y), weakref.ref(x[0])]
    del y
    assert (kept.item(), [reference() for reference in references]) == (2, [None, None])


def test_a_long_chain_of_views_needs_no_recursion():
    x = view = ttml.zeros(2, 2)
    for _ in range(1500):
        view = view.T.unsqueeze(0)[0]
    view[0, 1] = 1
    assert x.tolist() == [[0, 1], [0, 0]]


def test_writes_that_cannot_be_right_are_refused():
    p = ttml.ones(2, requires_grad=True)
    y = p * 2
    with ttml.no_grad():
        outside = y[:1]
    for view, pattern in (y.expand(3, 2), "clone"), (p.view(1, 2), "view of a leaf"), (outside, "taken under no_grad"):
        with pytest.raises(RuntimeError, match=pattern):
            view.add_(1)
    assert (p.tolist(), y.tolist()) == ([1, 1], [2, 2])
    assert y.expand(3, 2).contiguous().add_(1).sum().item() == 18


UPDATES = [
    lambda x, y: x.add_(y, alpha=-0.3),
    lambda x, y: x.data.sub_(y, alpha=3),
    lambda x, y: x.add_(0.7),
    lambda x, y: x.mul_(0.9).mul_(y),
    lambda x, y: x.sub_(x),
    lambda x, y: x.add_(x.T),
]


@pytest.mark.parametrize("update", UPDATES)
def test_arithmetic_on_a_large_tensor_gives_the_same_bits_where_it_lies(update, engine, rng):
    start, term = rng.normal(size=(2, 256, 256)).astype(np.float32)
    watched, alone, shared, y = (ttml.tensor(each) for each in (start, start, start, term))
    address, clone = alone.value.buffer.address, shared.clone()
    with ttml.device.profile():
        update(watched, y)
    update(alone, y), update(shared, y)
    np.testing.assert_array_equal(alone.to_numpy(), watched.to_numpy())
    np.testing.assert_array_equal(shared.to_numpy(), watched.to_numpy())
    np.testing.assert_array_equal(clone.to_numpy(), start)
    assert alone.value.buffer.address == address or update not in UPDATES[:4]
