"""What bfloat16 alone would round away: accumulated gradients and updates in place."""

import copy
import gc
import pickle

import numpy as np
import pytest

import ttml
from tests.autograd.support import Scale, leaf, values
from ttml import checkpointing, device
from ttml.modules import LinearLayer

HALF_STEP = 2.0**-8


def error(got, expected):
    return np.linalg.norm(got.to_numpy() - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("route", ["backward", "add_grad", "one graph"])
def test_a_gradient_of_many_terms_is_rounded_once(engine, rng, route):
    w = leaf(np.ones(64), ttml.bfloat16)
    terms = [ttml.tensor(row, ttml.bfloat16) for row in rng.normal(1, 1, (1024, 64))]
    if route == "one graph":
        sum((w * each).float().sum() for each in terms).backward()
    for each in terms if route != "one graph" else ():
        (w * each).backward() if route == "backward" else w.add_grad(each.value)
    assert w.grad.dtype is ttml.bfloat16
    assert error(w.grad, sum(each.to_numpy().astype(float) for each in terms)) < HALF_STEP


def test_hardware_numerics_keep_the_cards_sums(engine):
    with device.configure(numerics="hardware"):
        w = leaf([1.0], ttml.bfloat16)
        for _ in range(600):
            (w * 1.0).backward()
            w.data.add_(0.001)
        assert values(w) == [1] and values(w.grad)[0] <= 512


def test_a_second_micro_batch_holds_no_second_set_of_gradients(engine):
    layers = [LinearLayer(256, 256) for _ in range(12)]
    peaks = []
    gc.collect()
    for _ in range(3):
        with device.profile() as profile:
            x = ttml.ones(1, 1, 32, 256, dtype=ttml.bfloat16)
            for layer in layers:
                x = layer(x)
            x.backward()
        peaks.append(profile.peak_dram_bytes)
    assert max(peaks[1:]) <= peaks[0] + 6 * 256 * 256 * 2  # half a set: activations, a term and a sum


def test_a_failed_pass_says_when_it_had_added_to_earlier_gradients():
    early, late = leaf([1.0]), leaf([2.0])
    (late * 1.0).backward()
    with pytest.raises(TypeError) as failure:
        (Scale.apply(early, 1.0, None) * late).backward()
    assert "added to 1 earlier gradients" in failure.value.__notes__[0]


def lerp(w):
    with ttml.no_grad():
        w.lerp_(ttml.full(w.shape, 2.0), 0.001)


def through_data(w):
    w.data.mul_(0.999).add_(ttml.full(w.shape, 2.0, dtype=ttml.bfloat16), alpha=0.001)


def by_operators(w):
    w.data *= 0.999
    w.data += 0.002


def by_rows(w):
    for row in range(2):
        w.data[row] *= 0.999
        w.data[row] += 0.002


def through_views(w):
    with ttml.no_grad():
        w.T.mul_(0.999)
        w.view(-1)[:].add_(0.002)


@pytest.mark.parametrize("update", [lerp, through_data, by_operators, by_rows, through_views])
@pytest.mark.parametrize("requires_grad", [True, False])
def test_updates_in_place_add_up(engine, update, requires_grad):
    w = ttml.ones(2, 3, dtype=ttml.bfloat16, requires_grad=requires_grad)
    for _ in range(200):
        update(w)
    assert w.dtype is ttml.bfloat16
    np.testing.assert_allclose(w.to_numpy(), 2 - 0.999**200, rtol=HALF_STEP)


def test_one_update_gives_what_the_op_gives(engine, rng):
    x, y = (ttml.tensor(rng.normal(size=500), ttml.bfloat16) for _ in range(2))
    assert values(x.clone().add_(y)) == values(x + y)


def test_new_values_leave_nothing_of_earlier_updates(engine):
    w = ttml.ones(2, dtype=ttml.bfloat16)
    for overwrite in w.zero_, lambda: w.sub_(w.clone()), lambda: w.assign(ttml.zeros(2)):
        w.fill_(1).add_(0.003)
        overwrite()
        assert values(w.mul_(1000)) == [0, 0]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))])
def test_a_copy_goes_on_from_where_the_updates_stood(engine, copied):
    w = ttml.ones(1, dtype=ttml.bfloat16).add_(0.003)
    twin = copied(w)
    assert values(w) == [1] and values(w.add_(0.003)) == values(twin.add_(0.003)) == [1 + 2 * HALF_STEP]


def test_the_card_holds_only_the_bfloat16_values(engine):
    w = ttml.ones(256, 256, dtype=ttml.bfloat16)
    peaks = []
    gc.collect()
    for numerics in "hardware", "default":
        with device.configure(numerics=numerics), device.profile() as profile:
            for _ in range(2):
                w.mul_(0.999)
        peaks.append(profile.peak_dram_bytes)
    assert peaks[0] == peaks[1]


def test_a_moving_average_resumes_exactly(engine, rng, tmp_path):
    start, targets = rng.normal(size=200), [ttml.tensor(row) for row in rng.normal(size=(40, 200))]
    straight, resumed = ttml.tensor(start, ttml.bfloat16), ttml.zeros(200, dtype=ttml.bfloat16)
    for step, target in enumerate(targets):
        if step == 20:
            checkpointing.save_checkpoint(tmp_path / "average", model_params={"average": straight})
            checkpointing.load_checkpoint(tmp_path / "average", {"average": resumed})
        straight.lerp_(target, 0.001)
        resumed.lerp_(target, 0.001)
    assert values(resumed) == values(straight) != values(ttml.tensor(start, ttml.bfloat16))


def test_updates_through_an_index_array_add_up(engine):
    w, ids = ttml.ones(3, 2, dtype=ttml.bfloat16), ttml.tensor([2, 0])
    for _ in range(100):
        w[ids] += 0.001
    assert w[:, 0].tolist() == pytest.approx([1.1, 1, 1.1], abs=0.005)
