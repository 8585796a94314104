import numpy as np
import pytest

from tests.models.small import deepseek, qwen3
from tests.pretrained.tiny import logits_of, random_tensors, reference_logits, write_model, write_tokenizer
from ttml import device, init
from ttml.autograd import AutoContext
from ttml.cli import main
from ttml.common.data import CharTokenizer
from ttml.device.numerics.dtypes import FLOAT32, UINT32
from ttml.generation import generate, generate_ids
from ttml.generation.decoder import Decoder
from ttml.models.llama import Llama, LlamaConfig
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig
from ttml.modules import LoraConfig, LoraModel
from ttml.pretrained import load_model, load_tokenizer


def small_gpt(context=16, **changes):
    init.manual_seed(0)
    return NanoGPT(NanoGPTConfig(32, context, n_embd=16, n_layer=2, n_head=2, **changes))


MODELS = {
    "gpt": lambda: small_gpt(270),
    "fixed positions": lambda: small_gpt(70, positional_embedding_type="fixed"),
    "llama": lambda: Llama(LlamaConfig(32, 24, 2, 4, 2, vocab_size=32, max_position_embeddings=96)),
    "qwen3": lambda: qwen3(vocab_size=32, max_position_embeddings=70),
    "deepseek": lambda: deepseek(vocab_size=32, max_seq_len=70, n_routed_experts=4, n_activated_experts=1),
    "lora": lambda: LoraModel(small_gpt(70), LoraConfig(2, target_modules=["."], lora_dropout=0.5)).model,
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("first", [1, 63, 64])
def test_each_step_to_the_end_of_the_context_gives_the_logits_of_a_plain_pass(engine, rng, name, first):
    model = MODELS[name]().to(FLOAT32)
    init.manual_seed(0)
    for parameter in model.parameters().values():
        init.normal_(parameter, 0, 0.3)
    ids = rng.integers(32, size=model.context_length)
    decoder = Decoder(model, ids[:first])
    steps = [decoder.logits.to_numpy().ravel()]
    for each in ids[first:]:
        decoder.feed(device.from_numpy([[[[each]]]], UINT32))
        steps.append(decoder.logits.to_numpy().ravel())
    assert decoder.is_full
    model.eval()
    np.testing.assert_allclose(steps, logits_of(model, ids)[first - 1 :], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "deepseek"])  # its routing is Python
def test_most_tokens_do_not_run_the_models_python(name):
    model, calls = MODELS[name](), []
    embed = model.embed
    model.embed = lambda *arguments: calls.append(1) or embed(*arguments)
    assert len(list(generate_ids(model, [1, 2], 60))) == 60
    assert len(calls) == 3


def test_a_profile_sees_replayed_steps():
    def matmuls(tokens):
        with device.profile() as profile:
            list(generate_ids(small_gpt(), [1, 2], tokens))
        return sum(program.name == "matmul" for program in profile.programs)

    assert matmuls(10) == 10 * matmuls(1)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize("length", [3, 50])
def test_greedy_ids_past_the_context_follow_its_later_half(tmp_path, kind, length):
    prompt, tensors = list(range(length)), random_tensors(kind)
    window, expected = prompt[-40:], []
    while len(expected) < 70:
        expected.append(int(reference_logits(kind, tensors, window)[-1].argmax()))
        window = [*window, expected[-1]][-20 if len(window) == 40 else 0 :]
    assert list(generate_ids(load_model(write_model(tmp_path, kind), FLOAT32), prompt, 70, 0)) == expected


def test_a_context_of_one_token():
    assert len(list(generate_ids(small_gpt(1), [1, 2], 5))) == 5


def test_a_seed_repeats_and_nothing_outside_is_touched():
    model, context = small_gpt(dropout=0.5), AutoContext.get_instance()
    state = context.get_generator_state()
    stream = generate_ids(model, [1], 30, seed=1)
    first = next(stream)
    assert context.recording and all(module.training for module in model.modules())
    assert [first, *stream] == list(generate_ids(model, [1], 30, seed=1)) != list(generate_ids(model, [1], 30, seed=2))
    assert context.get_generator_state() == state


def test_characters_come_one_at_a_time_without_special_tokens_or_padding():
    pieces = list(generate(small_gpt(), CharTokenizer("abé"), "ab", 100, 5.0, seed=0))
    assert len(pieces) == 100 and set(pieces) == set("abé")


def test_characters_of_several_tokens_are_whole_and_an_end_token_stops(tmp_path, monkeypatch):
    tokenizer = load_tokenizer(write_tokenizer(write_model(tmp_path, "gpt2")))
    drawn = [*tokenizer.encode(" naïve 🙂!"), 0, *tokenizer.encode("never")]
    monkeypatch.setattr("ttml.generation.text.generate_ids", lambda *arguments, **options: iter(drawn))
    pieces = list(generate(small_gpt(), tokenizer, "a"))
    assert "".join(pieces) == " naïve 🙂!" and "🙂" in pieces


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"prompt": []}, ValueError, "prompt is empty"),
        ({"prompt": [32]}, IndexError, "id 32 is out of range"),
        ({"tokens": -1}, ValueError, "tokens is -1"),
        ({"temperature": -1}, ValueError, "temperature is -1"),
        ({"temperature": float("nan")}, ValueError, "temperature is nan"),
        ({"top_k": 0}, ValueError, "top_k is 0"),
        ({"top_p": 0}, ValueError, "top_p is 0"),
        ({"top_p": 90}, ValueError, "top_p is 90"),
        ({"seed": -1}, ValueError, "seed is -1"),
        ({"banned": range(32)}, ValueError, "all 32 ids are banned"),
    ],
)
def test_bad_options_are_refused_at_the_call(options, error, message):
    with pytest.raises(error, match=message):
        generate_ids(small_gpt(), **{"prompt": [1]} | options)


def test_the_command_prints_the_prompt_and_what_the_call_gives(tmp_path, capsys):
    folder = write_tokenizer(write_model(tmp_path, "llama"))
    options = {"tokens": 9, "temperature": 1.5, "top_k": 20, "top_p": 0.9, "seed": 3}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert main(["generate", str(folder), "--prompt", "the fox", "--dtype", "float32", *flags]) == 0
    expected = "".join(generate(load_model(folder, FLOAT32), load_tokenizer(folder), "the fox", **options))
    assert expected and capsys.readouterr().out == f"the fox{expected}\n"

    assert main(["generate", str(folder), "--prompt", ""]) == 1
    printed = capsys.readouterr()
    assert not printed.out and printed.err.count("\n") == 1 and "prompt is empty" in printed.err
