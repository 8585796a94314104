"""A write costs what it changes and is seen by no reader, and a snapshot holds only what it shows."""

import copy
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttml
from ttml import device
from ttml.device.tensor.pool import pool

pytestmark = pytest.mark.usefixtures("engine")
ROWS, WIDTH = 1500, 400


def bytes_taken(work):
    """The most host memory that `work` adds."""
    pool.release()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def added(x, i):
    x[i] += 1


def added_by_index(x, i):
    x[[i]] += 1


def through_iteration(x, i):
    next(iter(x[i:])).fill_(1)


WRITES = {
    "number": lambda x, i: x.__setitem__(i, 1),
    "slice": lambda x, i: x.__setitem__(slice(i, i + 1), ttml.ones(WIDTH)),
    "index tensor": lambda x, i: x.__setitem__(ttml.tensor([i]), 1),
    "own row": lambda x, i: x.__setitem__(i, x[-1]),
    "+=": added,
    "+= by index": added_by_index,
    "copy_": lambda x, i: x[i].copy_(ttml.ones(WIDTH)),
    "data": lambda x, i: x.data.__setitem__(i, 1),
    "flat view": lambda x, i: x.view(-1).__setitem__(slice(i * WIDTH, (i + 1) * WIDTH), 1),
    "transposed": lambda x, i: x.T.__setitem__((slice(None), i), 1),
    "scatter_": lambda x, i: x.scatter_(0, ttml.full((1, WIDTH), i), 1),
    "scatter_add_": lambda x, i: x.scatter_add_(0, ttml.full((2, WIDTH), i), ttml.full((2, WIDTH), 0.5)),
    "index_add_": lambda x, i: x.index_add_(0, ttml.tensor([i, i]), ttml.ones(2, WIDTH), alpha=0.5),
    "index_copy_": lambda x, i: x.index_copy_(0, ttml.tensor([i]), ttml.ones(1, WIDTH)),
    "index_fill_": lambda x, i: x.index_fill_(0, ttml.tensor([i]), 1),
    "iteration": through_iteration,
    "with gradients": lambda x, i: x.__setitem__(i, ttml.ones(WIDTH, requires_grad=True)),
}


@pytest.mark.parametrize("dtype", [ttml.float32, ttml.bfloat16])
@pytest.mark.parametrize("name", WRITES)
def test_writing_a_row_does_not_copy_the_tensor(name, dtype):
    x = ttml.zeros(ROWS, WIDTH, dtype=dtype)
    x[-1] = 1
    for i in 0, 1:  # these compile
        WRITES[name](x, i)
    assert bytes_taken(lambda: WRITES[name](x, 2)) < ROWS * WIDTH
    assert x.float().sum(1).tolist() == [WIDTH] * 3 + [0] * (ROWS - 4) + [WIDTH]


@pytest.mark.parametrize("dtype", [ttml.float32, ttml.bfloat16, ttml.int32])
@pytest.mark.parametrize("dim", [0, -1])
def test_adding_to_a_few_places_counts_every_repeat(rng, dtype, dim):
    x, expected = ttml.ones(ROWS, WIDTH, dtype=dtype), np.ones((ROWS, WIDTH))
    index, terms = rng.integers(0, 4, (7, 6)), rng.integers(0, 5, (7, 6))
    x.scatter_add_(dim, ttml.tensor(index), ttml.tensor(terms, dtype))
    rows, columns = np.indices(index.shape)
    np.add.at(expected, (rows, index) if dim else (index, columns), terms)
    slices = rng.integers(0, 5, (ROWS, 3) if dim else (3, WIDTH))
    x.index_add_(dim, ttml.tensor([5, 2, 5]), ttml.tensor(slices, dtype))
    np.add.at(expected, (slice(None), [5, 2, 5]) if dim else [5, 2, 5], slices)
    with pytest.raises(IndexError, match="index_add_: index -1"):
        x.index_add_(dim, ttml.tensor([5, 2, -1]), ttml.tensor(slices, dtype))
    np.testing.assert_equal(x.numpy(), expected)


def test_small_terms_add_up_in_a_few_places():
    x, index, terms = ttml.ones(ROWS, WIDTH, dtype=ttml.bfloat16), ttml.tensor([0]), ttml.full((1, WIDTH), 2.0**-9)
    for _ in range(8):
        x.index_add_(0, index, terms).scatter_add_(0, index.expand(1, WIDTH), terms)
    assert x[:2, 0].tolist() == [1 + 2.0**-5, 1]


def test_writing_a_row_of_a_gradient_copies_it_only_if_it_is_shared():
    w, twin = (ttml.zeros(ROWS, WIDTH, requires_grad=True) for _ in range(2))
    ((w + twin) * ttml.ones(ROWS, WIDTH)).sum().backward()
    for i in 0, 1:
        w.grad[i] = 0
    assert bytes_taken(lambda: w.grad.__setitem__(2, 0)) < ROWS * WIDTH
    snapshot = w.grad.clone()
    w.grad.data[3] = 0
    assert [each.sum().item() / WIDTH for each in (twin.grad, snapshot, w.grad)] == [ROWS, ROWS - 3, ROWS - 4]


@pytest.mark.parametrize("cut", [ttml.unbind, lambda x: x.split(1)])
def test_a_write_through_one_piece_visits_no_other(cut):
    x = ttml.zeros(10 * ROWS, 4)
    pieces = cut(x)
    for i in 0, 1:
        pieces[i].add_(1)
    assert bytes_taken(lambda: pieces[2].add_(1)) < len(pieces)
    for i, reader in enumerate([pieces[3].clone, x.clone, pieces[5][None].clone], 3):
        held = reader()
        before = held.sum().item()
        pieces[i].add_(1)
        assert held.sum().item() == before
    assert x.sum().item() == 6 * 4


READERS = {
    "clone": lambda x: x.clone(),
    "clone of a view": lambda x: x.T.clone(),
    "tensor": ttml.tensor,
    "deepcopy": copy.deepcopy,
    "raw": lambda x: x.value,
    "raw view": lambda x: x[0].value,
    "tt-train's reshape": lambda x: ttml.ops.reshape.reshape(x, [ROWS * WIDTH]),
    "queued op": lambda x: x * 1,
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", ["number", "index tensor", "+=", "data", "scatter_"])
def test_no_reader_sees_a_write(name, reader):
    x = ttml.zeros(ROWS, WIDTH)
    held = READERS[reader](x)
    WRITES[name](x, 0)
    assert (x.sum().item(), held.to_numpy().any()) == (WIDTH, False)


@pytest.mark.parametrize("name", ["number", "index tensor", "+=", "data", "scatter_"])
def test_a_pending_backward_pass_keeps_what_it_saved(name):
    x, w = ttml.zeros(2, WIDTH), ttml.ones(WIDTH, requires_grad=True)
    row = x[0]
    loss = (row * w).sum()
    WRITES[name](x, 0)
    loss.backward()
    assert (row.sum().item(), w.grad.abs().sum().item()) == (WIDTH, 0)


def test_a_refused_write_leaves_the_memory_alone():
    x, w = ttml.zeros(3), ttml.zeros(3, requires_grad=True)
    with pytest.raises(IndexError):
        x[[0, 3]] = 1
    with pytest.raises(RuntimeError, match="broadcast"):
        x.expand(2, 3)[0] = 1
    with pytest.raises(RuntimeError, match="leaf"):
        w[0] = 1
    assert x.tolist() == w.tolist() == [0, 0, 0]


def test_a_write_may_read_its_own_tensor():
    x = ttml.tensor([2, 0, 1, 3])
    x[x[:3]] = x[1:]
    assert x.tolist() == [1, 3, 0, 3]
    x[1:] = x[:-1]
    assert x.tolist() == [1, 1, 3, 0]


VIEWS = [lambda x: x[1:], lambda x: x.T, lambda x: x[::2], lambda x: x[None][0]]
STEPS = st.tuples(st.sampled_from(["view", "clone", "drop", "set", "add", "index", "shift"]), *[st.integers(0, 7)] * 2)


@given(st.lists(STEPS, min_size=10, max_size=40), st.sampled_from([ttml.float32, ttml.bfloat16]))
def test_writes_among_views_and_clones_agree_with_numpy(steps, dtype):
    pairs = [(ttml.zeros(6, 5, dtype=dtype), np.zeros((6, 5)))]
    for step, which, number in steps:
        x, model = pairs[which % len(pairs)]
        if step == "view" and len(model) > 1:
            pairs.append((VIEWS[number % 4](x), VIEWS[number % 4](model)))
        elif step == "clone":
            pairs.append((x.clone(), model.copy()))
        elif step == "drop" and len(pairs) > 1:
            del pairs[number % len(pairs)]
        for each in x, model:
            row = number % len(model)
            if step in ("set", "index"):
                each[row if step == "set" else [row]] = number
            elif step == "add":
                each[row] += 1
            elif step == "shift":
                each[1:] = each[:-1]
        assert all(np.array_equal(ours.numpy(), theirs) for ours, theirs in pairs)


def test_gradients_reach_the_rows_that_were_written():
    rows, out = [ttml.ones(WIDTH, requires_grad=True) for _ in range(3)], ttml.zeros(ROWS, WIDTH)
    for place, row in zip([0, 1, 0], rows, strict=True):
        out[place] = row
    (out * ttml.arange(1, ROWS + 1)[:, None]).sum().backward()
    assert [row.grad[0].item() for row in rows] == [0, 2, 1]
    assert max(row.grad.value.buffer.spec.size for row in rows) <= WIDTH


SNAPSHOTS = {
    "clone": lambda h: h[:, 0].detach().clone(),
    "contiguous": lambda h: h[:, 0].contiguous(),
    "tensor": lambda h: ttml.tensor(h[0]),
    "broadcast": lambda h: h[0].expand(ROWS, WIDTH).clone(),
    "cut": lambda h: ttml.pad(h, (0, 1 - WIDTH)),
}


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_a_snapshot_of_a_part_lets_the_whole_go(name):
    kept = []
    taken = bytes_taken(lambda: kept.extend(SNAPSHOTS[name](ttml.full((ROWS, WIDTH), float(i))) for i in range(20)))
    assert taken < 4 * (ROWS * WIDTH * 4)
    assert [each.mean().item() for each in kept] == list(range(20))


def test_many_small_tensors_are_stacked_by_one_program():
    parts = np.arange(120.0).reshape(20, 2, 3)
    tensors = [ttml.tensor(part) for part in parts]
    with device.profile() as profile:
        stacked = ttml.stack(tensors, 1)
    assert (len(profile.programs), stacked.tolist()) == (1, np.stack(parts, 1).tolist())
