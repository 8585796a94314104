"""Threads, forks and signals. On a Python without the GIL these also show that the engines need none."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ttml
from tests.engines.scripts import run_script
from ttml import device
from ttml.device import settings


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def third():
    return float((ttml.ones(1, dtype=ttml.bfloat16) / 3).item())


def test_settings_belong_to_their_thread():
    inside, leave = threading.Event(), threading.Event()

    def in_float64():
        with ttml.numerics("float64"):
            inside.set()
            leave.wait()
            return third()

    with ThreadPoolExecutor(1) as pool:
        exact = pool.submit(in_float64)
        inside.wait()
        rounded = third()
        leave.set()
        assert (exact.result(), rounded) == (1 / 3, 0.333984375)
        with ttml.numerics("float64"):
            assert pool.submit(third).result() == rounded


def test_a_thread_that_starts_inside_a_block_follows_it_to_its_end():
    with ThreadPoolExecutor(1) as pool:
        with ttml.numerics("float64"):
            assert pool.submit(third).result() == 1 / 3
        assert pool.submit(third).result() == 0.333984375


def test_a_dry_run_belongs_to_its_thread():
    with device.dry_run():
        assert in_a_new_thread(third) == 0.333984375


def test_threads_compute_side_by_side(engine):
    x = ttml.tensor(np.arange(40_000, dtype=np.float32).reshape(200, 200))

    def wrong_results(i):
        return sum(not np.array_equal(((x + i) * 2).to_numpy(), (x.to_numpy() + i) * 2) for _ in range(300))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(wrong_results, range(3))) == [0, 0, 0]


FEWER_THREADS = """
import numpy as np, ttml
from ttml import device
from ttml.device import settings

@device.Kernel
def summed_softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return (powers / powers.sum(axis=-1, keepdims=True)).sum(axis=0)

values = np.random.default_rng(0).normal(size=(600, 500)).astype(np.float32)
x = device.from_numpy(values)
for _ in range(30):
    summed_softmax(x + x)
before = settings.thread_count()
{fall}
assert settings.thread_count() < before
for _ in range(30):
    np.testing.assert_allclose(summed_softmax(x + 0.0).to_numpy()[0], summed_softmax.function(values), rtol=1e-4)
"""
needs_two_cores = pytest.mark.skipif(settings.thread_count() < 2, reason="needs two cores")


@needs_two_cores
def test_the_thread_count_may_fall_after_the_first_op(engine):
    result = run_script(FEWER_THREADS.format(fall="settings.limit_threads(1)"), TTML_ENGINE=engine, TTML_NUM_THREADS="")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forking_beside_a_thread_that_runs_ops(engine):
    result = run_script(
        """
import itertools, os, signal, threading, warnings, numpy as np
from ttml import device
warnings.filterwarnings("ignore", ".*is multi-threaded, use of fork")

def product(rows):
    x = device.from_numpy(np.ones((rows, 300), np.float32))
    return (device.matmul(x, x, transpose_b=True) + 1).to_numpy().min()

def busy():
    for rows in itertools.count():  # each is planned and compiled afresh
        if done:
            return
        product(200 + rows % 200)

done = False
product(200)
thread = threading.Thread(target=busy)
thread.start()
statuses = []
for _ in range(20):
    if not os.fork():
        signal.alarm(20)
        os._exit(int(product(199) != 301))
    statuses.append(os.wait()[1])
    if any(statuses):
        break
done = True
assert not any(statuses)
""",
        TTML_ENGINE=engine,
    )
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_no_ctrl_c_is_swallowed_in_a_training_loop(engine):
    result = run_script(
        """
import signal, sys, numpy as np, ttml
swallowed = []
sys.unraisablehook = swallowed.append
signal.signal(signal.SIGALRM, signal.default_int_handler)
model = ttml.modules.Sequential(ttml.modules.LinearLayer(8, 8), ttml.modules.LinearLayer(8, 8))
optimizer = ttml.optimizers.create_optimizer({"type": "SGD", "lr": 1e-4}, model.parameters())

def step():
    optimizer.zero_grad()
    ttml.gelu(model(ttml.ones(1, 1, 4, 8))).reshape(-1).mean().backward()
    optimizer.step()

step(), step()
for delay in np.linspace(1e-4, 1e-3, 400):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        while not swallowed:
            step()
    except KeyboardInterrupt:
        pass
    assert not swallowed, swallowed[0].object
""",
        TTML_ENGINE=engine,
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_a_scope_belongs_to_its_thread():
    with device.profile() as profile, device.scopes.named("here"):
        in_a_new_thread(third)
    assert {each.module for each in profile.programs} == {""}


def test_backward_passes_in_several_threads_add_up(engine):
    x, interval = ttml.ones(3, requires_grad=True), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: [(x * 1).sum().backward() for _ in range(300)], range(3)))
    finally:
        sys.setswitchinterval(interval)
    assert x.grad.tolist() == [900] * 3
