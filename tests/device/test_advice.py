"""Each piece of advice is held against the profile of a step that took it."""

from functools import partial

import pytest

import ttml
from benchmarks import card_figures
from benchmarks.card_figures import llama_22m, step
from tests.device import training
from ttml import device
from ttml.device.card import ledger
from ttml.models import RunnerType
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig


@pytest.fixture(autouse=True)
def dry_on_a_p150():
    with device.configure(card="p150"), ledger.unlimited(), device.dry_run():
        yield


def about(word, profile):
    found = [each for each in profile.advice() if word in each.text]
    return found[0] if found else None


def test_a_causal_mask():
    masked, plain = (step(llama_22m, 16, 2048, mask) for mask in (True, False))
    assert masked.advice()[0] == about("mask", masked)
    assert about("mask", masked).seconds == pytest.approx(masked.wall_seconds - plain.wall_seconds, rel=0.01)
    assert about("mask", plain) is None


def test_a_program_on_few_cores():
    short, long = step(llama_22m, 256, 64), step(llama_22m, 64, 256)
    advice = about("RoPE runs on 2 of 110 cores", short)
    assert "4 times as long" in advice.text
    assert advice.seconds == pytest.approx(short.wall_seconds - long.wall_seconds, rel=0.04)
    assert step(llama_22m, 32, 512).wall_seconds > long.wall_seconds


def test_longer_sequences_are_not_advised_if_attention_loses_what_rope_gains():
    assert step(llama_22m, 16, 1024).wall_seconds > (profile := step(llama_22m, 32, 512)).wall_seconds
    assert about("RoPE", profile) is None


def test_a_frozen_embedding():
    def frozen():
        model = card_figures.nanogpt()
        model.tok_emb.weight.tensor.requires_grad = False
        return model

    trained, fixed = step(card_figures.nanogpt, 64, 256), step(frozen, 64, 256)
    assert about("Freeze", trained).seconds == pytest.approx(trained.wall_seconds - fixed.wall_seconds, rel=0.05)


def test_biases():
    def build(bias):
        return NanoGPT(NanoGPTConfig(vocab_size=96, block_size=256, n_embd=384, n_layer=2, n_head=6, linear_bias=bias))

    biased, plain = (step(partial(build, bias), 64, 256) for bias in (True, False))
    assert about("Biases", biased).seconds == pytest.approx(biased.wall_seconds - plain.wall_seconds, rel=0.1)
    assert about("Biases", plain) is None


def test_clipping():
    model = llama_22m()
    with device.profile() as plain:
        training.backward(model, context=2048)
    training.adamw(model).zero_grad()
    with device.profile() as clipped:
        training.backward(model, context=2048)
        ttml.core.clip_grad_norm(model.parameters(), 1.0)
    assert about("Clipping", clipped).seconds == pytest.approx(clipped.wall_seconds - plain.wall_seconds, rel=0.01)


def test_padding():
    def gelu(*shape):
        x = ttml.zeros(shape, dtype=ttml.bfloat16)
        with device.profile() as profile:
            ttml.gelu(x)
        return profile

    padded, packed = gelu(4096, 1, 1, 1024), gelu(1, 1, 4096, 1024)
    saving = about("(4096, 1, 1, 1024) are padded", padded).seconds
    assert saving == pytest.approx(padded.wall_seconds - packed.wall_seconds, rel=0.01)
    assert packed.advice() == []


def test_recomputation_when_it_does_not_fit():
    kept = step(card_figures.tinyllama, 10, 2048)
    recomputed = step(partial(card_figures.tinyllama, runner_type=RunnerType.MemoryEfficient), 10, 2048)
    assert not kept.fits and recomputed.fits and about("Recompute", recomputed) is None
    _, seconds, saved = about("Recompute", kept)
    assert saved == pytest.approx(kept.peak_dram_bytes - recomputed.peak_dram_bytes, rel=0.1)
    assert seconds == pytest.approx(kept.wall_seconds - recomputed.wall_seconds, rel=0.05)
    assert about("not enough", kept) is None


def test_recomputation_that_is_not_enough():
    with device.configure(card="n150"):
        assert not step(partial(card_figures.tinyllama, runner_type=RunnerType.MemoryEfficient), 30, 2048).fits
        assert "Recompute" in about("not enough", step(card_figures.tinyllama, 30, 2048)).text


def test_small_programs_wait_for_the_host():
    x = ttml.zeros(32, 32, dtype=ttml.bfloat16)
    with device.profile() as profile:
        for _ in range(100):
            x + x
    assert profile.wall_seconds == pytest.approx(100 * 21e-6, rel=0.01)
    assert about("trace", profile).seconds == pytest.approx(profile.wall_seconds - profile.seconds)


def test_a_notebook_gets_a_table_in_which_names_stay_text():
    x = ttml.zeros(32, 32, dtype=ttml.bfloat16)
    with device.profile() as profile:
        device.Kernel(lambda x: x + 1, "<b>mine</b>")(x.value)
        ttml.gelu(x)
    page = profile._repr_html_()
    assert page.count("<tr>") == 3 and "<td>&lt;b&gt;mine&lt;/b&gt;</td>" in page and "<b>" not in page
    assert [each.basis for each in profile.programs] == ["default", "measured"]


def test_an_empty_profile_has_no_time_and_no_advice():
    with device.profile() as profile:
        pass
    assert (profile.wall_seconds, profile.advice()) == (0, [])
    assert "0 programs" in str(profile) and "0 programs" in profile._repr_html_()
