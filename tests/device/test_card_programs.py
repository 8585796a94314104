"""What ops declare that the card would launch, allocate and keep."""

import gc

import numpy as np
import pytest

import ttml
from ttml import device
from ttml.device.runtime import on_card
from ttml.device.runtime.capture import capture

TILE = 2048  # bytes of bfloat16


@pytest.fixture(autouse=True)
def no_garbage():
    gc.collect()


def in_use():
    view = device.get_memory_view()
    return view.num_banks * view.total_bytes_allocated_per_bank


def leaves(*shapes):
    return [ttml.zeros(shape, dtype=ttml.bfloat16, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("context", [32, 128, 512, 4096])
def test_attention_is_three_programs_with_no_scores_in_dram(context):
    with device.dry_run():
        q, k, v = leaves((2, 6, context, 64), (2, 6, context, 64), (2, 6, context, 64))
        before, one = in_use(), 2 * 6 * context * 64 * 2
        with device.profile() as profile:
            y = ttml.ops.attention.scaled_dot_product_attention(q, k, v)
            kept = in_use() - before
            y.backward(gradient=q.detach())
    assert [each.name for each in profile.programs] == ["attention", "attention_backward_q", "attention_backward_kv"]
    assert kept == 2 * one  # the result, and a float32 tile of statistics for each row of tiles
    assert profile.peak_dram_bytes - before == 6 * one  # those, three gradients and the rows' sums
    assert in_use() - before == 4 * one


@pytest.mark.parametrize(("masked", "score_tiles", "tiles_each"), [(False, 8 * 9 // 2, 4), (True, 8 * 8, 5)])
def test_attention_reads_keys_and_values_again_for_each_row(masked, score_tiles, tiles_each):
    with device.dry_run(), ttml.no_grad():
        q, k, mask = leaves((1, 4, 256, 64), (1, 2, 256, 64), (1, 1, 256, 256))
        with device.profile() as profile:
            ttml.ops.attention.scaled_dot_product_attention(q, k, k, mask if masked else None)
    (program,) = profile.programs
    assert (program.cores, program.bytes) == (4 * 8, (4 * score_tiles * tiles_each + 4 * 8 * 2) * TILE)


def test_a_convolution_keeps_no_patches():
    with device.dry_run():
        x, weight = leaves((48, 32, 32, 32), (96, 32, 3, 3))
        before = in_use()
        with device.profile() as profile:
            ttml.conv2d(x, weight, padding=1)
    assert [each.name for each in profile.programs] == ["conv2d"]
    assert profile.peak_dram_bytes - before == 48 * 96 * TILE


def test_a_copy_that_only_the_card_makes_costs_the_host_nothing():
    x = device.from_numpy(np.ones((384, 64)), ttml.bfloat16)
    before = in_use()
    with device.profile() as profile:
        y, launches = capture(device.reshape, x, (64, 384))
        del x
        assert in_use() == before
    assert ([each.name for each in profile.programs], launches) == (["untilize", "tilize"], [])
    assert (y + y).to_numpy().min() == 2


def test_a_declaration_replaces_the_jobs_and_is_called_only_when_watched():
    kept = []

    def doubled_on_card(y, x):
        scratch, saved = (on_card.temporary((384, 32), ttml.bfloat16) for _ in range(2))
        on_card.run("first", [x], [scratch, saved], units=3)
        on_card.run("second", [scratch], [y])
        kept.extend([saved, on_card.keep(y)])

    @on_card.declared_by(doubled_on_card)
    def doubled(x):
        return x * 4 - x - x

    x = device.from_numpy(np.ones((384, 32)), ttml.bfloat16)
    assert doubled(x).to_numpy().min() == 2 and not kept
    before = in_use()
    with device.profile() as profile:
        assert doubled(x).to_numpy().min() == 2
    assert [(each.name, each.cores) for each in profile.programs] == [("first", 3), ("second", 12)]
    assert (profile.peak_dram_bytes - before, in_use() - before) == (3 * 12 * TILE, 2 * 12 * TILE)
    kept.clear()
    assert in_use() == before


def test_a_declared_result_that_does_not_fit_is_refused():
    with device.configure(card="n150"), device.dry_run():
        (q,) = leaves((1024, 32, 2048, 64))  # 8 GiB
        before = in_use()
        with pytest.raises(device.OutOfMemoryError, match="out of DRAM"):
            ttml.ops.attention.scaled_dot_product_attention(q, q, q)
        assert in_use() == before


def test_the_host_does_not_compute_a_result_that_the_card_refuses():
    x, weight = leaves((1, 1, 1, 1), (64, 1, 1, 1))
    with device.configure(card="n150"), pytest.raises(device.OutOfMemoryError):
        ttml.conv2d(x, weight, padding=2**15)  # 512 GiB
