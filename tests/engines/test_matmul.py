"""Products of small whole numbers are exact in every format, so each path must match NumPy's exactly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

from ttml import device
from ttml.device import DataType
from ttml.device.ops import creation, views
from ttml.device.ops.linalg import matmul
from ttml.device.tensor import view_of

SIZES = st.sampled_from([0, 1, 2, 3, 7, 8, 17, 33, 50, 130])


def held(array, dtype, order):
    """`array` on the device, stored by rows, by columns, or with gaps in both directions."""
    if order == "columns":
        return views.transpose(device.from_numpy(array.swapaxes(-1, -2), dtype))
    if order == "gaps":
        return views.slice_dim(device.from_numpy(np.repeat(array, 2, axis=-1), dtype), -1, None, None, 2)
    return device.from_numpy(array, dtype)


def check_product(rows, depth, columns, dtype, orders=("rows",) * 3, batches=((), ()), bias=None):
    rng = np.random.default_rng(rows + depth + columns)
    a, b = rng.integers(-3, 4, (*batches[0], rows, depth)), rng.integers(-3, 4, (*batches[1], depth, columns))
    expected = a.astype(np.float64) @ b
    added = None
    if bias:
        addend = rng.integers(-3, 4, {"row": (columns,), "column": (rows, 1), "full": expected.shape}[bias])
        expected, added = expected + addend, device.from_numpy(addend, dtype)
    out = held(np.full(expected.shape, np.nan), DataType.FLOAT32, orders[2])
    matmul(held(a, dtype, orders[0]), held(b, dtype, orders[1]), bias=added, out=out)
    np.testing.assert_array_equal(out.to_numpy(), expected)


@settings(max_examples=120)
@given(
    SIZES,
    SIZES,
    SIZES,
    st.sampled_from([DataType.FLOAT32, DataType.BFLOAT16]),
    st.tuples(*[st.sampled_from(["rows", "columns", "gaps"])] * 3),
    st.sampled_from([((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,)), ((2, 3), (2, 3))]),
    st.sampled_from([None, "row", "column", "full"]),
)
def test_any_shape_order_batch_and_bias(backend, rows, depth, columns, dtype, orders, batches, bias):
    check_product(rows, depth, columns, dtype, orders, batches, bias)


@pytest.mark.parametrize("shape", [(301, 1100, 523), (3001, 513, 100), (9, 40001, 20), (1, 700, 3001), (70, 300, 3)])
@pytest.mark.parametrize("orders", [("rows", "columns", "rows"), ("columns", "rows", "rows")])
def test_products_of_many_blocks(backend, shape, orders):
    check_product(*shape, DataType.BFLOAT16, orders, bias="row")


@pytest.mark.parametrize("dtype", [DataType.FLOAT32, DataType.BFLOAT16])
@pytest.mark.parametrize("rows", [3, 12, 25, 132])
def test_every_kind_of_edge_over_several_slabs(backend, dtype, rows):
    for columns in 32, 33, 44, 48, 49, 63, 1024:
        for order in "rows", "columns":
            check_product(rows, 530, columns, dtype, (order, "rows", "rows"), bias="full")


@pytest.mark.parametrize("dtype", [DataType.FLOAT32, DataType.BFLOAT16])
@pytest.mark.parametrize("strides", [(1, 1), (2, 1), (1, 2), (0, 1), (1, 0)])
def test_operands_whose_rows_overlap(backend, dtype, strides, rng):
    """As the windows of `unfold` do."""
    line = rng.integers(-3, 4, 200).astype(np.float32)
    stored, windows = device.from_numpy(line, dtype), as_strided(line, (48, 48), [4 * each for each in strides])
    x, out = view_of(stored, stored.spec.view((48, 48), strides)), creation.empty((48, 48), DataType.FLOAT32)
    np.testing.assert_array_equal(matmul(x, x, out=out).to_numpy(), windows @ windows)


def test_a_batch_that_shares_the_right_operand_but_lies_between_the_rows(backend, rng):
    a, b, bias = (rng.integers(-3, 4, shape).astype(np.float32) for shape in ((5, 19, 7), (7, 33), (19, 5, 33)))
    product = matmul(views.transpose(device.from_numpy(a), 0, 1), device.from_numpy(b), bias=device.from_numpy(bias))
    np.testing.assert_array_equal(product.to_numpy(), a.swapaxes(0, 1) @ b + bias)


@pytest.mark.parametrize("shape", [(1, 40, 9), (97, 51, 204), (20, 3001, 7), (130, 300, 530)])
@pytest.mark.parametrize("orders", [("rows", "columns"), ("columns", "rows"), ("gaps", "gaps")])
def test_float64_numerics_keep_every_digit_and_read_older_tensors(backend, shape, orders, rng):
    a, b, bias = (rng.normal(size=each) for each in (shape[:2], shape[1:], shape[2]))
    older = held(a, DataType.BFLOAT16, orders[0])
    with device.configure(numerics="float64"):
        right, added = held(b, DataType.BFLOAT16, orders[1]), device.from_numpy(bias)
        for left in older, held(a, DataType.BFLOAT16, orders[0]):
            expected = left.to_numpy() @ b + bias
            np.testing.assert_allclose(matmul(left, right, bias=added).to_numpy(), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("shape", [(1, 40), (37, 21), (9, 41)])
@pytest.mark.parametrize("order", ["rows", "columns"])
def test_accumulating_into_the_bias(backend, shape, order, rng):
    a, b = rng.integers(-3, 4, (shape[0], 9)).astype(np.float32), rng.integers(-3, 4, (shape[1], 9)).astype(np.float32)
    total = creation.full(shape, 1, DataType.FLOAT32)
    for _ in range(2):
        matmul(device.from_numpy(a), held(b, DataType.FLOAT32, order), transpose_b=True, bias=total, out=total)
    np.testing.assert_array_equal(total.to_numpy(), 1 + 2 * a @ b.T)


@pytest.mark.parametrize("rows", [1, 16])
def test_the_sum_and_bias_are_rounded_once(backend, rows):
    ones, half = (device.from_numpy(each, DataType.BFLOAT16) for each in (np.ones((rows, 257)), np.full(rows, -0.5)))
    # 257 alone would round to 258, and 257.5 to 258; 256.5 rounds to 256.
    np.testing.assert_array_equal(matmul(ones, ones, transpose_b=True, bias=half).to_numpy(), 256)


@pytest.mark.parametrize("depth", [1152, 4096, 16384])
def test_a_long_product_rounds_no_more_than_a_short_one(engine, rng, depth):
    """One running float32 sum is off by 6e-7 at the first depth, and by 2e-6 at the last."""
    a, b = rng.standard_normal((64, depth), np.float32), rng.standard_normal((depth, 96), np.float32)
    exact = a.astype(np.float64) @ b
    product = matmul(device.from_numpy(a), device.from_numpy(b)).to_numpy()
    assert np.linalg.norm(product - exact) < 5e-7 * np.linalg.norm(exact)
