"""The shorter ways that small and common cases take, against NumPy."""

import numpy as np
import pytest

import ttml
from ttml import device
from ttml.device import settings
from ttml.device.ops.concat import JOINS_BEFORE_CHAIN


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([3, -(2**31), 2**31 - 1], np.int32),
        ([0.1, -0.0, np.inf, np.nan, 1e-45], np.float32),
        ([1e39, 1.0], np.float32),
        ([1, 2.5], np.float32),
        ([True, 2], np.int32),
        ([True, False], np.bool_),
        ([[1], [2]], np.int32),
        (7, np.int32),
        (0.1, np.float32),
    ],
)
def test_python_numbers_become_what_numpy_makes_of_them(engine, data, dtype):
    with np.errstate(over="ignore"):
        expected = np.array(data).astype(dtype)
    found = ttml.tensor(data).numpy()
    assert (found.shape, found.dtype, found.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())


def test_a_list_keeps_its_doubles_and_refuses_what_does_not_fit():
    with ttml.numerics("float64"):
        assert ttml.tensor([0.1, 1e39]).tolist() == [0.1, 1e39]
    with pytest.raises(OverflowError, match="2147483648 does not fit"):
        ttml.tensor([1, 2**31])


@pytest.mark.parametrize("dtype", [ttml.float32, ttml.bfloat16, ttml.int32, ttml.uint8, ttml.uint16, ttml.uint32])
def test_item_reads_each_dtype_where_it_lies(engine, dtype):
    assert [each.item() for each in ttml.tensor([3, 200, 0], dtype)] == [3, 200, 0]


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("part", [np.s_[0], np.s_[1, :, :], np.s_[:, 1], np.s_[1, 1:2], np.s_[1, :0]])
@pytest.mark.parametrize("dtype", [ttml.float32, ttml.bfloat16])
def test_many_small_tensors_are_joined(engine, rng, dim, part, dtype):
    arrays = rng.integers(-9, 9, (7, 2, 3, 5)).astype(np.float32)
    leaves = [ttml.tensor(each, dtype, requires_grad=True) for each in arrays]
    joins = [(ttml.stack, np.stack), (ttml.cat, np.concatenate)]
    for ours, theirs in joins if dim < 2 else joins[:1]:
        joined = ours([each[part] for each in leaves], dim)
        np.testing.assert_array_equal(joined.numpy(), theirs([each[part] for each in arrays], dim))
        for leaf, array in zip(ttml.autograd.grad(joined, leaves, joined.detach()), arrays, strict=True):
            expected = np.zeros_like(array)
            expected[part] = array[part]
            np.testing.assert_array_equal(leaf.numpy(), expected)


def test_the_card_copies_each_part_of_a_long_cat():
    parts = [ttml.arange(length) for length in range(1, 9)] + [ttml.ones(2, dtype=ttml.uint8)]
    unwatched = ttml.cat(parts[:-1]), ttml.cat(parts)
    with device.profile() as profile:
        watched = ttml.cat(parts[:-1]), ttml.cat(parts)
    assert [each.name for each in profile.programs] == ["concat"] * 17
    expected = np.concatenate([each.numpy() for each in parts]).tolist()
    assert [each.tolist() for each in watched] == [each.tolist() for each in unwatched] == [expected[:-2], expected]


@pytest.mark.parametrize("width", [1, 5, 17, 70, 300])
def test_the_gradients_of_slices_add_up(engine, rng, width):
    x, weights = ttml.zeros(3, 6, width, requires_grad=True), rng.integers(-9, 9, (3, 6, width)).astype(np.float32)
    keys = [*(np.s_[:, t] for t in range(6)), np.s_[:, 1:4], np.s_[..., ::2], np.s_[1]]
    sum((x[key] * weights[key]).sum() for key in keys).backward()
    expected = np.zeros_like(weights)
    for key in keys:
        expected[key] += weights[key]
    np.testing.assert_array_equal(x.grad.numpy(), expected)


def test_watching_changes_no_bit_of_those_gradients(engine):
    def gradient():
        x = ttml.zeros(3, 2, requires_grad=True)
        sum((row * -0.0).sum() for row in (x[0], x[1], x[2])).backward()
        return x.grad.numpy().tobytes()

    unwatched = gradient()
    with device.profile():
        assert gradient() == unwatched


def test_a_slice_adds_to_no_gradient_that_another_tensor_has(engine):
    x, y = ttml.zeros(2, 3, requires_grad=True), ttml.zeros(2, 3, requires_grad=True)
    row, given = x[0], ttml.ones(2, 3)
    ttml.autograd.functional.backward([row, x + y], [ttml.ones(3), given])
    assert x.grad.tolist() == [[2, 2, 2], [1, 1, 1]]
    assert y.grad.tolist() == given.tolist() == [[1, 1, 1], [1, 1, 1]]


def test_a_number_is_written_through_a_mask(engine, rng):
    array = rng.standard_normal((4, 5)).astype(np.float32)
    leaf = ttml.tensor(array, requires_grad=True)
    x = leaf.clone()
    rows, before = x[1:], x.clone()
    rows[rows < 0] = 7
    x.sum().backward()
    filled = (array < 0) & (np.arange(4) > 0)[:, None]
    np.testing.assert_array_equal(x.numpy(), np.where(filled, 7, array))
    np.testing.assert_array_equal(leaf.grad.numpy(), ~filled)
    np.testing.assert_array_equal(before.numpy(), array)


def test_a_write_leaves_every_other_reader_alone(engine):
    x = ttml.zeros(4)
    clone = x.clone()
    x[0] = 1
    raw = x.value
    x[1] = 2
    x[2:] = ttml.tensor([3, 4])
    assert (clone.tolist(), raw.to_numpy().tolist(), x.tolist()) == ([0, 0, 0, 0], [1, 0, 0, 0], [1, 2, 3, 4])


def test_launches_are_plain_again_after_a_named_card():
    before = len(settings.special)
    with pytest.raises(device.OutOfMemoryError), device.configure(card="n150"):
        ttml.zeros(2**16, 2**16)
    assert len(settings.special) == before


def test_a_write_through_a_mask_leaves_the_other_block_floats(engine):
    x = ttml.tensor([1.0, 0.125, 0.25], ttml.bfloat8_b)
    x[ttml.tensor([True, False, False])] = 1024
    assert x.tolist() == [1024, 0.125, 0.25]


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_a_cat_that_is_repeated_reads_each_new_part(engine, dim):
    rng = np.random.default_rng(0)
    results = []
    for _ in range(JOINS_BEFORE_CHAIN + 3):
        whole, floats = rng.integers(99, size=(3, 2, 3, 4), dtype=np.int32), rng.random((2, 4, 3), np.float32)
        row = int(rng.integers(3))
        parts = [ttml.tensor(whole)[row], ttml.tensor(floats).transpose(1, 2), ttml.ones(4).expand(2, 3, 4)]
        results.append((ttml.cat(parts, dim), [whole[row], floats.swapaxes(1, 2), np.ones((2, 3, 4))]))
    for found, arrays in results:
        np.testing.assert_array_equal(found.numpy(), np.concatenate(arrays, dim))
    with device.profile() as profile:
        ttml.cat(parts, dim)
    assert [each.name for each in profile.programs] == ["concat"] * 3


@pytest.mark.parametrize(("name", "function"), [("add_", np.add), ("sub_", np.subtract), ("mul_", np.multiply)])
@pytest.mark.parametrize("other", [0.0, 2.5, [1.0, -2.0, 4.0]])
def test_an_update_outside_the_graph_reaches_views_and_spares_clones(engine, name, function, other):
    start = np.array([3.0, 5.0, 7.0], np.float32)
    weight = ttml.tensor(start, requires_grad=True)
    view, clone, loss = weight.detach()[1:], weight.detach().clone(), (weight * weight).sum()
    operand = other if isinstance(other, float) else ttml.tensor(other)
    with pytest.raises(RuntimeError, match="leaf"):
        getattr(weight, name)(operand)
    getattr(weight.data, name)(operand)
    with ttml.no_grad():
        getattr(weight, name)(operand)
    loss.backward()
    expected = function(function(start, other), other).tolist()
    assert (weight.tolist(), view.tolist(), clone.tolist()) == (expected, expected[1:], start.tolist())
    assert weight.grad.tolist() == (2 * start).tolist()


@pytest.mark.parametrize("rows", [0, 3, 70])
def test_each_slice_of_an_unbind_follows_a_write(engine, rows):
    expected = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2)
    for _ in range(2):  # the second has the first's plan
        whole = ttml.tensor(expected)
        slices = ttml.unbind(whole)
        whole.mul_(2.0)
        assert [each.tolist() for each in slices] == (2 * expected).tolist()


def test_one_draw_from_one_row_is_the_first_of_a_batch(engine):
    weights, context = ttml.tensor([[1.0, 0.0, 3.0, 4.0]] * 2), ttml.autograd.AutoContext.get_instance()
    alone, batched = [], []
    for seed in range(400):
        for drawn, rows in (alone, weights[0]), (batched, weights):
            context.set_seed(seed)
            drawn.append(ttml.multinomial(rows, 1).numpy().item(0))
    assert alone == batched
    np.testing.assert_allclose(np.bincount(alone) / 400, [0.125, 0, 0.375, 0.5], atol=0.08)
