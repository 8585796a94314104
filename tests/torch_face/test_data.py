"""`torch.utils.data`."""

import multiprocessing
import os
from collections import namedtuple

import numpy as np
import pytest

import ttml.torch as torch
from ttml.torch.utils import data

Pair = namedtuple("Pair", "tensor name")

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(autouse=True)
def forking(monkeypatch):
    """These data sets hold lambdas, which only a fork can hand to a worker."""
    context = multiprocessing.get_context("fork")
    monkeypatch.setattr(multiprocessing, "get_context", lambda method=None: context)


class Items(data.Dataset):
    def __init__(self, make):
        self.make = make

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return self.make(index)


def listed(loader):
    return [batch.tolist() for batch in loader]


def test_items_are_stacked_place_by_place():
    items = Items(lambda n: {"pair": Pair(torch.full((2,), n), str(n)), "rest": (np.float32([n]), n / 2, n > 0)})
    batch = next(iter(data.DataLoader(items, 2)))
    assert batch["pair"].tensor.tolist() == [[0, 0], [1, 1]] and list(batch["pair"].name) == ["0", "1"]
    assert [each.tolist() for each in batch["rest"]] == [[[0], [1]], [0, 0.5], [False, True]]


@pytest.mark.parametrize("drop_last", [False, True])
def test_workers_give_the_batches_that_one_process_gives(drop_last, engine):
    def batches(workers):
        options = {"num_workers": workers, "drop_last": drop_last, "generator": torch.Generator().manual_seed(0)}
        loader = data.DataLoader(Items(lambda n: torch.tensor(n) * 2), 4, True, **options)
        found = listed(loader)
        assert len(loader) == len(found) == 3 - drop_last
        return found

    assert batches(0) == batches(2) != [[0, 2, 4, 6], [8, 10, 12, 14], [16, 18]][: 3 - drop_last]


def test_each_worker_and_pass_draws_its_own_numbers():
    loader = data.DataLoader(Items(lambda n: torch.rand(()) + np.random.rand()), 10 // 2, num_workers=2)
    assert len({value for _ in range(2) for batch in listed(loader) for value in batch}) == 20


def test_workers_share_out_an_iterable():
    class Stream(data.IterableDataset):
        def __iter__(self):
            info = data.get_worker_info()
            return iter(range(7) if info is None else range(info.id, 7, info.num_workers))

    assert listed(data.DataLoader(Stream(), 3)) == [[0, 1, 2], [3, 4, 5], [6]]
    assert listed(data.DataLoader(Stream(), 3, num_workers=2)) == [[0, 2, 4], [1, 3, 5], [6]]


def test_a_workers_failure_is_raised_and_no_worker_is_left():
    before = set(multiprocessing.active_children())
    with pytest.raises(ZeroDivisionError):
        listed(data.DataLoader(Items(lambda n: 1 / (n - 5)), num_workers=2))
    with pytest.raises(RuntimeError, match="stopped with status 3"):
        listed(data.DataLoader(Items(lambda n: os._exit(3)), num_workers=1))
    next(iter(data.DataLoader(Items(int), num_workers=2)))
    assert set(multiprocessing.active_children()) == before


def test_splits_of_tensors_cover_the_data_once():
    whole = data.TensorDataset(torch.arange(10), torch.arange(10) * 2)
    parts = data.random_split(whole, [0.75, 0.25])
    assert list(map(len, parts)) == [8, 2]
    rows = [torch.stack(batch, 1).tolist() for part in parts for batch in data.DataLoader(part, 8, shuffle=True)]
    assert sorted(rows[0] + rows[1]) == [[n, 2 * n] for n in range(10)]
    assert (parts[0] + parts[1])[-1][0] == parts[1].indices[1]


def test_samplers():
    torch.manual_seed(0)
    assert next(iter(data.RandomSampler(range(3), replacement=True, num_samples=10**10))) in range(3)
    assert np.mean(list(data.WeightedRandomSampler(torch.tensor([1, 3]), 4000))) == pytest.approx(0.75, abs=0.03)
    assert sorted(data.SubsetRandomSampler([5, 1, 3])) == [1, 3, 5]
    shares = [list(data.DistributedSampler(range(5), 2, rank)) for rank in range(2)]
    assert len(shares[0]) == len(shares[1]) == 3 and {*shares[0], *shares[1]} == set(range(5))
    with pytest.raises(ValueError, match="shuffle and sampler"):
        data.DataLoader(range(3), shuffle=True, sampler=[0])
