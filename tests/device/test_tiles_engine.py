import numpy as np
import pytest

from tests.device.bits import BFLOAT8_B, BFLOAT16, FLOAT32, assert_same_bits, upload
from ttml import device
from ttml.device.engines.tiles import memory
from ttml.device.kernels.schedule import Schedule
from ttml.device.ops import elementwise, reductions
from ttml.device.ops.linalg import matmul
from ttml.device.runtime.kernel import COLUMN, ELEMENT, ROW, Kernel

SHAPES = [(1, 1), (3, 5), (32, 32), (2, 33, 47), (2, 3, 300), (70, 1), (0, 5), (3, 0), (2, 0, 4)]


@pytest.fixture(autouse=True)
def tiles():
    with device.configure(engine="tiles"):
        yield


@Kernel
def centred(x, gain):
    deviation = x - x.sum(axis=-1, keepdims=True) / 7
    energy = (deviation * deviation).sum(axis=-1, keepdims=True)
    return deviation * gain, energy, (deviation * gain).sum(axis=0) / 2, energy.sum(axis=0)


def check_row_kernel(rng, shape):
    x, gain = rng.normal(size=shape), rng.normal(size=shape[-1])
    deviation = x - x.sum(-1, keepdims=True) / 7
    energy = (deviation**2).sum(-1, keepdims=True)
    rows = tuple(range(len(shape) - 1))
    expected = (
        deviation * gain,
        energy,
        (deviation * gain).sum(rows, keepdims=True) / 2,
        energy.sum(rows, keepdims=True),
    )
    for result, wanted in zip(centred.several(upload(x, FLOAT32), upload(gain, FLOAT32)), expected, strict=True):
        np.testing.assert_allclose(result.to_numpy(), wanted, rtol=1e-4, atol=1e-5)


def check_sum(rng, shape, dim):
    x = rng.integers(-9, 9, shape)
    np.testing.assert_array_equal(reductions.sum(upload(x, FLOAT32), dim).to_numpy(), x.sum(dim))


def check_matmul(rng, left, right):
    a, b, bias = (rng.integers(-9, 9, shape) for shape in (left, right, right[-1]))
    result = matmul(upload(a), upload(b), bias=upload(bias), dtype=FLOAT32)
    np.testing.assert_array_equal(result.to_numpy(), a @ b + bias)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_kernel_with_reductions_both_ways(rng, shape):
    check_row_kernel(rng, shape)


@pytest.mark.parametrize("dim", [0, 1, 2, (0, 2), None])
@pytest.mark.parametrize("shape", [(2, 33, 47), (3, 0, 2), (40, 1, 70)])
def test_sums(rng, shape, dim):
    check_sum(rng, shape, dim)


@pytest.mark.parametrize(
    "shapes",
    [((3, 5), (5, 2)), ((2, 33, 70), (70, 300)), ((2, 1, 4, 40), (3, 40, 5)), ((3, 0), (0, 2)), ((0, 2), (2, 2))],
)
def test_matmul(rng, shapes):
    check_matmul(rng, *shapes)


def test_indices_count_data_and_not_padding():
    positions = Kernel(lambda row, column, element: (row, column, element))
    rows, columns, elements = (each.to_numpy() for each in positions.several(ROW, COLUMN, ELEMENT, shape=(2, 35, 40)))
    np.testing.assert_array_equal([rows, columns], np.indices((2, 35, 40))[1:])
    np.testing.assert_array_equal(elements.ravel(), np.arange(2 * 35 * 40))


def test_padding_holds_nan():
    block = memory.Tiles(np.ones((3, 5), np.float32)).unpack(0, range(1))
    assert (block[:3, :5] == 1).all()
    assert np.isnan(block).sum() == 32 * 32 - 15


@pytest.mark.parametrize(
    "check",
    [
        lambda rng: check_sum(rng, (32, 5), 1),
        lambda rng: check_sum(rng, (5, 32), 0),
        lambda rng: check_matmul(rng, (32, 5), (5, 32)),
        lambda rng: check_row_kernel(rng, (3, 5)),
    ],
)
def test_results_are_wrong_without_the_mask(rng, monkeypatch, check):
    check(rng)
    monkeypatch.setattr(memory, "masked", lambda values, mask, neutral: values)
    with pytest.raises(AssertionError, match="nan"):
        check(rng)


def test_a_block_that_overflows_dst_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "schedule_tiles", lambda extent, float32_dst: Schedule(1, 5, block_tiles=5, cores=1))
    elementwise.add(*[upload(np.ones((1, 160)), BFLOAT16)] * 2)
    with pytest.raises(MemoryError, match="5 tiles overflows DST, which holds 4"):
        elementwise.add(*[upload(np.ones((1, 160)), FLOAT32)] * 2)


def test_a_block_that_overflows_l1_is_refused():
    total, x = Kernel(lambda *terms: sum(terms)), upload(np.ones((32, 64 * 4 * 32)), FLOAT32)
    with pytest.raises(MemoryError, match="4 tiles from each of 91 tensors takes 1490944 bytes and overflows L1"):
        total(*[x] * 90)


@pytest.mark.parametrize("dtype", [BFLOAT16, BFLOAT8_B])
def test_hardware_numerics_give_the_bits_of_the_fast_engines(rng, dtype):
    a, b = rng.normal(size=(2, 5, 70)), rng.normal(size=(70, 40))
    results = []
    for engine in "tiles", "numpy":
        with device.configure(engine=engine, numerics="hardware"):
            results.append(matmul(upload(a), upload(b), dtype=dtype).to_numpy())
    assert_same_bits(*results)
