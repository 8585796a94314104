"""Fidelity and hardware numerics, against the rules restated in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.device.bits import BFLOAT16, FLOAT32, assert_same_bits, upload
from ttml import device
from ttml.device import ComputeKernelConfig, MathFidelity
from ttml.device.ops import elementwise, views
from ttml.device.ops.linalg import matmul

TWO, HALF = Fraction(2), Fraction(1, 2)


def exponent(x):
    return math.frexp(x)[1] - 1


def leading(x, bits):
    """`x` cut to `bits` fraction bits."""
    unit = TWO ** (exponent(x) - bits)
    return int(Fraction(float(x)) / unit) * unit


def phase_product(left, right, phase):
    left = leading(left, 10) - leading(left, 6) if phase >= 2 else leading(left, 6)
    return left * (leading(right, 9) - leading(right, 4) if phase % 2 else leading(right, 4))


def ties_up(x, power):
    return math.floor(x / TWO**power + HALF) * TWO**power


def ties_away(x, power):
    return ties_up(x, power) if x >= 0 else -ties_up(-x, power)


def engine_step(dst, lanes, phase, wide):
    sums, tops = [], [exponent(dst)] if dst else []
    for group in lanes[:8], lanes[8:]:
        if scales := [exponent(a) + exponent(b) - 5 * (phase % 2) - 7 * (phase // 2) for a, b in group if a and b]:
            tops.append(max(scales))
            sums.append(sum(ties_away(phase_product(a, b, phase), max(scales) - 10) for a, b in group))
    top = max(tops, default=0)
    for bits in (23,) if wide else (23, 10):
        sums, dst = [ties_up(each, top - bits) for each in sums], ties_away(dst, top - bits)
    total = dst + sum(sums)
    return ties_away(total, exponent(total) - (23 if wide else 7))


def card_dot(row, column, phases, wide):
    lanes, dst = list(zip(row, column, strict=True)), Fraction(0)
    for tile in range(0, len(lanes), 32):
        for phase in range(phases):
            for half in tile, tile + 16:
                dst = engine_step(dst, lanes[half : half + 16], phase, wide)
    return float(dst)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("fidelity", MathFidelity)
def test_accumulation(engine, rng, fidelity, wide):
    a, b = (rng.normal(size=shape) * 2.0 ** rng.integers(-6, 6, shape) for shape in ((2, 2, 41), (41, 3)))
    a[0, 0, :20] = 0
    a[1] *= 2.0**-90
    a, b = upload(a, FLOAT32 if wide else BFLOAT16), upload(b, FLOAT32 if wide else BFLOAT16)
    rows, columns = a.to_numpy().reshape(4, -1).tolist(), b.to_numpy().T.tolist()
    expected = [[card_dot(row, column, fidelity.value, wide) for column in columns] for row in rows]
    with device.configure(numerics="hardware", card="p150", compute=ComputeKernelConfig(fidelity, wide, False)):
        assert_same_bits(matmul(a, b).to_numpy().reshape(4, 3), expected)


@pytest.mark.parametrize(("card", "expected"), [("n150", -16), ("n300", -16), ("p150", -(2.0**-23))])
def test_wormholes_defect(engine, card, expected):
    # The first 16 lanes leave -(1 + 2^-23) in DST, and the next add 1.
    a, b = np.zeros((1, 32)), np.ones((32, 1))
    a[0, [0, 8, 16]] = -1, -(2.0**-23), 1
    with device.configure(numerics="hardware", card=card, compute=ComputeKernelConfig(MathFidelity.LoFi)):
        assert matmul(upload(a), upload(b), dtype=FLOAT32).item() == expected


@pytest.mark.parametrize(("l1_acc", "expected"), [(False, 260), (True, 258)])
def test_the_packer_sums_blocks_with_ties_to_even(engine, l1_acc, expected):
    # 256 + 1 is a tie in bfloat16. The middle tile is added in L1, and the last in DST.
    a = np.zeros((1, 96))
    a[0, ::32] = 256, 1, 1
    with device.configure(numerics="hardware", compute=ComputeKernelConfig(MathFidelity.LoFi, False, l1_acc)):
        assert matmul(upload(a), upload(np.ones((96, 1)))).item() == expected


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [(2.0**65, 2.0**65, np.inf), (2.0**-100, -(2.0**-100), 0), (2.0**-130, 2.0**100, 0), (np.nan, 2.0**-128 * 4, 6)],
)
def test_the_matrix_engine_has_no_denormals_and_no_nan(engine, a, b, expected):
    with device.configure(numerics="hardware"):
        assert_same_bits(matmul(upload([[a]]), upload([[b]]), dtype=FLOAT32).to_numpy(), [[expected]])


@pytest.mark.parametrize("numerics", ["default", "hardware"])
@pytest.mark.parametrize("shapes", [((2, 1, 5, 70), (3, 9, 70)), ((3, 0), (9, 0)), ((0, 4), (9, 4)), ((1, 1), (9, 1))])
def test_views_bias_and_empty_operands(engine, rng, numerics, shapes):
    a, b, bias = (rng.integers(-9, 9, shape) for shape in (*shapes, 9))
    with device.configure(numerics=numerics, card="p150", compute=ComputeKernelConfig(MathFidelity.HiFi3)):
        result = matmul(upload(a), views.transpose(upload(b)), bias=upload(bias), dtype=FLOAT32)
    np.testing.assert_array_equal(result.to_numpy(), a @ b.swapaxes(-1, -2) + bias)


@pytest.mark.parametrize("dtype", [BFLOAT16, FLOAT32])
@pytest.mark.parametrize("fidelity", list(MathFidelity)[:3])
def test_a_lower_fidelity_masks_the_operands(engine, rng, fidelity, dtype):
    a, b = upload(rng.uniform(1, 9, (3, 5)), dtype), upload(rng.uniform(1, 9, (5, 2)), dtype)
    terms = np.vectorize(lambda x, y: float(sum(phase_product(x, y, phase) for phase in range(fidelity.value))))
    expected = terms(a.to_numpy()[..., None], b.to_numpy()).sum(axis=1)
    result = matmul(a, b, dtype=FLOAT32, compute_kernel_config=ComputeKernelConfig(fidelity))
    np.testing.assert_allclose(result.to_numpy(), expected, rtol=3e-7)


def test_hifi4_and_float64_numerics_mask_nothing(engine):
    one, full = upload([[1]], FLOAT32), upload([[2 - 2.0**-23]], FLOAT32)
    assert matmul(one, full).item() == 2 - 2.0**-23
    with device.configure(compute=ComputeKernelConfig(MathFidelity.LoFi)):
        assert (matmul(one, full).item(), matmul(full, one).item()) == (2 - 2.0**-4, 2 - 2.0**-6)
        with device.configure(numerics="float64"):
            assert matmul(one, full).item() == 2 - 2.0**-23


def test_masking_keeps_nan(engine):
    nan = upload(np.array([[0x7F800001]], np.uint32).view(np.float32), FLOAT32)
    assert math.isnan(
        matmul(nan, upload([[1]], FLOAT32), compute_kernel_config=ComputeKernelConfig(MathFidelity.LoFi)).item()
    )


@pytest.mark.parametrize(
    ("op", "a", "b", "by_default", "on_the_card"),
    [
        (elementwise.add, 256, 0.875, 256, 258),  # the smaller is first rounded to a multiple of 1/4
        (elementwise.subtract, -256, 0.875, -256, -258),
        (elementwise.add, np.inf, -np.inf, np.nan, 0),
        (elementwise.multiply, 3, 87, 262, 260),  # a tie
        (elementwise.multiply, 0, np.inf, np.nan, 0),
        (elementwise.divide, 1, 3, 171 / 512, 171 / 512),
        (elementwise.divide, 1, 2.0**-130, np.inf, np.inf),
        (elementwise.divide, 0, 0, np.nan, np.inf),
        (elementwise.divide, 1, -0.0, -np.inf, -np.inf),
        (elementwise.divide, 2.0**127, 2.0**127, 1, 0),
        (elementwise.multiply, 2.0**-130, np.inf, np.inf, np.inf),
    ],
)
def test_elementwise(engine, op, a, b, by_default, on_the_card):
    np.testing.assert_equal(op(upload(a), upload(b)).item(), by_default)
    with device.configure(numerics="hardware"):
        assert op(upload(a), upload(b)).item() == on_the_card


@pytest.mark.parametrize(("a", "b", "expected"), [(3e38, 88, np.inf), (3e38, 3e38, 0), (np.inf, np.inf, 0)])
def test_a_product_far_past_overflow_is_zero_as_in_ttnn(engine, a, b, expected):
    # A later phase adds nothing, but at a scale so large that the infinity in DST is rounded away.
    a, b = upload([[a]]), upload([[b]])
    with device.configure(numerics="hardware", compute=ComputeKernelConfig(math_approx_mode=True)):
        assert elementwise.multiply(a, b).item() == matmul(a, b).item() == expected


def test_a_fidelity_must_be_one():
    with pytest.raises(TypeError, match="'LoFi'; give a MathFidelity"):
        ComputeKernelConfig("LoFi")


def test_a_flag_must_be_true_or_false():
    with pytest.raises(TypeError, match="fp32_dest_acc_en is 'false'"):
        ComputeKernelConfig(fp32_dest_acc_en="false")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"compute": MathFidelity.LoFi}, "LoFi.*give a device.ComputeKernelConfig"),
        ({"weight_dtype": "bfloat8_b"}, "'bfloat8_b'; give a float dtype"),
        ({"weight_dtype": device.DataType.INT32}, "INT32; give a float dtype"),
        ({"fidelity": MathFidelity.LoFi}, "no setting 'fidelity'; choose from .*compute"),
    ],
)
def test_a_bad_setting_is_refused_where_it_is_given(changes, message):
    with pytest.raises(TypeError, match=message), device.configure(**changes):
        pass
