"""Drawn shapes, dims and views, against the op table's references."""

import contextlib

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices, mutually_broadcastable_shapes

import ttml
from tests.ops.running import assert_close, several
from tests.ops.table import TABLE
from tests.ops.table.row import SIZES
from ttml import device

ROWS = {row.name: row for row in TABLE}
TOLERANCE = 1e-4

edge_shapes = st.tuples(array_shapes(min_dims=0, max_dims=3, max_side=3), st.sampled_from(SIZES)).flatmap(
    lambda drawn: st.permutations([*drawn[0], drawn[1]])
)
shapes = (edge_shapes | array_shapes(min_dims=0, max_dims=8, max_side=2)).map(tuple)


@st.composite
def views(draw, shape):
    """A tensor of `shape` that is some mix of a slice, a broadcast and a permutation; and its values."""
    order = draw(st.permutations(range(len(shape))))
    stored = [draw(st.sampled_from([shape[axis], shape[axis], 1])) for axis in order]
    steps = [draw(st.sampled_from([1, 1, 2])) for _ in order]
    base = np.random.default_rng(draw(st.integers(0, 9))).uniform(0.5, 1.5, np.multiply(stored, steps).astype(int))
    base = np.asarray(base, np.float32)
    key, full, back = tuple(slice(step - 1, None, step) for step in steps), [shape[a] for a in order], np.argsort(order)
    layout = draw(st.sampled_from(ttml.Layout))
    tensor = ttml.tensor(base, layout=layout)[key].broadcast_to(full).permute(back.tolist())
    return tensor, np.broadcast_to(base[key], full).transpose(back).astype(float)


def agree(name, *drawn, **keywords):
    tensors, arrays = zip(*drawn, strict=True)
    with np.errstate(all="ignore"):
        expected = several(ROWS[name].reference(*arrays, **keywords))
    for result, wanted in zip(several(ROWS[name].op(*tensors, **keywords)), expected, strict=True):
        assert_close(result.to_numpy(), wanted, TOLERANCE)


@given(st.data(), mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=4, max_dims=5))
@pytest.mark.parametrize("name", ["sub", "lt"])
def test_binary_ops_on_broadcast_views(engine, name, data, broadcast):
    agree(name, *(data.draw(views(shape)) for shape in broadcast.input_shapes))


@given(st.data(), shapes, st.booleans())
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["sum", "prod", "amax", "logsumexp"])
def test_reductions_over_any_axes(engine, name, data, shape, keepdim):
    assume(shape)
    axes = data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1))
    assume(name != "amax" or all(shape[axis] for axis in axes))
    assume(name != "prod" or np.prod([shape[axis] for axis in axes]) < 100)  # beyond that, float32 overflows
    dim = tuple(axis - data.draw(st.sampled_from([0, len(shape)])) for axis in axes)
    agree(name, data.draw(views(shape)), dim=dim, keepdim=keepdim)


@given(st.data(), shapes)
@pytest.mark.parametrize("name", ["softmax", "cumsum", "min", "sort"])
def test_ops_along_any_axis(engine, name, data, shape):
    assume(shape)
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    assume(name != "min" or shape[dim])
    agree(name, data.draw(views(shape)), dim=dim)


@given(st.data(), mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=4, max_dims=2))
def test_matmul_of_views(engine, data, broadcast):
    agree("matmul", *(data.draw(views(shape)) for shape in broadcast.input_shapes))


@given(st.data(), shapes, st.booleans())
def test_reshape_is_row_major_whether_or_not_tiles_move(engine, data, shape, observed):
    tensor, array = data.draw(views(shape))
    factors = data.draw(st.permutations(shape))
    cut = data.draw(st.integers(0, len(factors)))
    target = [*factors[:cut], -1 if array.size else 0][-8:]
    with device.profile() if observed else contextlib.nullcontext():
        result = tensor.reshape(target)
    assert result.value.layout is tensor.value.layout
    np.testing.assert_array_equal(result.to_numpy(), array.reshape(target))


@settings(max_examples=100)
@given(st.data(), array_shapes(min_dims=0, max_dims=4, min_side=0))
def test_basic_indexing_reads_writes_and_differentiates(data, shape):
    key = data.draw(basic_indices(shape, allow_newaxis=True, max_dims=6))
    items = [item for item in (key if isinstance(key, tuple) else [key]) if isinstance(item, slice)]
    assume(all((item.step or 1) > 0 for item in items))
    tensor, array = data.draw(views(shape))
    picked = np.zeros(shape)
    picked[key] = 1

    tensor = tensor.clone()  # the same strides, but a broadcast may now be written to
    leaf = tensor.clone().requires_grad_()
    np.testing.assert_array_equal(leaf[key].to_numpy(), array[key])
    leaf[key].backward()
    np.testing.assert_array_equal(leaf.grad.to_numpy(), picked)
    tensor[key] = 7
    np.testing.assert_array_equal(tensor.to_numpy(), np.where(picked, 7, array))


@settings(max_examples=60)
@given(st.data(), st.lists(st.text("abcd", max_size=3), min_size=1, max_size=3))
def test_einsum(data, terms):
    sizes = dict(zip("abcd", (2, 3, 1, 4), strict=True))
    letters = sorted(set("".join(terms)))
    output = data.draw(st.lists(st.sampled_from(letters), unique=True)) if letters else []
    equation = f"{','.join(terms)}->{''.join(output)}"
    tensors, arrays = zip(*(data.draw(views([sizes[letter] for letter in term])) for term in terms), strict=True)
    with device.configure(engine="numpy"):
        assert_close(ttml.einsum(equation, *tensors).to_numpy(), np.einsum(equation, *arrays), TOLERANCE)
