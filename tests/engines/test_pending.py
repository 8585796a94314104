"""On `numpy` a product may return before it has run. Nothing that a program can see may depend on that."""

import signal

import pytest

from tests.engines.scripts import run_script
from ttml.device import settings

pytestmark = pytest.mark.skipif(settings.thread_count() < 2, reason="needs two cores")

# In a process of its own, since nothing is left pending once `llvm` has run.
EVERY_PRODUCT_WAITS = """
import numpy as np, pytest, ttml
from ttml import device
from ttml.device.engines.numpy import blas, matmul, pending
matmul.PENDING_WORK, matmul.THREADED_WORK, matmul.HEAD_START = 0, 1_000_000, 100_000

def filled(value, side=50):
    return device.from_numpy(np.full((side, side), value, np.float32))
"""


def check(text):
    result = run_script(EVERY_PRODUCT_WAITS + text, TTML_ENGINE="numpy", TTML_NUM_THREADS="")
    assert (result.returncode, result.stderr) == (0, "")


def test_training_gives_the_bits_and_the_profile_of_waiting_at_each_launch():
    check("""
from ttml.models import nanogpt

def trained():
    ttml.manual_seed(1)
    model = nanogpt.NanoGPT(nanogpt.NanoGPTConfig(vocab_size=50, block_size=80, n_embd=64, n_layer=2, n_head=2))
    optimizer = ttml.optimizers.create_optimizer({"type": "AdamW"}, model.parameters())

    def step(ids):
        logits = model(ttml.Tensor.from_numpy(ids[:, None, None, :-1]))
        ttml.ops.loss.cross_entropy_loss(logits, ttml.Tensor.from_numpy(ids[:, 1:])).backward()
        optimizer.clip_and_step(1.0)
        optimizer.zero_grad()

    *batches, last = np.random.default_rng(0).integers(50, size=(5, 4, 81), dtype=np.uint32)
    for ids in batches:
        step(ids)
    with device.profile() as profile:
        step(last)
    return [each.to_numpy() for each in model.parameters().values()], [each.name for each in profile.programs]

overlapped, add = trained(), pending.add
pending.add = lambda *given: add(*given) or pending.settle()
np.testing.assert_equal(overlapped, trained())
""")


def test_memory_that_a_pending_product_uses_is_left_alone():
    check("""
from ttml.device.ops.copies import copy_into
counts = lambda: [each["num_threads"] for each in blas.libraries().info()]
before, two = counts(), filled(2)
for side in 50, 200:
    x = filled(1, side) * 1
    y = device.matmul(x, x)
    del x
    others = [device.full((side, side), 7.0, device.DataType.FLOAT32) for _ in range(3)]  # which would take its block
    assert (y.to_numpy() == side).all()

x = filled(1)
y = device.matmul(x, x)
assert pending._pending
copy_into(x, two)
assert (y.to_numpy() == 50).all()

y = device.matmul(x, x)
copy_into(y, two)
assert (y.to_numpy() == 2).all()

for x in ttml.ones(50, 50) * 1, ttml.tensor(np.ones((50, 50), np.float32)):
    y, block = x @ x, x.value.buffer.block
    x[0] = 5
    assert x.value.buffer.block is block and (y.to_numpy() == 50).all()

from ttml.device.tensor.pool import pool
del x, y, others
held = pool.held
for _ in range(100):
    device.matmul(two, two + 1)
assert pool.held <= held + 10 * two.spec.block_bytes

results = [device.matmul(two, two) for _ in range(20)]
assert len(pending._pending) <= pending.MOST_PENDING
assert all((each.to_numpy() == 200).all() for each in results) and counts() == before
""")


def test_a_worker_s_error_reaches_the_reader():
    check("""
import threading
real, failed = np.matmul, threading.Event()

def failing(*given):
    if threading.current_thread() is not threading.main_thread():
        failed.set()
        raise MemoryError
    real(*given)

x, np.matmul = filled(1, 200), failing
y = device.matmul(x, x)
assert failed.wait(60)
with pytest.raises(MemoryError):
    y.to_numpy()
np.matmul = real
assert (device.matmul(x, x).to_numpy() == 200).all()
""")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_spoils_no_product_that_has_returned():
    check("""
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
x, bias = filled(1, 150), filled(3, 150)
y = device.matmul(x, x, bias=bias)
for delay in np.linspace(1e-5, 5e-4, 200):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        while True:
            y = device.matmul(x, x, bias=bias)
            y + 1
    except KeyboardInterrupt:
        assert (y.to_numpy() == 153).all()
""")


@pytest.mark.skipif(not settings.has_llvmlite(), reason="the llvm engine needs the [jit] extra")
def test_llvm_reads_a_product_that_was_pending():
    check("""
x = filled(1)
for _ in range(2):
    y = device.matmul(x, x)
    with device.configure(engine="llvm"):
        assert ((y + 1).to_numpy() == 51).all()
""")
