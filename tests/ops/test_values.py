"""Values that are easy to get silently wrong: masks, bytes, integer ranges, NaN, index forms and kernel constants."""

import math
from pathlib import Path

import numpy as np
import pytest

import ttml
from ttml import device
from ttml.checkpointing import load_checkpoint

pytestmark = pytest.mark.usefixtures("engine")


def described(tensor):
    return tensor.dtype, tensor.tolist()


def test_masks_stay_masks():
    m = ttml.tensor([True, False])
    for result in (m + m) & m, m * m, m + False, m & True, m.maximum(m), ttml.where(m, m, False), ttml.cat([m]):
        assert described(result) == (ttml.bool, [True, False])
    assert described(~m) == described(m ^ True) == (ttml.bool, [False, True])
    assert [type(m[0].item()), type(m.tolist()[0]), m.to_numpy().dtype] == [bool, bool, np.bool_]


def test_a_mask_counts_beside_integers():
    m = ttml.tensor([True, False])
    assert described(m * 300) == described(ttml.where(m, 300, m)) == (ttml.int32, [300, 0])
    assert described(m.sum()) == (ttml.int32, 1)


@pytest.mark.parametrize("value", [2, 0.5, -1, 256, math.nan])
def test_any_nonzero_value_is_written_into_a_mask_as_true(value):
    m, first = ttml.zeros(2, dtype=ttml.bool), ttml.tensor([0])
    by_number, by_tensor = m.clone(), m.clone()
    by_number[0], by_tensor[0] = value, ttml.tensor(value)
    written = by_number, by_tensor, m.scatter(0, first, value), m.masked_fill([True, False], value)
    for result in (*written, ttml.pad(m[:1], (1, 0), value=value)):
        assert result.int().tolist() == [1, 0]


def test_a_mask_refuses_an_integer_result():
    m = ttml.tensor([True])
    with pytest.raises(TypeError, match="INT32 result does not fit in place of BOOL"):
        m += 1


def test_bytes_are_numbers():
    pixels = ttml.tensor(np.uint8([0, 1, 200]))
    assert described(~pixels) == (ttml.uint8, [255, 254, 55])
    assert described(pixels // 2) == (ttml.uint8, [0, 0, 100])
    assert described(ttml.tensor([3.9, 200.0]).to(ttml.uint8)) == (ttml.uint8, [3, 200])
    assert pixels[:2].numpy().dtype == np.uint8  # though they are all zeros and ones


def test_the_card_holds_a_mask_as_bytes():
    mask, values = ttml.tensor([[True, False]]), ttml.tensor([[1, 0]], ttml.uint8)
    assert mask.dtype is not values.dtype
    assert mask.value.to_bytes() == values.value.to_bytes()


def test_a_version_1_checkpoint_holds_both_as_bytes():
    tensors = {"m": ttml.zeros(2, dtype=ttml.bool), "b": ttml.zeros(2, dtype=ttml.uint8)}
    load_checkpoint(Path(__file__).with_name("version_1_masks.safetensors"), model_params=tensors)
    assert [described(each) for each in tensors.values()] == [(ttml.bool, [True, False]), (ttml.uint8, [7, 0])]


def test_a_kernel_sees_a_mask_as_truth_values():
    assert described(ttml.kernel(lambda m: ~m)(ttml.tensor([True, False]))) == (ttml.bool, [False, True])


def test_an_index_tensor_of_rank_0_is_an_integer():
    values = np.arange(24.0).reshape(2, 3, 4)
    x, key = ttml.tensor(values), (ttml.tensor(1), slice(None), ttml.tensor([1, 2]))
    assert x[key].tolist() == values[1][:, [1, 2]].tolist()
    x[key] = ttml.arange(6).view(3, 2)
    assert x[1, :, 1:3].tolist() == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("side", ["min", "max"])
def test_clamp_keeps_a_nan_from_either_side(side):
    result = ttml.tensor([1.0, math.nan, 1.0]).clamp(**{side: ttml.tensor([math.nan, 1.0, 1.0])})
    np.testing.assert_array_equal(result.numpy(), [math.nan, math.nan, 1])


BIG = np.uint32([2**31 + 5])
WRAPPING = {
    "scatter_add": lambda: ttml.tensor([0]).scatter_add(0, [0, 0], [2**30, 2**30]),
    "scatter_add, onto": lambda: ttml.tensor([2**31 - 1]).scatter_add(0, [0], [1]),
    "scatter_add, uint16": lambda: ttml.tensor(np.uint16([65535])).scatter_add(0, [0], np.uint16([1])),
    "maximum": lambda: ttml.maximum(BIG, [1]),
    "clamp": lambda: ttml.tensor([1]).clamp(min=BIG),
    "where": lambda: ttml.where([True], BIG, [1]),
    "bitwise_or": lambda: ttml.bitwise_or(BIG, [1]),
    "cat": lambda: ttml.cat([BIG, [1]]),
    "assign": lambda: ttml.tensor([1]).assign(ttml.tensor(BIG)),
}


@pytest.mark.parametrize("name", WRAPPING)
def test_no_integer_wraps_around(name):
    with pytest.raises(OverflowError, match="does not fit"):
        WRAPPING[name]()


def test_integer_scatter_add_is_exact_and_takes_no_floats():
    assert ttml.tensor(BIG).scatter_add(0, [0, 0], [2, -1]).tolist() == [2**31 + 6]
    with pytest.raises(TypeError, match="FLOAT32 terms do not fit INT32"):
        ttml.tensor([0]).scatter_add(0, [0], [0.5])


@pytest.mark.parametrize("make", [ttml.kernel, device.Kernel])
@pytest.mark.parametrize("nested", [False, True])
def test_equal_constants_of_two_types_get_a_trace_each(make, nested):
    scaled, x = make(lambda x, k: x * (k[0][0] if nested else k)), ttml.tensor([2**30]).value
    scaled(x, k=((4,),) if nested else 4)
    assert scaled(x, k=((4.0,),) if nested else 4.0).item() == 2.0**32


def test_the_two_zeros_and_true_are_constants_of_their_own():
    divided, x = ttml.kernel(lambda x, k: x / k), ttml.ones(1)
    assert [divided(x, k=k).item() for k in (0.0, -0.0)] == [math.inf, -math.inf]
    flagged = ttml.kernel(lambda x, k: x + (k is True))
    assert [flagged(x, k=k).item() for k in (1, True)] == [1, 2]
