"""`torch.save` and `torch.load`."""

import argparse
import io
import json
import random
import zipfile
from collections import OrderedDict, deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import ttml.torch as torch
from ttml.torch import nn

LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
NESTED = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(LEAVES, inner))


def again(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


@given(NESTED)
def test_plain_values_come_back(value):
    assert repr(again(value)) == repr(value)


def test_tensors_and_the_other_things_in_checkpoints_come_back():
    tensors = [torch.randn(2, 3).T, torch.randn(2).bfloat16(), torch.tensor(3), torch.ones(0, 2) > 0]
    others = [argparse.Namespace(lr=0.1), Path("a/b"), torch.device("cpu"), torch.int32, np.float64(0.1), {1}]
    others += [deque([1], 2), SimpleNamespace(a=1)]
    found = again(OrderedDict(a=tensors, b=others, c=np.arange(3) / 7, d=tensors[0]))
    assert [each.dtype for each in found["a"]] == [each.dtype for each in tensors]
    assert all(map(torch.equal, found["a"], tensors)) and found["d"] is found["a"][0]
    assert found["b"] == others and found["c"].tolist() == [0, 1 / 7, 2 / 7]


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.activation = nn.Linear(3, 3), nn.Linear(3, 3), nn.functional.gelu
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.activation(self.first(x)))


def test_a_whole_model_needs_its_class_to_be_allowed():
    model, x = Tied(), torch.randn(2, 3)
    with pytest.raises(ValueError, match=r"Tied.*safe_globals"):
        again(model)
    with torch.serialization.safe_globals([Tied]):
        found = again(model)
    assert torch.equal(found(x), model(x)) and torch.equal(again(model, weights_only=False)(x), model(x))
    assert len(list(found.parameters())) == 3 and isinstance(found.first.weight, nn.Parameter)


@pytest.mark.parametrize("name", ["subprocess:run", "this:s", "ttml.torch.nn.init:np.load", "ttml.modules.lora:Any"])
def test_a_file_cannot_reach_other_code(name):
    data = safetensors.numpy.save({}, {"ttml_nesting": json.dumps(["global", name])})
    with pytest.raises(ValueError, match="import or define"):
        torch.load(io.BytesIO(data), weights_only=False)


def test_a_pickle_or_a_cut_file_gets_a_message(tmp_path):
    with zipfile.ZipFile(tmp_path / "old.pt", "w") as archive:
        archive.writestr("archive/data.pkl", "")
    with pytest.raises(ValueError, match="pickle from PyTorch"):
        torch.load(tmp_path / "old.pt")
    torch.save(torch.ones(100), tmp_path / "cut.pt")
    with pytest.raises(ValueError, match="cut short"):
        torch.load(io.BytesIO((tmp_path / "cut.pt").read_bytes()[:-8]))


def test_a_failed_save_leaves_the_earlier_file(tmp_path):
    torch.save(1, tmp_path / "state.pt")
    with pytest.raises(TypeError, match="lambda"):
        torch.save({"schedule": lambda step: 1}, tmp_path / "state.pt")
    with pytest.raises(TypeError, match="draws is a Random"):
        torch.save({"draws": random.Random()}, tmp_path / "state.pt")
    assert torch.load(tmp_path / "state.pt") == 1


def test_a_file_under_the_home_folder_is_checked_for_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    torch.save({"weight": torch.ones(100)}, "~/model.pt")
    assert torch.load("~/model.pt")["weight"].sum().item() == 100
    (tmp_path / "model.pt").write_bytes((tmp_path / "model.pt").read_bytes()[:-40] + bytes(40))
    with pytest.raises(ValueError, match="damaged"):
        torch.load("~/model.pt")


def test_saving_through_a_link_keeps_the_link(tmp_path):
    (tmp_path / "last.pt").symlink_to("state.pt")
    torch.save(1, tmp_path / "last.pt")
    assert torch.load(tmp_path / "state.pt") == 1


def test_a_whole_optimizer_goes_on_with_its_model():
    model = nn.Linear(2, 1)
    model, optimizer = again((model, torch.optim.Adam(model.parameters(), 1.0)), weights_only=False)
    before = model.bias.item()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    assert model.bias.item() == pytest.approx(before - 1, abs=1e-4)
