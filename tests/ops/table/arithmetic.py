"""Rows for ops on two or three operands, and for products."""

import numpy as np

from tests.ops.table.row import LARGE, SIZES, SMALL, Bad, Call, Input, Row, exactly, floats, ints, mask, positive

PAIRS = [
    ((33, 31), (33, 31)),
    ((2, 1, 4, 257), (2, 1, 4, 1)),
    ((5, 10), (3, 1, 1)),
    ((), (32,)),
    ((0, 1), (1, 3)),
    ((2, 1, 2, 1, 2, 1, 2, 1), (2, 1, 3)),
]
MISMATCH = r"shapes \(2, 3\) and \(2,\) do not broadcast"
TIES = Call(exactly([1.0, np.nan, 2.0, -np.inf]), exactly([1.0, 1.0, np.nan, -np.inf]))
INTEGERS = Call(ints(33, low=-9), ints(33, low=1, high=5))


def binary(name, reference, *more, draw=floats, bad=(), **fields):
    samples = [*(Call(draw(*left), draw(*right)) for left, right in PAIRS), *more]
    small, large = (Call(draw(*shape), draw(*shape)) for shape in (SMALL, LARGE))
    return Row(
        name, reference, samples, small, large, [Bad(Call(draw(2, 3), draw(2)), ValueError, MISMATCH), *bad], **fields
    )


def arithmetic(name, reference, *more, draw=floats, **fields):
    numbers = [Call(draw(33), 2), Call(2.5, draw(33)), Call(ints(33), 0.5), Call(draw(33), ints(33, low=1))]
    return binary(name, reference, INTEGERS, *numbers, *more, draw=draw, **fields)


def comparison(name, reference):
    return binary(name, reference, TIES, INTEGERS, Call(floats(33), 0.5), Call(ints(33), 4), Call(ints(33), 4.5))


def logical(name, reference):
    return binary(name, reference, INTEGERS, Call(exactly([0.0, 0.5, np.nan]), exactly([1.0, 0.0, 2.0])), draw=mask)


def bitwise(name, reference):
    bad = [Bad(Call(floats(2), mask(2)), TypeError, "is a float")]
    return binary(name, reference, INTEGERS, Call(ints(33), 6), draw=mask, bad=bad)


def matmul_op(a, b, transpose_a=False, transpose_b=False):
    return (a.swapaxes(-1, -2) if transpose_a else a) @ (b.swapaxes(-1, -2) if transpose_b else b)


def quarters(*shape):
    """Exact in every dtype, so that a quotient is on the same side of a whole number in each."""
    return Input(lambda rng: rng.integers(1, 40, shape) / 4 * rng.choice([-1, 1], shape))


TOO_LARGE = [Bad(Call(ints(2), 2**40), OverflowError, "1099511627776 does not fit INT32")]
BY_ZERO = [
    Bad(Call(ints(2), 0), ZeroDivisionError, "by zero"),
    Bad(Call(5, exactly([1, 0])), ZeroDivisionError, "by zero"),
]
PRODUCTS = [
    Call(floats(33, 31), floats(31, 257)),
    Call(floats(2, 3, 33, 5), floats(5, 4)),
    Call(floats(2, 1, 3, 5), floats(4, 5, 2)),
    Call(floats(3, 5), floats(2, 5, 1)),
    *(Call(floats(2, size), floats(size, 3)) for size in SIZES),
    Call(floats(0, 2, 3), floats(3, 2)),
]
BAD_PRODUCTS = [
    Bad(Call(floats(2, 3), floats(4, 2)), ValueError, "3 is not 4"),
    Bad(Call(floats(2, 3, 3), floats(4, 3, 3)), ValueError, "do not broadcast"),
    Bad(Call(ints(2, 2), floats(2, 2)), TypeError, "must both be floats"),
]
SMALL_PRODUCT, LARGE_PRODUCT = Call(floats(32, 64), floats(64, 32)), Call(floats(512, 512), floats(512, 512))

ROWS = [
    arithmetic("add", lambda a, b, alpha=1: a + alpha * b, Call(floats(3), floats(3), alpha=-2), bad=TOO_LARGE),
    arithmetic("sub", lambda a, b, alpha=1: a - alpha * b, Call(floats(3), floats(3), alpha=0.5), bad=TOO_LARGE),
    arithmetic("mul", np.multiply, Call(mask(33), -300), bad=TOO_LARGE),
    arithmetic("div", np.divide, Call(exactly([1.0, -1.0, 0.0]), 0), draw=positive),
    arithmetic("floor_divide", np.floor_divide, draw=quarters, bad=BY_ZERO),
    arithmetic("remainder", np.remainder, Call(positive(33), floats(33, low=1, high=2)), draw=quarters, bad=BY_ZERO),
    arithmetic(
        "pow",
        np.power,
        *(Call(positive(33), exponent) for exponent in (-2, -1, -0.5, 0, 0.5, 1, 3, 4, 1.7)),
        Call(floats(33), 5),
        Call(exactly([0.0, 0.0, -2.0, -2.0, 1.0]), exactly([0.0, 2.0, 3.0, 0.5, np.nan])),
        draw=positive,
        bad=[Bad(Call(ints(2), -1), ValueError, "write -1.0")],
    ),
    binary("maximum", np.maximum, TIES, INTEGERS),
    binary("minimum", np.minimum, TIES, INTEGERS),
    binary("ops.binary.add", np.add, peer=lambda torch: torch.add),
    binary("ops.binary.sub", np.subtract, peer=lambda torch: torch.sub),
    binary("ops.binary.mul", np.multiply, Call(floats(33), 2.0), peer=lambda torch: torch.mul),
    binary("ops.binary.div", np.divide, draw=positive, peer=lambda torch: torch.div),
    binary("ops.binary.max", np.maximum, peer=lambda torch: torch.maximum),
    binary("ops.binary.min", np.minimum, peer=lambda torch: torch.minimum),
    comparison("eq", np.equal),
    comparison("ne", np.not_equal),
    comparison("lt", np.less),
    comparison("le", np.less_equal),
    comparison("gt", np.greater),
    comparison("ge", np.greater_equal),
    logical("logical_and", np.logical_and),
    logical("logical_or", np.logical_or),
    logical("logical_xor", np.logical_xor),
    bitwise("bitwise_and", np.bitwise_and),
    bitwise("bitwise_or", np.bitwise_or),
    bitwise("bitwise_xor", np.bitwise_xor),
    Row(
        "where",
        np.where,
        [
            *(Call(mask(*left), floats(*right), floats(*left)) for left, right in PAIRS),
            Call(mask(33), floats(33), -np.inf),
            Call(mask(33), 1.0, 0.0),
            Call(mask(33), 300, -1),
            Call(mask(33), ints(33), 0.5),
        ],
        *(Call(mask(*shape), floats(*shape), floats(*shape)) for shape in (SMALL, LARGE)),
        [Bad(Call(mask(2, 3), floats(2), 0), ValueError, MISMATCH)],
    ),
    Row(
        "masked_fill",
        lambda x, chosen, value: np.where(chosen, value, x).astype(x.dtype),
        [
            Call(floats(33, 31), mask(33, 31), -1.5),
            Call(floats(2, 3, 257), mask(3, 1), floats()),
            Call(floats(0, 32), mask(32), 0),
            Call(floats(33, grad=False), mask(33), -np.inf),
            Call(ints(33), mask(33), -100),
        ],
        *(Call(floats(*shape), mask(*shape), -1e9) for shape in (SMALL, LARGE)),
        [
            Bad(Call(floats(3), mask(2, 3), 0), ValueError, r"mask of shape \(2, 3\)"),
            Bad(Call(ints(3), mask(3), -np.inf), OverflowError, "-inf does not fit INT32"),
        ],
    ),
    Row(
        "matmul",
        np.matmul,
        [
            *PRODUCTS,
            Call(floats(33), floats(33)),
            Call(floats(5), floats(2, 5, 3)),
            Call(floats(2, 3, 5), floats(5)),
        ],
        SMALL_PRODUCT,
        LARGE_PRODUCT,
        [*BAD_PRODUCTS, Bad(Call(floats(), floats(2, 2)), ValueError, "rank")],
    ),
    Row(
        "ops.matmul.matmul_op",
        matmul_op,
        [
            *PRODUCTS[:3],
            *(
                Call(floats(*left, *(5, 3)[:: 1 if a else -1]), floats(*right, *(4, 5)[:: 1 if b else -1]), a, b)
                for a in (False, True)
                for b in (False, True)
                for left, right in [((), ()), ((2, 1), (1, 1)), ((2, 1), (3,))]
            ),
        ],
        SMALL_PRODUCT,
        LARGE_PRODUCT,
        BAD_PRODUCTS,
        peer=lambda torch: matmul_op,
    ),
    Row(
        "outer",
        np.outer,
        [Call(floats(33), floats(31)), Call(floats(1), floats(257)), Call(floats(0), floats(32))],
        *(Call(floats(rows), floats(columns)) for rows, columns in (SMALL, LARGE)),
        [Bad(Call(floats(2, 2), floats(2)), ValueError, "must both be vectors")],
    ),
    Row(
        "einsum",
        np.einsum,
        [
            Call("bhqd,bhkd->bhqk", floats(2, 3, 33, 5), floats(2, 3, 31, 5)),
            Call("ij,jk", floats(3, 257), floats(257, 2)),
            Call("ii", floats(5, 5)),
            Call("iji->ji", floats(3, 2, 3)),
            Call("ba", floats(2, 3)),
            Call("i,j->ij", floats(3), floats(32)),
            Call("ij, ij -> i", floats(3, 4), floats(3, 4)),
            Call("ij,ij->ij", floats(3, 1), floats(1, 4)),
            Call("ij,jk->ik", floats(3, 1), floats(4, 2)),
            Call("ij,jk->ik", floats(3, 0), floats(0, 2)),
            Call("...ij,...jk", floats(2, 1, 3, 4), floats(5, 4, 2)),
            Call("a...b,b->...", floats(2, 3, 4), floats(4)),
            Call("bn,anm,bm->ba", floats(2, 5), floats(3, 5, 4), floats(2, 4)),
            Call(",i->", floats(), floats(3)),
            Call("ijk,kjj->ik", floats(2, 3, 4), floats(4, 3, 3)),
        ],
        Call("bqd,bkd->bqk", floats(2, 16, 32), floats(2, 16, 32)),
        Call("bqd,bkd->bqk", floats(16, 256, 64), floats(16, 256, 64)),
        [
            Bad(Call("ij,jk", floats(2, 3)), ValueError, "a term for each"),
            Bad(Call("i", floats(2, 3)), ValueError, "a letter an axis"),
            Bad(Call("ij->k", floats(2, 3)), ValueError, "must name letters of the operands"),
            Bad(Call("ij,jk", floats(2, 3), floats(4, 2)), ValueError, "axis 'j'"),
        ],
    ),
]
