"""A profile, a memory limit or a deep queue changes no bit."""

import contextlib

import numpy as np
import pytest

import ttml
from tests import poison
from tests.engines.scripts import run_script
from tests.ops.running import run, tensors
from tests.ops.table import TABLE
from ttml import device, modules
from ttml.device import settings
from ttml.device.runtime.capture import capture
from ttml.device.runtime.launch import allocate
from ttml.device.tensor.pool import pool
from ttml.device.tensor.spec import make_spec

WATCHERS = {"profile": device.profile, "card": lambda: device.configure(card="n150")}


def strided(tensor):
    """The same values, as every other element of a wider tensor."""
    if not tensor.shape:
        return tensor
    spaced = ttml.tensor(np.repeat(tensor.to_numpy(), 2, -1), tensor.dtype)[..., ::2]
    return spaced.detach().requires_grad_(tensor.requires_grad)


def bits(row, call, dtype):
    ttml.manual_seed(0)
    results, grads = run(row, call, [strided(each) for each in tensors(call, call.arrays(), dtype)])
    return [each.to_numpy().tobytes() for each in (*results, *grads)]


@pytest.mark.parametrize("row", TABLE, ids=lambda row: row.name)
def test_the_op_table_on_strided_inputs(engine, row, monkeypatch):
    for call, dtype in zip(row.samples, (ttml.float32, ttml.bfloat16), strict=False):
        plain = bits(row, call, dtype)
        for name, watcher in WATCHERS.items():
            with watcher():
                assert bits(row, call, dtype) == plain, name
        if engine == "llvm":
            with monkeypatch.context() as patched:
                patched.setattr(poison, "least_work", 10**6)
                assert bits(row, call, dtype) == plain, "deep queue"


def test_poisoning_does_not_wait_for_the_queue(monkeypatch):
    if not settings.has_llvmlite():
        pytest.skip("the llvm engine needs the [jit] extra")
    with device.configure(engine="llvm"):
        ttml.ones(1).item()
        with monkeypatch.context() as patched:
            patched.setattr(pool, "settle", lambda: pytest.fail("an allocation waited"))
            unwritten = allocate(make_spec((1,), ttml.float32))
        assert np.isnan(unwritten.item())


@pytest.mark.parametrize("watcher", WATCHERS)
def test_the_sum_of_a_slice(engine, watcher, rng):
    x = ttml.tensor(rng.normal(size=(64, 500)))
    plain, launches = capture(lambda: x[:, :300].sum())
    with WATCHERS[watcher]():
        watched, watched_launches = capture(lambda: x[:, :300].sum())
    assert watched.item() == plain.item()
    assert [each.plan.job for each in watched_launches] == [each.plan.job for each in launches]


def test_a_reshape_takes_card_memory_as_the_first_op_too():
    result = run_script(
        """
import ttml
from ttml import device
x = ttml.ones(384, 32, dtype=ttml.bfloat16)
with device.configure(card="n150"):
    kept = [x.reshape(32, 384)]
    used = lambda: device.get_memory_view().total_bytes_allocated_per_bank
    print(used())
    kept.append(x.reshape(32, 384))
    print(used())
""",
        TTML_ENGINE="numpy",
    )
    assert result.stdout.split() == ["4096", "6144"], result.stderr


@pytest.mark.parametrize("watcher", [contextlib.nullcontext, device.profile])
def test_a_write_in_place_spares_a_copy_that_only_the_card_made(engine, watcher):
    with watcher():
        x = ttml.zeros(4, 64)
        before = device.reshape(x.value, (8, 32))
        x[1] = 5
        assert not before.to_numpy().any() and x.sum().item() == 320


def test_changing_a_setting_keeps_the_plans():
    layer, x = modules.LinearLayer(8, 8), ttml.ones(1, 1, 4, 8)
    _, first = capture(layer, x)
    with ttml.numerics("hardware"):
        _, other = capture(layer, x)
    _, again = capture(layer, x)
    assert [each.plan for each in again] == [each.plan for each in first] != [each.plan for each in other]
