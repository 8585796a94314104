"""Integers never wrap around unseen, and masks stay masks."""

import numpy as np
import pytest

import ttml

LOWEST, HIGHEST = -(2**31), 2**31 - 1


@pytest.mark.parametrize(
    ("compute", "value"),
    [
        (lambda: ttml.tensor([0, HIGHEST]) + 1, 2**31),
        (lambda: ttml.tensor([LOWEST]) - ttml.tensor([[0], [1]]), LOWEST - 1),
        (lambda: ttml.arange(3) * 100_000 * 100_000, 20_000_000_000),
        (lambda: ttml.tensor([-3]) ** 21, -(3**21)),
        (lambda: 2 ** ttml.arange(32), 2**31),
        (lambda: -ttml.tensor(LOWEST), 2**31),
        (lambda: abs(ttml.tensor(LOWEST)), 2**31),
        (lambda: ttml.tensor(LOWEST) // -1, 2**31),
        (lambda: ttml.tensor([0, 1], ttml.uint32) - 1, -1),
        (lambda: ttml.tensor(np.uint8([200])) + ttml.tensor(np.uint8([100])), 300),
        (lambda: ttml.arange(2**16) * -ttml.arange(2**16), -((2**16 - 1) ** 2)),
        (lambda: ttml.tensor([HIGHEST] * 4) @ ttml.tensor([HIGHEST] * 4), 4 * HIGHEST**2),
    ],
)
def test_overflow_names_the_value(engine, compute, value):
    with pytest.raises(OverflowError, match=rf"{value}(\.0)? does not fit"):
        compute()


def test_the_extremes_themselves_fit(engine):
    x = ttml.tensor([LOWEST + 1, HIGHEST - 1])
    assert ((x - 1)[0].item(), (x + 1)[1].item(), (ttml.tensor(-2) ** 31).item()) == (LOWEST, HIGHEST, LOWEST)


@pytest.mark.parametrize("size", [40_000, 2**26, HIGHEST])
def test_products_are_exact_where_floats_would_round(engine, size):
    a, b = [[size, -size, 3], [size - 50, 50 - size, -7]], [[size - 2, 1], [size - 3, 1], [-5, 2]]
    product = ttml.tensor(a) @ ttml.tensor(b)
    assert (product.dtype, product.tolist()) == (ttml.int32, (np.array(a, object) @ np.array(b, object)).tolist())


def test_operands_whose_extremes_never_meet_fit(engine):
    rising = ttml.arange(2**16)
    assert (rising * rising.flip(0)).max().item() == 2**15 * (2**15 - 1)


def test_the_card_wraps():
    with ttml.numerics("hardware"):
        assert (ttml.tensor([HIGHEST]) + 1).item() == LOWEST


def test_a_mask_selects_from_numpy_arrays_and_bytes_keep_their_values():
    mask, pixels = ttml.tensor([3, 0, 5]) > 0, ttml.tensor(np.uint8([0, 5, 255]))
    assert np.arange(3)[mask.numpy()].tolist() == np.arange(3)[np.asarray(mask)].tolist() == [0, 2]
    assert ttml.arange(3)[ttml.where(mask, True, False)].tolist() == [0, 2]
    assert (pixels.numpy().tolist(), pixels.bool().tolist()) == ([0, 5, 255], [0, 1, 1])


def test_pytorchs_other_dtypes_have_a_counterpart_or_advice():
    assert (ttml.zeros(1, dtype=ttml.long).dtype, ttml.arange(2, dtype=ttml.float).dtype) == (ttml.int32, ttml.float32)
    with pytest.raises(AttributeError, match=r"'int64'; use ttml\.int32"):
        _ = ttml.int64
