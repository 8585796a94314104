"""Index forms, and the dtypes and values of mixed operands, against PyTorch."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttml

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("engine")

ITEMS = [-1, 1, slice(None), slice(1, None), slice(0, 9, 2), None, True, False, [1, 0], [], [True, False]]
ITEMS += map(np.array, [1, True, [1], [[1], [0]], [True, False, True], np.eye(3, 4, dtype=bool)])


def given_to(library, value):
    return library.tensor(value) if isinstance(value, np.ndarray) else value


def indexed(library, key):
    """What a key reads, its gradient, a write through it, and whether the result is a view."""
    key = tuple(given_to(library, item) for item in key)
    values = np.arange(72, dtype=np.float32).reshape(2, 3, 4, 3)
    x, written, viewed = library.tensor(values, requires_grad=True), library.tensor(values), library.tensor(values)
    try:
        read = x[key]
    except IndexError:
        return None
    read.sum().backward()
    written[key] = read.detach() * 2
    viewed[key].add_(1)
    return tuple(read.shape), [each.tolist() for each in (read, x.grad, written, viewed)]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(ITEMS), min_size=1, max_size=4), st.integers(0, 8))
def test_index_forms(items, ellipsis_at):
    key = [*items[:ellipsis_at], ..., *items[ellipsis_at:]] if ellipsis_at <= len(items) else items
    if (expected := indexed(torch, key)) is not None:
        assert indexed(ttml, key) == expected


TENSORS = [np.array([1, 0, 1, 0], dtype) for dtype in (bool, np.uint8, np.int32)] + [np.float32([np.nan, -0.0, 2, 3])]
FUNCTIONS = {
    "add": operator.add,
    "mul": operator.mul,
    "div": operator.truediv,
    "lt": operator.lt,
    "and": operator.and_,
    "xor": operator.xor,
    "clamp": lambda x, y: x.clamp(min=y),
    "masked_fill": lambda x, y: x.masked_fill(x == x, y),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_mixed_operands(name):
    compared = 0
    for x in TENSORS:
        for y in [*(each[::-1].copy() for each in TENSORS), True, 2, 0.5]:
            try:
                expected = FUNCTIONS[name](torch.tensor(x), given_to(torch, y)).numpy()
            except (RuntimeError, TypeError):
                continue
            expected = expected.astype(np.int32) if expected.dtype == np.int64 else expected
            result = FUNCTIONS[name](ttml.tensor(x), given_to(ttml, y)).numpy()
            np.testing.assert_array_equal(result, expected, f"{x!r} with {y!r}", strict=True)
            compared += 1
    assert compared >= 12
