import dataclasses
import json
import os
import pickle
import random
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import ttml
from ttml.checkpointing import load_checkpoint, read_header, save_checkpoint
from ttml.common import schedulers
from ttml.common.data import CharTokenizer
from ttml.common.schedulers import CosineAnnealingScheduler
from ttml.common.utils import set_seed
from ttml.datasets import RandomWindows
from ttml.generation import generate
from ttml.models import WeightTyingType
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig
from ttml.optimizers import create_optimizer
from ttml.trainers import open_run, read_metrics, train
from ttml.trainers.app.metrics import Plotter

VERSION_1 = Path(__file__).parent / "version_1"
RELEASE_0_1 = Path(__file__).parent / "release_0_1"  # written by that release, which also gave the expected values


class Training:
    def __init__(self, seed=0, optimizer="AdamW", **sizes):
        set_seed(seed)
        sizes = {"n_layer": 1, "block_size": 32, "weight_tying": WeightTyingType.Enabled, **sizes}
        self.model = NanoGPT(NanoGPTConfig(vocab_size=32, n_embd=32, n_head=4, dropout=0.2, **sizes))
        self.optimizer = create_optimizer({"type": optimizer, "lr": 1e-2}, self.model.parameters())
        self.scheduler = CosineAnnealingScheduler(self.optimizer, 10)
        self.parts = {"model_params": self.model.parameters(), "optimizer": self.optimizer, "scheduler": self.scheduler}

    def run(self, steps):
        for _ in range(steps):
            batch = next(iter(RandomWindows(np.arange(200) % 32, 32, 8)))  # its seed comes from np.random
            self.optimizer.zero_grad()
            ttml.ops.loss.cross_entropy_loss(self.model(batch.input_ids), batch.labels).backward()
            self.optimizer.step()
            self.scheduler.step()
        return self

    def bits(self):
        return {name: tensor.to_numpy().tobytes() for name, tensor in self.model.parameters().items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "checkpoint.safetensors"


@pytest.mark.parametrize("optimizer", ["AdamW", "AdamWFullPrecision", "SGD"])
def test_five_steps_save_load_and_five_more_are_ten(path, optimizer):
    first = Training(0, optimizer).run(5)
    save_checkpoint(path, header={"step": np.int64(5), "note": "café"}, **first.parts)
    first.run(5)
    second = Training(1, optimizer)
    assert load_checkpoint(path, **second.parts) == read_header(path) == {"step": 5, "note": "café"}
    assert second.run(5).bits() == first.bits()


def test_every_generator_is_restored_but_only_with_an_optimizer(path):
    def draws():
        context = ttml.autograd.AutoContext.get_instance()
        return random.random(), np.random.randn(), context.next_seed(), ttml.init.normal()((4,)).to_numpy().tolist()

    training = Training()
    draws()  # leaves NumPy with a spare Gaussian
    save_checkpoint(path, **training.parts)
    expected = draws()
    load_checkpoint(path, model_params=training.model.parameters())
    assert all(new != old for new, old in zip(draws(), expected, strict=True))
    load_checkpoint(path, **training.parts)
    assert draws() == expected


def test_weights_keep_their_dtype_and_tied_ones_are_stored_once(path):
    tied = ttml.tensor([1.5, 2], dtype=ttml.bfloat16)
    save_checkpoint(path, model_params={"a": tied, "b": tied, "c": ttml.tensor(0.1), "d": ttml.tensor([2**24 + 1])})
    stored = {name: (array.dtype.name, array.tolist()) for name, array in load_file(path).items()}
    assert stored == {
        "model/a": ("bfloat16", [1.5, 2]),
        "model/c": ("float32", float(np.float32(0.1))),
        "model/d": ("int32", [2**24 + 1]),
    }
    (ordinary := path.with_name("ordinary")).touch()
    assert path.stat().st_mode == ordinary.stat().st_mode


def test_a_checkpoint_moves_between_engines(path, engine):
    with ttml.device.configure(engine="tiles"):
        loaded = Training(1)
    saved = Training().run(1)
    save_checkpoint(path, **saved.parts)
    with ttml.device.configure(engine="tiles" if engine == "numpy" else "numpy"):
        load_checkpoint(path, **loaded.parts)
        bits = loaded.bits()
    assert bits == saved.bits()
    assert loaded.model.tok_emb.weight.tensor is loaded.model.fc.weight.tensor


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"n_layer": 2}, r"missing NanoGPT/blocks/1/.* and 8 more"),
        ({"bias": False}, r"extra .*ln1/beta"),
        ({"block_size": 64}, r"misshapen NanoGPT/pos_emb/weight \(\[1, 1, 32, 32\] in the file, \[1, 1, 64, 32\] here"),
        ({"optimizer": "SGD"}, "does not fit this optimizer"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(path, other, message):
    save_checkpoint(path, **Training().run(1).parts)
    target = Training(1, **other)
    before = target.bits()
    with pytest.raises(ValueError, match=message):
        load_checkpoint(path, **target.parts)
    assert (target.bits(), target.optimizer.get_steps()) == (before, 0)


def test_a_missing_scheduler_undoes_the_optimizer(path):
    saved, target = Training().run(1), Training(1)
    save_checkpoint(path, model_params=saved.model.parameters(), optimizer=saved.optimizer)
    with pytest.raises(ValueError, match="without the scheduler"):
        load_checkpoint(path, **target.parts)
    assert target.optimizer.get_steps() == 0


@given(st.floats(0, 1, exclude_max=True))
def test_a_file_cut_short_anywhere_is_refused(tmp_path, share):
    whole = (VERSION_1 / "model.safetensors").read_bytes()
    (cut := tmp_path / "cut").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match="cut short"):
        read_header(cut)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "not a ttml checkpoint"),
        ({"format": "ttml-checkpoint", "version": "3"}, "format version 3"),
        ({"format": "ttml-checkpoint", "version": "1", "records": "[]"}, "damaged metadata"),
    ],
)
def test_foreign_files_are_refused(tmp_path, metadata, message):
    save_file({"x": np.ones(2)}, tmp_path / "foreign", metadata)
    with pytest.raises(ValueError, match=message):
        load_checkpoint(tmp_path / "foreign")


def test_a_failed_save_leaves_the_earlier_checkpoint(path):
    save_checkpoint(path, header={"step": 1})
    with pytest.raises(FloatingPointError, match="model/w is not finite"):
        save_checkpoint(path, model_params={"w": ttml.tensor([np.nan], dtype=ttml.bfloat16)})
    with pytest.raises(TypeError, match="a set cannot be saved"):
        save_checkpoint(path, header={"step": {2}})
    large, limits = {"w": ttml.tensor(np.ones(1 << 20))}, resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) is signal.SIG_IGN  # so the limit fails a write, as a full disk does
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="earlier checkpoint there is whole"):
            save_checkpoint(path, model_params=large)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_header(path) == {"step": 1}
    assert os.listdir(path.parent) == [path.name]


def test_a_run_saved_in_format_version_1_opens_and_resumes(tmp_path, monkeypatch):
    """Never make this fixture again: it stands for the files that users have. It has learned its corpus by heart."""
    with safe_open(VERSION_1 / "model.safetensors", "numpy") as file:
        assert (file.metadata()["version"], json.loads(file.metadata()["records"])["header"]["step"]) == ("1", 80)
    model, tokenizer = open_run(VERSION_1)
    assert "".join(generate(model, tokenizer, "til", 9, temperature=0)) == "e tile ti"

    monkeypatch.setattr(Plotter, "is_available", staticmethod(lambda: False))
    (corpus := tmp_path / "corpus.txt").write_text("tile " * 100)
    copy = shutil.copytree(VERSION_1, tmp_path / "run")
    train(out=copy, resume=True, overrides={"data_path": str(corpus), "max_steps": 81})
    assert read_metrics(copy)[-1]["step"] == 81
    assert read_metrics(copy)[-1]["loss"] < 0.2


def test_a_run_of_the_first_release_resumes_with_its_optimizer_s_state(tmp_path, monkeypatch, engine):
    monkeypatch.setattr(Plotter, "is_available", staticmethod(lambda: False))
    (corpus := tmp_path / "corpus.txt").write_text("to be, or not to be. " * 40)
    copy = shutil.copytree(RELEASE_0_1 / "run", tmp_path / "run")
    train(out=copy, resume=True, overrides={"data_path": str(corpus), "max_steps": 8})
    expected = [3.463669, 3.43049, 3.28173, 3.16148, 3.021818, 2.859458, 2.680203, 2.530126]
    assert [record["loss"] for record in read_metrics(copy)] == pytest.approx(expected, abs=1e-4)


def test_a_loop_s_checkpoint_of_the_first_release_resumes_its_momentum_and_schedule():
    model = ttml.modules.BatchNorm2d(1).to(ttml.float32)
    optimizer = create_optimizer({"type": "SGD", "lr": 1.0, "momentum": 0.5}, model.parameters())
    parts = [schedulers.LinearScheduler(optimizer, 0.5, 1, 2), schedulers.LambdaScheduler(optimizer, lambda t: 0.5**t)]
    scheduler = schedulers.SequentialScheduler(optimizer, parts, [2, 9])
    with pytest.warns(UserWarning, match="saved without BatchNorm2d/running_mean"):
        header = load_checkpoint(RELEASE_0_1 / "loop.safetensors", model.parameters(), optimizer, scheduler)
    model(ttml.arange(4.0).reshape(4, 1, 1, 1)).mean().backward()
    optimizer.step()
    scheduler.step()
    assert (header, model.bias.tensor.item(), optimizer.get_lr()) == ({"shape": [1, 2], "step": 3}, -4.3125, 0.25)


@given(st.floats(0, 1, exclude_max=True))
def test_damage_anywhere_is_found_and_nothing_is_loaded(path, share):
    save_checkpoint(path, {"step": 1}, **Training().run(1).parts)
    contents = bytearray(path.read_bytes())
    contents[int(share * len(contents))] ^= 1
    path.write_bytes(contents)
    target = Training(1)
    before = target.bits()
    with pytest.raises(ValueError, match=r"damaged|cut short"):
        load_checkpoint(path, **target.parts)
    assert target.bits() == before


def test_parameters_bring_their_module_s_buffers(path, engine):
    saved, loaded, images = ttml.modules.BatchNorm2d(2), ttml.modules.BatchNorm2d(2), ttml.randn(4, 2, 3, 3) + 9
    saved(images)
    save_checkpoint(path, model_params=saved.parameters())
    load_checkpoint(path, dict(loaded.parameters()))
    assert not loaded.running_mean.tensor.to_numpy().any()
    load_checkpoint(path, loaded.parameters())
    saved.eval(), loaded.eval()
    assert np.array_equal(loaded(images).to_numpy(), saved(images).to_numpy())


def test_a_mask_may_hold_infinities_and_a_path_may_begin_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    save_checkpoint("~/x", model_params={"mask": ttml.tensor([0, -np.inf])}, display_progress=True)
    load_checkpoint("~/x", {"mask": (mask := ttml.ones(2))}, display_progress=True)
    assert (mask.to_numpy().tolist(), os.listdir()) == ([0, -np.inf], ["x"])
    with pytest.raises(FloatingPointError):
        save_checkpoint("~/x", model_params={"w": ttml.tensor([np.inf], requires_grad=True)})


def test_a_file_that_the_library_cannot_read_back_replaces_nothing(path, monkeypatch):
    def write_a_long_header(arrays, staged, metadata):  # as safetensors 0.5 does, past 100 MB
        staged.write_bytes((10**8 + 8).to_bytes(8, "little") + b"{}")

    save_checkpoint(path, {"step": 1})
    monkeypatch.setattr("ttml.core.tensor_files.save_file", write_a_long_header)
    with pytest.raises(OSError, match="earlier checkpoint there is whole"):
        save_checkpoint(path, {"step": 2})
    assert read_header(path) == {"step": 1}


def test_a_header_keeps_its_types(path):
    config = NanoGPTConfig(weight_tying=WeightTyingType.Enabled)
    header = {"config": config, "pair": (1, [2, (3,)]), "ids": {1: "a"}, "own": {"__ttml__": 1}, "at": Path("x")}
    save_checkpoint(path, header | {"tokenizer": CharTokenizer("abc", add_padding_token=False)})
    loaded = read_header(path)
    assert loaded.pop("tokenizer").encode("cab") == [2, 0, 1]
    assert loaded == header
    assert loaded["config"].weight_tying is WeightTyingType.Enabled

    save_checkpoint(path, dataclasses.make_dataclass("Elsewhere", ["width"])(8))
    with pytest.warns(UserWarning, match="Elsewhere"):
        assert read_header(path).width == 8


def test_an_optimizer_made_of_others_is_saved_whole(path):
    class Pair:
        def __init__(self, training):
            self.inner = training.optimizer

        def get_state_dict(self):
            return {"first": {"deeper": self.inner.get_state_dict()}, "name": "pair"}

        def set_state_dict(self, state):
            self.inner.set_state_dict(state["first"]["deeper"])

    first, second = Training().run(2), Training(1)
    save_checkpoint(path, **first.parts | {"optimizer": Pair(first)})
    first.run(1)
    load_checkpoint(path, **second.parts | {"optimizer": Pair(second)})
    assert second.run(1).bits() == first.bits()


def test_a_pickle_is_named_for_what_it_is(tmp_path):
    (tmp_path / "step_1.pkl").write_bytes(pickle.dumps({"step": 1}))
    with pytest.raises(ValueError, match="a pickle, as tt-train's checkpoints are"):
        load_checkpoint(tmp_path / "step_1.pkl")


def test_in_place_updates_too_small_for_bfloat16_survive_a_checkpoint(path):
    saved, loaded = (ttml.modules.Parameter(ttml.ones(1, dtype=ttml.bfloat16)).tensor for _ in range(2))
    with ttml.no_grad():
        save_checkpoint(path, model_params={"w": saved.add_(0.003)})
        load_checkpoint(path, {"w": loaded})
        assert loaded.add_(0.003).item() == 1 + 2**-7
