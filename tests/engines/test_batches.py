"""`map_over_batch` gives what its function gives on the whole batch."""

import contextlib
import itertools
import sys

import numpy as np
import pytest

import ttml
from ttml import device
from ttml.device import DataType, settings
from ttml.device.engines.numpy import batches
from ttml.device.ops.creation import empty
from ttml.device.ops.linalg import matmul
from ttml.device.runtime import context
from ttml.device.runtime.capture import capture, map_over_batch


@pytest.mark.parametrize("part", [(1,), (4,), (2, 1), (1, 3)])
def test_parts_shared_operands_and_temporaries(backend, part, rng, monkeypatch):
    monkeypatch.setattr(batches, "SHORTEST_PASS", 0)
    shapes = []

    def two_products(shift, x, absent, out, weight):
        shapes.append(x.shape[: len(part)])
        first = matmul(x + shift, weight)
        matmul(first * 2.0 + x, weight, bias=first, out=out)

    x, weight = rng.integers(-3, 4, (32 * settings.thread_count(), 3, 5, 9)), rng.integers(-3, 4, (9, 9))
    given, shared = (device.from_numpy(each, DataType.FLOAT32) for each in (x, weight))
    out = empty(x.shape, DataType.FLOAT32)
    map_over_batch(two_products, (1.0,), part, (given, None, out), (shared,))
    first = (x + 1) @ weight
    np.testing.assert_array_equal(out.to_numpy(), (first * 2 + x) @ weight + first)
    for_each_thread = (len(x) // min(settings.thread_count(), 4), 3)[: len(part)]
    assert shapes == [for_each_thread if backend == "numpy" else part]


def attend(query, key):
    return ttml.scaled_dot_product_attention(query, key, key, is_causal=True, enable_gqa=True)


@pytest.mark.parametrize(
    ("op", "shapes"),
    [(attend, [(4, 4, 150, 24), (4, 2, 150, 24)]), (ttml.conv2d, [(16, 5, 19, 19), (7, 5, 3, 3)])],
)
def test_a_profile_sees_three_programs_and_changes_no_job(engine, op, shapes, rng):
    arrays = [rng.normal(size=shape) for shape in shapes]

    def results():
        inputs = [ttml.tensor(each, ttml.bfloat16, requires_grad=True) for each in arrays]
        y = op(*inputs)
        y.backward(gradient=y.detach())
        return [each.to_numpy() for each in (y, *(each.grad for each in inputs))]

    with device.profile() as profile:
        watched, launches = capture(results)
    names = [each.name.partition("_")[0] for each in profile.programs if each.name not in ("typecast", "add")]
    assert names == ["attention" if op is attend else "conv2d"] * 3
    plain, expected = capture(results)
    assert [each.plan for each in launches] == [each.plan for each in expected]
    np.testing.assert_equal(plain, watched)


def test_ctrl_c_anywhere_in_a_capture_leaves_launches_running(engine):
    x = device.from_numpy(np.ones(4, np.float32))
    for point in itertools.count():
        passed = itertools.count()

        def interrupt(frame, event, _, point=point, passed=passed):
            """Python looks for signals as a function starts, and after a built-in returns."""
            if event in ("call", "c_return") and frame.f_globals is vars(context) and next(passed) == point:
                raise KeyboardInterrupt

        steps = None
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            steps = capture(x.__neg__, run=False)[1]
        sys.setprofile(None)
        assert (-x).to_numpy().tolist() == [-1] * 4
        if steps:
            break
    assert point > 0
