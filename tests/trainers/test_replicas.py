"""`SFTTrainer` on data-parallel chips and ranks, against one chip."""

import functools
from pathlib import Path

import numpy as np
import pytest

import ttml
from tests.models.small import llama
from tests.trainers.test_mpi import needs_mpi, on_two_ranks
from ttml.datasets import Batch, InMemoryDataloader, causal_lm_collate_fn
from ttml.datasets.dataloader import upload
from ttml.pretrained import save_pretrained
from ttml.trainers import SFTConfig, SFTTrainer
from ttml.trainers.app.assembly import _split_over_chips

SGD = {"type": "SGD", "lr": 0.5}


@pytest.fixture(autouse=True)
def closed_afterwards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    ttml.close_device_mesh()


def uneven_labels(batch_size=4, accumulated=2, validation_rows=4):
    """The second half of a batch has few labels, or none, and the last validation batch has one example."""
    rng = np.random.default_rng(0)
    examples = [{"input_ids": rng.integers(0, 20, length).tolist()} for length in [9, 8, 2, 3, 7, 9, 1, 1, 5]]
    loader = functools.partial(InMemoryDataloader, examples, functools.partial(causal_lm_collate_fn, seq_len=8))
    config = SFTConfig(max_steps=3, gradient_accumulation_steps=accumulated, log_interval=0, save_interval=0)
    trainer = SFTTrainer(
        llama().to(ttml.float32), loader(batch_size), loader(validation_rows, drop_last=False), config, SGD
    )
    trainer.train()
    return [trainer.metrics["loss"], trainer.metrics["val_loss"]]


def batch_norm():
    """The running mean after one step on examples 0 to 3, where example `n` is all `n`."""

    def collate(rows):
        images = upload(np.ones((1, 1, 2, 2)) * rows[:, None, None, None], ttml.float32)
        return Batch(images, images)

    model, loader = ttml.modules.BatchNorm2d(1), InMemoryDataloader(np.arange(4.0), collate, 4)
    config = SFTConfig(max_steps=1, log_interval=0)
    SFTTrainer(model, loader, loader, config, SGD, compute_loss_func=lambda y, batch: y.mean()).train()
    return model.running_mean.tensor.item()


@pytest.mark.parametrize("cut", [(4, 2, 4), (2, 4, 2), (2, 4, 1)])
def test_every_label_weighs_the_same_however_the_data_is_cut(engine, cut):
    assert uneven_labels(*cut) == pytest.approx(uneven_labels(8, 1, 9), abs=1e-4)


def test_chips_weigh_labels_as_one_does_and_share_statistics():
    expected = uneven_labels(8, 1, 9)
    ttml.open_device_mesh(ttml.Mesh((2, 1), ("dp", "tp")))
    assert uneven_labels() == pytest.approx(expected, abs=1e-4)
    assert batch_norm() == pytest.approx(0.05)
    with pytest.raises(ValueError, match="batch_size 3 does not divide over 2 data-parallel chips"):
        uneven_labels(3)


@needs_mpi
def test_ranks_weigh_labels_as_one_does_and_share_statistics():
    status, printed = on_two_ranks(f"""
from tests.trainers.test_replicas import batch_norm, uneven_labels
np.testing.assert_allclose(uneven_labels(), {uneven_labels(8, 1, 9)}, atol=1e-4)
np.testing.assert_allclose(batch_norm(), 0.05, atol=1e-6)
""")
    assert status == 0, printed


def test_a_llama_that_is_split_over_chips_exports_whole():
    whole = llama(vocab_size=22)
    save_pretrained(whole, None, "whole")
    ttml.open_device_mesh(ttml.Mesh((1, 2), ("dp", "tp")))
    save_pretrained(_split_over_chips(whole), None, "split")
    assert Path("split/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
