"""Random formulas, so that no way of sharing an engine's scratch memory overwrites a value that is still needed."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ttml import device
from ttml.device import Kernel
from ttml.device.ops import views

# All are exact in float32, so any engine must give NumPy's own bits.
STEPS = [
    lambda a, b, c: a + b,
    lambda a, b, c: a - 3,
    lambda a, b, c: np.maximum(a, b),
    lambda a, b, c: np.minimum(a, 7),
    lambda a, b, c: np.where(c > 0, a, b),
    lambda a, b, c: np.where(c != 5, a, b),
    lambda a, b, c: np.where(c < 0, a, np.float32(0)),
    lambda a, b, c: np.where(a == a, a + 1, c),
    lambda a, b, c: (a.view(np.uint32) & 0xFFF00000).view(np.float32),
    lambda a, b, c: a - b.max(axis=-1, keepdims=True),
]
recent = st.integers(1, 4)
formulas = st.lists(st.tuples(st.integers(0, len(STEPS) - 1), recent, recent, recent), min_size=1, max_size=8)


def kernel_of(formula, results):
    def function(*operands):
        values = list(operands)
        for step, *back in formula:
            values.append(STEPS[step](*(values[-each] for each in back)))
        return tuple(values[-each] for each in results)

    return function


def upload(array, padding):
    """With `padding`, the rows lie apart in memory."""
    wider = device.from_numpy(np.pad(array, [(0, 0), (0, padding)]))
    return views.slice_dim(wider, 1, 0, array.shape[1])


def operands_of(width):
    shapes = (9, width), (1, width), (9, width), (9, width)
    return [np.random.default_rng(n).integers(-20, 20, shape).astype(np.float32) for n, shape in enumerate(shapes)]


@settings(max_examples=60)
@given(formulas, st.lists(recent, min_size=1, max_size=3), st.sampled_from([5, 70]), st.sampled_from([0, 3]))
def test_any_formula_gives_what_numpy_gives(engine, formula, results, width, padding):
    function, arrays = kernel_of(formula, results), operands_of(width)
    found = Kernel(function, "test").several(*(upload(each, padding) for each in arrays))
    for result, expected in zip(found, function(*arrays), strict=True):
        np.testing.assert_array_equal(result.to_numpy(), np.broadcast_to(expected, result.shape))


@settings(max_examples=60)
@given(formulas, st.sampled_from([2, 3]), st.sampled_from([16, 80]), st.sampled_from([0, 3]))
def test_any_formula_may_overwrite_an_operand(engine, formula, overwritten, width, padding):
    function, arrays = kernel_of(formula, [1]), operands_of(width)
    tensors = [upload(each, padding) for each in arrays]
    result = Kernel(function, "test")(*tensors, out=tensors[overwritten])
    np.testing.assert_array_equal(result.to_numpy(), np.broadcast_to(function(*arrays)[0], result.shape))


def test_where_may_choose_a_view_of_its_own_condition(engine):
    def function(x):
        mask = x > 0
        return np.where(mask, mask.view(np.uint8), np.uint8(3))

    array = operands_of(70)[0]
    result = Kernel(function, "test")(device.from_numpy(array))
    np.testing.assert_array_equal(result.to_numpy(), np.where(array > 0, 1, 3))


def test_where_may_overwrite_what_it_does_not_choose(engine):
    condition, _, a, b = operands_of(80)
    out = device.from_numpy(b)
    Kernel(lambda c, a, b: np.where(c > 0, a, b), "test")(*map(device.from_numpy, (condition, a)), out, out=out)
    np.testing.assert_array_equal(out.to_numpy(), np.where(condition > 0, a, b))
