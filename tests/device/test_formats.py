"""Number formats and their bytes, with values worked out from the rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.device.bits import BFLOAT4_B, BFLOAT8_B, BFLOAT16, FLOAT32, assert_same_bits, upload
from ttml import device
from ttml.device import DataType, Layout
from ttml.device.ops import elementwise, reductions, views
from ttml.device.ops.copies import copy, typecast
from ttml.device.ops.linalg import matmul
from ttml.device.ops.transfer import from_bytes
from ttml.device.runtime import dry
from ttml.device.tensor.layout import padded_shape, tilize, untilize

DTYPES = [dtype for dtype in DataType if dtype not in (DataType.INVALID, DataType.FP8_E4M3)]
shapes = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=40)


def floats(*patterns):
    return np.array(patterns, np.uint32).view(np.float32)


def packed(values, dtype):
    """As the result of an op."""
    return elementwise.multiply(upload(values, FLOAT32), 1.0, dtype=dtype).to_numpy()


@given(st.integers(1, 3), st.integers(1, 70), st.integers(1, 70))
def test_tilize_follows_the_offset_formula(batches, height, width):
    values = np.arange(1, batches * height * width + 1).reshape(batches, height, width)
    batch, r, c = np.indices(values.shape)
    down, across = -(-height // 32), -(-width // 32)
    tile = (batch * down + r // 32) * across + c // 32
    expected = np.zeros(batches * down * across * 1024, int)
    expected[1024 * tile + 512 * (r % 32 // 16) + 256 * (c % 32 // 16) + 16 * (r % 16) + c % 16] = values
    np.testing.assert_array_equal(tilize(values), expected)
    np.testing.assert_array_equal(untilize(expected, values.shape), values)


@pytest.mark.parametrize(
    ("shape", "tiled", "by_rows"),
    [((), (32, 32), (1,)), ((33,), (32, 64), (33,)), ((2, 3, 5), (2, 32, 32), (2, 3, 5)), ((0, 5), (0, 32), (0, 5))],
)
def test_padded_shapes(shape, tiled, by_rows):
    assert (padded_shape(shape, Layout.TILE), padded_shape(shape, Layout.ROW_MAJOR)) == (tiled, by_rows)


def test_the_host_rounds_to_bfloat16_with_ties_to_even(engine):
    values = floats(0x43008000, 0x43018000, 0x00010000, 0x80000000, 0x7F7FFFFF, 0xFFC00000, 0x7F800001)
    expected = floats(0x43000000, 0x43020000, 0x00010000, 0x80000000, 0x7F800000, 0x7FC00000, 0x7FC00000)
    assert_same_bits(upload(values).to_numpy(), expected)


def test_a_tie_goes_to_even_in_a_cast_and_away_from_zero_in_the_packer(engine):
    assert typecast(upload([128.5, -128.5], FLOAT32), BFLOAT16).to_numpy().tolist() == [128, -128]
    assert packed([128.5, -128.5], BFLOAT16).tolist() == [129, -129]


def test_only_the_cards_packer_flushes_and_has_no_nan(engine):
    values = floats(0x00010000, 0x80000000, 0x7FC00000, 0xFFC00000, 0x7F800001)
    assert_same_bits(packed(values, BFLOAT16)[:2], values[:2])
    assert np.isnan(packed(values, BFLOAT16)[2:]).all()
    with device.configure(numerics="hardware"):
        np.testing.assert_array_equal(packed(values, FLOAT32), [0, 0, np.nan, np.nan, np.nan])
        for result in packed(values, BFLOAT16), typecast(upload(values, FLOAT32), BFLOAT16).to_numpy():
            assert_same_bits(result, [0, 0, np.inf, -np.inf, np.inf])


def test_each_way_to_bfloat8_b_has_its_own_rounding(engine):
    # Beside 64, the grid is the whole numbers. 2.49 is 2.5 to six fraction bits.
    values = [64, 2.5, -2.5, 2.49, 127.9, -0.2]
    assert_same_bits(upload(values, BFLOAT8_B).to_numpy(), [64, 2, -2, 2, 127, 0])
    assert_same_bits(typecast(upload(values, FLOAT32), BFLOAT8_B).to_numpy(), [64, 3, -3, 2, 127, 0])
    assert_same_bits(packed(values[:4], BFLOAT8_B), [64, 3, -3, 3])


def test_the_host_rounds_to_bfloat4_b_and_the_device_truncates(engine):
    values = [4, 1.75, -2.5, 7.75]
    assert upload(values, BFLOAT4_B).to_numpy().tolist() == [4, 2, -2, 7]
    assert typecast(upload(values, FLOAT32), BFLOAT4_B).to_numpy().tolist() == [4, 1, -2, 7]
    assert packed(values, BFLOAT4_B).tolist() == [4, 1, -2, 7]


def test_sixteen_neighbours_in_a_row_share_an_exponent(engine):
    values = np.full((2, 20), 0.25)
    values[0, 0] = 64
    expected = values.copy()
    expected[0, 1:16] = 0
    columns = upload(values.T)
    results = [
        upload(values, BFLOAT8_B),
        typecast(views.transpose(columns), BFLOAT8_B),
        matmul(upload(np.eye(2)), columns, transpose_b=True, dtype=BFLOAT8_B),
        reductions.sum(upload(values[None]), 0, dtype=BFLOAT8_B),
    ]
    for result in results:
        np.testing.assert_array_equal(result.to_numpy(), expected)
        np.testing.assert_array_equal(copy(views.transpose(result)).to_numpy(), expected.T)


def test_block_float_results_are_tiled():
    by_rows = device.from_numpy(np.ones((2, 2)), layout=Layout.ROW_MAJOR)
    assert typecast(by_rows, BFLOAT8_B).layout is matmul(by_rows, by_rows, dtype=BFLOAT4_B).layout is Layout.TILE


def test_block_float_bytes():
    wide, narrow = (upload([[4, -1, 0.5]], dtype).to_bytes() for dtype in (BFLOAT8_B, BFLOAT4_B))
    assert wide == bytes([129, *[0] * 63, 64, 0x80 | 16, 8]).ljust(1088, b"\0")
    assert narrow == bytes([129, *[0] * 63, 4 | (8 | 1) << 4]).ljust(576, b"\0")
    assert from_bytes(bytes([129, *[0] * 63, 0x80]).ljust(1088, b"\0"), (), BFLOAT8_B).item() == -np.inf


def test_row_major_bytes_have_no_padding():
    tensor = device.from_numpy(np.float32([[1, -2]]), BFLOAT16, Layout.ROW_MAJOR)
    assert tensor.to_bytes() == bytes.fromhex("803f00c0")
    assert from_bytes(tensor.to_bytes(), (2, 1), BFLOAT16, Layout.ROW_MAJOR).to_numpy().tolist() == [[1], [-2]]


@pytest.mark.parametrize("dtype", DTYPES)
@given(shape=shapes, seed=st.integers(0, 99))
def test_bytes_round_trip(engine, dtype, shape, seed):
    noise = np.asarray(np.random.default_rng(seed).integers(0, 2**32, shape, np.uint32))
    tensor = device.from_numpy(noise.view(np.float32) if dtype.is_floating_point else noise.astype(np.uint8), dtype)
    again = from_bytes(tensor.to_bytes(), shape, dtype)
    assert again.to_numpy().tobytes() == tensor.to_numpy().tobytes()
    assert (again.shape, again.dtype) == (shape, dtype)


@pytest.mark.parametrize("dtype", [BFLOAT16, BFLOAT8_B, BFLOAT4_B])
def test_float64_numerics_round_nothing(engine, dtype):
    with device.configure(numerics="float64"):
        tensor = device.from_numpy([1 / 3, 100.1], dtype)
        assert (tensor * 3).to_numpy().tolist() == [1 / 3 * 3, 100.1 * 3]
        assert typecast(device.from_numpy([1 / 3]), dtype).item() == 1 / 3


def test_transfers_copy(engine):
    values = np.ones(3, np.float32)
    tensor = device.from_numpy(values)
    values[0] = tensor.to_numpy()[1] = 5
    assert tensor.to_numpy().tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("host", "dtype"), [("f8", "FLOAT32"), ("i8", "INT32"), ("?", "BOOL"), ("u1", "UINT8"), ("u2", "UINT16")]
)
def test_an_array_chooses_its_dtype(host, dtype):
    assert device.from_numpy(np.ones(2, host)).dtype is DataType[dtype]


def test_a_dry_run_does_not_touch_the_array():
    with dry.dry_run():
        assert device.from_numpy(np.broadcast_to(1.0, (2**20, 2**20)), BFLOAT8_B).shape == (2**20, 2**20)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: device.from_numpy([256], DataType.UINT8), OverflowError, "256 does not fit UINT8"),
        (lambda: device.from_numpy([-1], DataType.UINT16), OverflowError, "-1 does not fit UINT16"),
        (lambda: device.from_numpy([np.nan], DataType.INT32), OverflowError, "nan does not fit"),
        (lambda: device.from_numpy([1j]), TypeError, "no complex128"),
        (lambda: device.from_numpy([1.0], BFLOAT8_B, Layout.ROW_MAJOR), ValueError, "only in tiles"),
        (lambda: from_bytes(bytes(10), (3,), BFLOAT16), ValueError, "got 10 bytes.*takes 2048"),
    ],
)
def test_bad_transfers(call, error, message):
    with pytest.raises(error, match=message):
        call()
