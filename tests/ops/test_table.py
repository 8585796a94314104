"""Values, dtypes, gradients and errors of every row of the op table."""

import inspect

import numpy as np
import pytest

import ttml
from tests.ops.running import TOLERANCES, assert_close, differentiable, held_as, reference, run, tensors, upstream
from tests.ops.table import TABLE
from ttml import device
from ttml.ops import flat

each_row = pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)


def in_float64(row, call, arrays):
    with device.configure(engine="numpy", numerics="float64"):
        results, grads = run(row, call, tensors(call, arrays))
        return [each.to_numpy() for each in results], [each.to_numpy() for each in grads]


def expected_dtypes(row, arrays, expected, dtype):
    if expected.dtype.kind == "f":
        follows_inputs = not row.float32 and any(array.dtype.kind == "f" for array in arrays)
        return [dtype if follows_inputs else ttml.float32]
    if expected.dtype.kind == "b":
        return [ttml.bool]
    return [ttml.int32, ttml.uint32] if row.name.startswith("ops.") else [ttml.int32]


def check(row, calls, dtype, layout=ttml.Layout.TILE):
    """Results against the reference, and gradients against those in float64, which differences vouch for."""
    ttml.manual_seed(0)
    cases = [(call, held_as(dtype, call.arrays())) for call in calls]
    ran = [run(row, call, tensors(call, arrays, dtype, layout)) for call, arrays in cases]
    for number, ((call, arrays), (results, grads)) in enumerate(zip(cases, ran, strict=True)):
        print("sample", number)
        for result, expected in zip(results, reference(row, call, arrays), strict=True):
            assert result.dtype in expected_dtypes(row, arrays, expected, dtype)
            assert_close(result.to_numpy(), expected, TOLERANCES[dtype], row.random)
        if grads and not row.random:
            for grad, expected in zip(grads, in_float64(row, call, arrays)[1], strict=True):
                assert grad.dtype is dtype
                assert_close(grad.to_numpy(), expected, 4 * TOLERANCES[dtype])


@each_row
def test_float32(engine, row):
    check(row, row.samples, ttml.float32)


@each_row
def test_bfloat16(engine, row):
    check(row, row.samples[:2], ttml.bfloat16)


@each_row
def test_row_major(engine, row):
    check(row, row.samples[:1], ttml.float32, ttml.Layout.ROW_MAJOR)


@each_row
def test_on_tiles_with_poisoned_padding(row):
    with device.configure(engine="tiles"):
        check(row, row.samples[:2], ttml.float32)


@pytest.mark.parametrize("row", differentiable(), ids=lambda row: row.name)
def test_gradients_match_differences_of_the_reference(row, rng):
    step = 1e-6
    for number, call in enumerate(row.samples):
        arrays = call.arrays()
        results, grads = in_float64(row, call, arrays)
        weights = upstream(results)
        wanted = [place for place, each in enumerate(call.inputs) if each.grad]
        if not any(result.dtype.kind == "f" for result in results):
            assert not grads
            continue
        for place, grad in zip(wanted, grads, strict=True):
            assert grad.shape == arrays[place].shape
            if not grad.size:
                continue
            direction = rng.uniform(-1, 1, grad.shape)
            moved = (
                [x + sign * step * direction if at == place else x for at, x in enumerate(arrays)] for sign in (1, -1)
            )
            ahead, behind = (reference(row, call, [np.asarray(x) for x in each]) for each in moved)
            changes = [
                np.subtract(a, b, out=np.zeros(a.shape), where=a != b) * w
                for a, b, w in zip(ahead, behind, weights, strict=True)
                if a.dtype.kind == "f"
            ]
            slope = sum(change.sum() for change in changes) / (2 * step)
            assert (grad * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-6), (
                f"sample {number}, input {place}"
            )


@pytest.mark.parametrize("row", [row for row in TABLE if row.bad], ids=lambda row: row.name)
def test_bad_input_is_refused(engine, row):
    for bad in row.bad:
        with pytest.raises(bad.error, match=bad.pattern):
            bad.call.bind(row.op, tensors(bad.call, bad.call.arrays()))()


def public_ops():
    """Every flat function, and every function of tt-train's op modules. Collectives have tests of their own."""
    names = {name for name, value in vars(flat).items() if inspect.isfunction(value)}
    for family in set(ttml.ops.__all__) - {"distributed"}:
        member = getattr(ttml.ops, family)
        if inspect.ismodule(member):
            own = [name for name, value in vars(member).items() if getattr(value, "__module__", 0) == member.__name__]
            listed = getattr(member, "__all__", [name for name in own if not name.startswith("_")])
            names |= {f"ops.{family}.{name}" for name in listed if inspect.isfunction(getattr(member, name))}
        elif inspect.isfunction(member):
            names.add(f"ops.{family}")
    return names


def test_every_public_op_has_a_row():
    assert {"add", "ops.binary.add", "ops.rand"} <= public_ops()
    assert sorted(public_ops() - {row.name for row in TABLE}) == []
