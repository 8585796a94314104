"""A launch may return before it has run. Nothing that a program can see may depend on that."""

import os
import signal

import numpy as np
import pytest

pytest.importorskip("llvmlite", reason="the llvm engine needs the [jit] extra")

import ttml
from tests.engines.scripts import run_script
from ttml import device
from ttml.device.ops.copies import copy_into
from ttml.device.tensor.buffer import Buffer
from ttml.device.tensor.pool import pool
from ttml.models import nanogpt


@pytest.fixture(autouse=True)
def on_llvm():
    with device.configure(engine="llvm"):
        yield


def trained():
    ttml.manual_seed(1)
    model = nanogpt.NanoGPT(nanogpt.NanoGPTConfig(vocab_size=50, block_size=48, n_embd=96, n_layer=2, n_head=3))
    optimizer = ttml.optimizers.create_optimizer({"type": "AdamW"}, model.parameters())
    for ids in np.random.default_rng(0).integers(50, size=(12, 8, 49), dtype=np.uint32):
        logits = model(ttml.Tensor.from_numpy(ids[:, None, None, :-1]))
        ttml.ops.loss.cross_entropy_loss(logits, ttml.Tensor.from_numpy(ids[:, 1:])).backward()
        optimizer.clip_and_step(1.0)
        optimizer.zero_grad()
    return {name: each.to_numpy() for name, each in model.named_parameters()}


def test_training_gives_the_bits_of_waiting_at_each_launch(monkeypatch):
    queued, make = trained(), Buffer.__init__
    monkeypatch.setattr(Buffer, "__init__", lambda *given: pool.settle() or make(*given))
    np.testing.assert_equal(queued, trained())


def test_more_launches_than_the_queue_holds():
    x = device.from_numpy(np.zeros((100, 100), np.float32))
    for _ in range(1000):
        x = x + 1.0
    assert (x.to_numpy() == 1000).all()


@pytest.mark.parametrize("interrupt", [lambda: device.from_numpy(np.zeros((400, 400), np.float32)), pool.release])
def test_a_freed_operand_is_not_touched_until_it_has_been_read(interrupt):
    for _ in range(20):
        x = device.from_numpy(np.ones((400, 400), np.float32))
        y = device.matmul(x, x) + x
        del x
        interrupt()
        assert (y.to_numpy() == 401).all()


def test_an_upload_that_a_launch_overwrites_is_waited_for():
    for _ in range(20):
        x, into = (device.from_numpy(np.ones((400, 400), np.float32)) for _ in range(2))
        assert (copy_into(into, device.matmul(x, x)).to_numpy() == 400).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forking_and_exiting_with_launches_waiting():
    result = run_script("""
import os, warnings, numpy as np
from ttml import device
warnings.filterwarnings("ignore", ".*is multi-threaded, use of fork")  # Python 3.12 says it of any process with workers
x = device.from_numpy(np.ones((400, 400), np.float32))
for _ in range(10):
    y = device.matmul(x, x) + x
    if not os.fork():
        os._exit(not (y.to_numpy() == 401).all())
    assert os.wait()[1] == 0
y = device.matmul(x, x) + x
""")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_frees_no_memory_that_a_waiting_launch_uses():
    result = run_script("""
import signal, sys, numpy as np
from ttml import device
in_finalizers = []
sys.unraisablehook = lambda error: in_finalizers.append(error.exc_type)
signal.signal(signal.SIGALRM, signal.default_int_handler)
x = device.from_numpy(np.ones((300, 300), np.float32))
device.matmul(x, x) + x
for delay in np.linspace(1e-4, 1e-3, 300):
    in_finalizers.clear()
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        while not in_finalizers:
            device.matmul(x, x) + x + x + x + x
    except KeyboardInterrupt:
        pass
    unrelated = np.full((300, 300), 7, np.float32)
    assert ((device.matmul(x, x) + x).to_numpy() == 301).all() and (unrelated == 7).all()
""")
    assert (result.returncode, result.stderr) == (0, "")


def test_threads_that_launch_first_at_once_share_one_queue():
    result = run_script(
        """
import threading, numpy as np
from concurrent.futures import ThreadPoolExecutor
from ttml import device
from ttml.device.engines.llvm import commands
from ttml.device.ops.attention import AttentionOptions, attention
x, together = device.from_numpy(np.ones((8, 8, 64, 32), np.float32)), threading.Barrier(4)
def attend(_):
    together.wait()
    return attention(x, x, x, AttentionOptions(), keep=False)[0].to_numpy()
np.testing.assert_allclose(list(ThreadPoolExecutor(4).map(attend, range(4))), 1, rtol=1e-5)
assert commands.sender.cache_info().misses == 1
""",
        TTML_CACHE="off",
    )
    assert (result.returncode, result.stderr) == (0, "")
