"""A launch may return before it has run. Nothing that a program can see may depend on that."""

import os

import numpy as np
import pytest

pytest.importorskip("llvmlite", reason="the llvm engine needs the [jit] extra")

import ttml
from tests.engines.scripts import run_script
from ttml import device
from ttml.device.ops.copies import copy_into
from ttml.device.pool import pool
from ttml.models import nanogpt


@pytest.fixture(autouse=True)
def deep_queue(monkeypatch):
    """Poisoning a block waits for the queue, so the other tests never let it grow."""
    monkeypatch.setattr(pool, "poison", False)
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


def test_training_gives_the_bits_of_waiting_at_each_launch():
    queued = trained()
    pool.poison = True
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
import os, numpy as np
from ttml import device
x = device.from_numpy(np.ones((400, 400), np.float32))
for _ in range(10):
    y = device.matmul(x, x) + x
    if not os.fork():
        os._exit(not (y.to_numpy() == 401).all())
    assert os.wait()[1] == 0
y = device.matmul(x, x) + x
""")
    assert (result.returncode, result.stderr) == (0, "")
