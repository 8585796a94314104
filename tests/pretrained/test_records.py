"""From JSON Lines to a loss: labels, packing, and what a run does with them."""

import io
import json
import shutil
import unicodedata

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.models.small import deepseek
from tests.pretrained.tiny import (
    END,
    TEMPLATE,
    chat,
    logits_of,
    write_chat_model,
    write_model,
    write_records,
    write_tokenizer,
)
from tests.trainers.runs import corpus, losses, saved_bits, tiny  # noqa: F401
from ttml.cli import main
from ttml.common.data import CharTokenizer
from ttml.datasets import RecordLoader, packing, read_records
from ttml.datasets.records import Example
from ttml.device.numerics.dtypes import FLOAT32
from ttml.generation import generate, generate_batch
from ttml.models.qwen3 import Qwen3, Qwen3Config
from ttml.pretrained import load_model, load_pretrained, load_tokenizer
from ttml.trainers import SFTConfig, SFTTrainer, train

pytestmark = pytest.mark.usefixtures("corpus")
FACTS = {"fox?": "quick", "dog?": "lazy", "the brown one?": "jumps over"}
RECORDS = [{"messages": chat(*pair)} for pair in FACTS.items()]


def learned_text(path, records, tokenizer, **options):
    """Each example's text, with what the loss covers in square brackets."""
    found = read_records(write_records(path / "records.jsonl", records), tokenizer, **options)
    pieces = [zip(*each, strict=True) for record in found.examples for each in record]
    texts = ("".join(("[{}]" if kept else "{}").format(tokenizer.decode([n])) for n, kept in each) for each in pieces)
    return [text.replace("][", "") for text in texts]


def tokenizer_with(folder, template=TEMPLATE, **options):
    return load_tokenizer(write_tokenizer(write_model(folder / "model", "gpt2"), template, **options))


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"text": "the fox"}, "<s>[the fox<|end|>]"),
        ({"text": "<s>the fox<|end|>"}, "<s>[the fox<|end|>]"),
        ({"prompt": "dog:", "completion": " lazy"}, "<s>dog:[ lazy<|end|>]"),
        ({"prompt": "dog: ", "completion": "lazy", "messages": None}, "<s>dog:[ lazy<|end|>]"),
        ({"prompt": "dog:", "completion": ""}, "<s>dog:[<|end|>]"),
        ({"messages": chat("a", "a", "b", "b")}, "<s>u:a<|end|>\n<s>a:[a<|end|>]\n<s>u:b<|end|>\n<s>a:[b<|end|>]\n"),
        ({"messages": chat("a", "")}, "<s>u:a<|end|>\n<s>a:[<|end|>]\n"),
        (
            {"system": "c", "conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
            "<s>s:c<|end|>\n<s>u:a<|end|>\n<s>a:[b<|end|>]\n",
        ),
        (
            {"prompt": chat("a", "b", "c"), "completion": chat("", "d")[1:]},
            "<s>u:a<|end|>\n<s>a:b<|end|>\n<s>u:c<|end|>\n<s>a:[d<|end|>]\n",
        ),
        (
            {"messages": [*chat("a"), {"role": "Assistant ", "content": [{"type": "text", "text": "b\r\nc"}]}]},
            "<s>u:a<|end|>\n<s>a:[b\nc<|end|>]\n",
        ),
        (
            {"messages": [*chat("a"), {"role": "assistant", "content": "b", "weight": 0}, *chat("c", "d")]},
            "<s>u:a<|end|>\n<s>a:b<|end|>\n<s>u:c<|end|>\n<s>a:[d<|end|>]\n",
        ),
    ],
)
def test_the_loss_covers_the_answers_and_their_end_tokens(tmp_path, record, expected):
    assert learned_text(tmp_path, [record], tokenizer_with(tmp_path, begins=True)) == [expected]


def test_a_template_that_treats_the_last_turn_apart(tmp_path):
    thinking = TEMPLATE.replace(
        "{{ each.content }}", "{{ '(hm)' if loop.last and each.role[0] == 'a' }}{{ each.content }}"
    )
    (text,) = learned_text(tmp_path, [{"messages": chat("a", "b", "c", "d")}], tokenizer_with(tmp_path, thinking))
    assert text == "<s>u:a<|end|>\n<s>a:[b<|end|>]\n<s>u:c<|end|>\n<s>a:[(hm)d<|end|>]\n"


def test_a_template_that_drops_the_reasoning_of_earlier_turns(tmp_path):
    template = TEMPLATE.replace("each.content", "each.content if loop.last else each.content.split(')')[-1]")
    records = [{"messages": chat("a", "(hm)b", "c", "(so)d")}]
    (text,) = learned_text(tmp_path, records, tokenizer_with(tmp_path, template))
    assert text == "<s>u:a<|end|>\n<s>a:[b<|end|>]\n<s>u:c<|end|>\n<s>a:[(so)d<|end|>]\n"


def test_a_template_that_ends_a_turn_only_by_opening_the_next(tmp_path):
    tokenizer = tokenizer_with(tmp_path, TEMPLATE.replace(END, ""))
    (text,) = learned_text(tmp_path, [{"messages": chat("a", "b", "c", "d")}], tokenizer)
    assert text == "<s>u:a\n<s>a:[b\n<s>]u:c\n<s>a:[d<|end|>]"


@pytest.mark.parametrize("saved", [lambda value: value, json.dumps])
def test_a_call_is_learned_and_its_result_is_not(tmp_path, saved):
    calls = "{% if 'tool_calls' in each %}{{ each.tool_calls[0].function.arguments | tojson }}{% endif %}"
    template = "{{ tools[0].name if tools }}" + TEMPLATE.replace(END, calls + END)
    messages = [
        *chat("a"),
        {"role": "assistant", "content": None, "tool_calls": [{"function": {"arguments": saved({"x": 1})}}]},
        {"role": "tool", "content": "2"},
        {"role": "assistant", "content": "b", "tool_calls": []},
    ]
    records = [{"messages": messages, "tools": saved([{"name": "f"}])}]
    (text,) = learned_text(tmp_path, records, tokenizer_with(tmp_path, template))
    assert text == 'f<s>u:a<|end|>\n<s>a:[{"x": 1}<|end|>]\n<s>t:2<|end|>\n<s>a:[b<|end|>]\n'


def test_a_json_file_is_an_array_or_lines(tmp_path):
    tokenizer, path = tokenizer_with(tmp_path), tmp_path / "chats.JSON"
    clean = read_records(write_records(tmp_path / "a.jsonl", RECORDS), tokenizer).examples
    for text in json.dumps(RECORDS), "\n" + json.dumps(RECORDS, indent=2), "\n".join(map(json.dumps, RECORDS)):
        path.write_text(text, "utf-8-sig", newline="\r\n")
        np.testing.assert_equal(read_records(path, tokenizer).examples, clean)
    for text, message in (json.dumps([*RECORDS, {}]), "record 4: a record needs"), ("[\n{}\n{}]", "not JSON.*line 3"):
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            read_records(path, tokenizer)


def test_a_template_without_an_end_token_gets_one_and_a_base_model_stops_at_its_templates(tmp_path):
    plain = tokenizer_with(tmp_path, TEMPLATE.replace(END, "").replace("<s>", ""))
    assert learned_text(tmp_path, [{"messages": chat("a", "b", "c", "d")}], plain) == ["u:a\na:[b]\nu:c\na:[d<|end|>]"]
    base = load_tokenizer(write_chat_model(tmp_path / "base", eos_token_id=7))
    base.save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/generation_config.json").read_text())["eos_token_id"] == [7, 0]


def test_a_long_text_is_split_and_a_long_answer_is_cut_and_counted(tmp_path):
    tokenizer = tokenizer_with(tmp_path)
    assert learned_text(tmp_path, [{"text": "012345"}], tokenizer, max_length=4) == ["0[1234]", "4[5<|end|>]"]
    records = [{"prompt": "0" * asked, "completion": "11"} for asked in (2, 3, 4, 5)]
    assert learned_text(tmp_path, records, tokenizer, max_length=4) == ["00[11<|end|>]", "000[11]", "0000[1]"]
    found = read_records(tmp_path / "records.jsonl", tokenizer, 4)
    assert (found.cut, found.dropped) == (2, 1)
    with pytest.raises(ValueError, match="raise max_sequence_length"):
        read_records(tmp_path / "records.jsonl", tokenizer, 1)


def test_a_file_as_windows_or_a_mac_saves_it(tmp_path):
    tokenizer, path = (
        tokenizer_with(tmp_path),
        write_records(tmp_path / "a.jsonl", [{"messages": chat("é?", "café")}] * 2),
    )
    clean = read_records(path, tokenizer)
    path.write_text(
        unicodedata.normalize("NFD", path.read_text("utf-8")).replace("\n", " \n\n"), "utf-8-sig", newline="\r\n"
    )
    np.testing.assert_equal(read_records(path, tokenizer).examples, clean.examples)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "is not JSON"),
        ('{"question": "a", "answer": "b"}', 'needs "messages", "prompt" and "completion", or "text".*question'),
        ('{"prompt": "a"}', 'needs "messages"'),
        ('{"prompt": "a", "completion": 4}', "completion must be a string, not 4"),
        ('{"messages": "hello"}', '"messages" must be a list'),
        ('{"conversations": [{"from": "narrator", "value": "a"}]}', 'message 1 needs a "role".*narrator'),
        ('{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "must be a string.*image"),
        ('{"messages": [{"role": "assistant", "tool_calls": [{"name": "f"}]}]}', "template leaves tool_calls out"),
        ('{"messages": [{"role": "assistant", "tool_calls": [{"arguments": "{"}]}]}', '"arguments" in message 1'),
        ('{"messages": [{"role": "assistant", "tool_calls": "f()"}]}', "must be a list of objects"),
        ('{"messages": [{"role": "assistant"}]}', "content of message 1 must be a string"),
        ('{"messages": [{"role": "user", "content": "a"}]}', "nothing to learn"),
        ('{"text": "\\ud83d"}', "surrogates"),
    ],
)
def test_a_bad_record_is_named_by_its_line(tmp_path, line, message):
    (path := tmp_path / "a.jsonl").write_text(f'{{"text": "fine"}}\n\n{line}\n')
    with pytest.raises(ValueError, match=f"a.jsonl, line 3.*{message}"):
        read_records(path, tokenizer_with(tmp_path))


@pytest.mark.parametrize(
    ("template", "message"), [(None, "no chat template"), ("{{ raise_exception('no') }}", "refuses.*no")]
)
def test_a_conversation_needs_a_template_that_takes_it(tmp_path, template, message):
    with pytest.raises(ValueError, match=f"line 1: .*{message}"):
        learned_text(tmp_path, RECORDS, tokenizer_with(tmp_path, template))


@pytest.fixture(scope="module", params=["gpt2", "llama", "qwen3", "deepseek"])
def model(request, tmp_path_factory):
    if request.param == "deepseek":
        return deepseek(max_seq_len=64).to(FLOAT32)
    if request.param == "qwen3":
        return Qwen3(Qwen3Config(16, 24, 1, 2, 1, 8, 301, 64)).to(FLOAT32)
    return load_model(write_model(tmp_path_factory.mktemp("model"), request.param, pad_token_id=1), FLOAT32)


TOKENS = st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=30)


@settings(max_examples=12, deadline=None)
@given(rows=st.lists(TOKENS, min_size=1, max_size=5), packed=st.booleans())
def test_a_batch_has_the_loss_of_its_examples_alone(model, rows, packed):
    examples, alone = [], []
    for row in rows:
        ids, learned = map(np.array, zip((2, False), *row, (0, True), strict=True))
        examples.append(Example(ids, learned))
        logits = logits_of(model, ids[:-1]).astype(np.float64)
        alone += list((np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), ids[1:]])[learned[1:]])
    loader = RecordLoader(examples, 4, 40, packed)
    assert SFTTrainer(model, loader, loader, SFTConfig()).evaluate() == pytest.approx(np.mean(alone), rel=1e-5)


def test_packing_computes_a_shared_start_once_and_logits_only_for_labels(monkeypatch):
    examples = [Example(np.array([*range(40), n, n, 0]), np.arange(43) > 40) for n in range(8)]
    (batch,), (padded,) = RecordLoader(examples, 8), RecordLoader(examples, 8, packed=False)
    assert (batch.input_ids.shape, padded.input_ids.shape, batch.labels.shape) == (
        (1, 1, 1, 64),
        (8, 1, 1, 48),
        (1, 16),
    )
    monkeypatch.setattr(packing, "ROW_LENGTH", 48)
    assert next(iter(RecordLoader(examples, 8))).input_ids.shape == (2, 1, 1, 48)


def tuned(out, config="lora", records=RECORDS * 4, **changes):
    source = {"from_model": "base", "data_path": str(write_records(out.parent / "chats.jsonl", records))}
    quick = {"max_steps": 4, "dtype": "float32", "sample_tokens": 0, "lr_schedule_steps": 200, "warmup_steps": 1}
    return train(config, out=out, resume=out.exists(), overrides=source | quick | changes)


@pytest.mark.parametrize(
    "changes",
    [
        {"batching": "padded"},
        {"runner_type": "memory_efficient"},
        {"mesh_shape": [2, 1], "enable_ddp": True},
        {"mesh_shape": [2, 1], "enable_fsdp": True},
    ],
)
@pytest.mark.filterwarnings("ignore:fully_shard")  # the table's 301 rows stay whole
def test_every_layout_trains_alike(tmp_path, changes):
    write_chat_model(tmp_path / "base")
    tuned(tmp_path / "packed", lr=0.02), tuned(tmp_path / "other", lr=0.02, **changes)
    np.testing.assert_allclose(losses(tmp_path / "other"), losses(tmp_path / "packed"), rtol=1e-4)


def test_a_run_holds_whole_records_out_reports_cuts_and_resumes(tmp_path, capsys):
    write_chat_model(tmp_path / "base")
    records = [*RECORDS * 6, {"messages": chat("fox?", "x" * 200)}, {"messages": chat("x" * 200, "y")}]
    outcome = tuned(tmp_path / "whole", records=records, sample_tokens=2)
    assert "20 records: 18 to train on, 1 held out, 2 cut at 128 tokens (1 of those" in capsys.readouterr().out
    assert outcome.val_loss and outcome.sample.startswith("<s>u:") and "<s>a:" in outcome.sample
    tuned(tmp_path / "parts", records=records, max_steps=2), tuned(tmp_path / "parts", records=records)
    assert saved_bits(tmp_path / "parts") == saved_bits(tmp_path / "whole")


@pytest.mark.parametrize(("name", "message"), [("chats.jsonl.txt", "starts with a record"), ("chats.CSV", "a table")])
def test_records_under_another_name_are_plain_text_only_when_asked(tmp_path, name, message):
    write_chat_model(tmp_path / "base")
    changes = {"data_path": str(write_records(tmp_path / name, RECORDS * 4)), "max_sequence_length": 8, "max_steps": 1}
    with pytest.raises(ValueError, match=f"{message}.*batching=windows"):
        tuned(tmp_path / "refused", **changes)
    assert tuned(tmp_path / "run", batching="windows", **changes).val_loss


def test_a_run_of_the_first_release_on_json_lines_opens_and_resumes_on_windows(tmp_path):
    base, texts = write_chat_model(tmp_path / "base"), [{"text": f"the fox {n}"} for n in range(99)]
    then = {"batching": "windows", "target_modules": [r"attention\."], "max_sequence_length": 16}
    tuned(tmp_path / "whole", records=texts, **then), tuned(run := tmp_path / "run", records=texts, max_steps=2, **then)
    config = yaml.safe_load((run / "config.yaml").read_text())
    del config["training_config"]["batching"]
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(base / "tokenizer.json", run / "tokenizer")  # it copied the model's files, and heeded only this one
    unheeded = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}}
    (run / "tokenizer/tokenizer_config.json").write_text(json.dumps(unheeded))
    assert main(["generate", str(run), "--prompt", "the", "--tokens", "2"]) == 0
    tuned(run, records=texts, max_sequence_length=16)
    assert saved_bits(run) == saved_bits(tmp_path / "whole")


def test_a_tuned_model_answers_and_stops(tmp_path, capsys, monkeypatch):
    write_chat_model(tmp_path / "base")
    changes = {"target_modules": ["all-linear", "lm_head"], "lr": 0.01, "max_steps": 100, "dtype": None}
    outcome = tuned(tmp_path / "run", records=RECORDS, **changes)
    capsys.readouterr()
    for source in outcome.folder, outcome.export, outcome.adapter:
        assert main(["generate", str(source), "--chat", "--prompt", "dog?", "--temperature", "0"]) == 0
        assert capsys.readouterr().out == "lazy\n"
    model, tokenizer = load_pretrained(outcome.export)
    assert model.fc.weight.tensor.dtype is FLOAT32
    assert generate_batch(model, tokenizer, [chat(each) for each in FACTS], temperature=0) == list(FACTS.values())
    for source in outcome.export, outcome.adapter:
        again = tuned(tmp_path / f"from {source.name}", from_model=str(source), max_steps=1, dtype=None)
        assert losses(again.folder)[0] < 0.2 and bool(again.adapter) == (source is outcome.export)
        assert yaml.safe_load((again.folder / "config.yaml").read_text())["training_config"]["dtype"] == "float32"


def test_a_conversation_remembers_its_turns(tmp_path, capsys, monkeypatch):
    base = write_chat_model(tmp_path / "base")
    model, tokenizer = load_pretrained(base)
    messages = [{"role": "system", "content": "be quick"}]
    for line in "café", "dog":
        messages += chat(line)
        messages += chat("", "".join(generate(model, tokenizer, messages, 6, seed=1)))[1:]
    monkeypatch.setattr("sys.stdin", io.StringIO("cafe\u0301\r\n\ndog"))
    assert main(["generate", str(base), "--system", "be quick", "--tokens", "6", "--seed", "1"]) == 0
    assert capsys.readouterr().out == f"{messages[2]['content']}\n{messages[4]['content']}\n"
    assert main(["generate", str(base)]) == 1 and "give --prompt" in capsys.readouterr().err
    assert main(["generate", str(write_tokenizer(base)), "--chat"]) == 1
    assert "no chat template" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize("dtype", [FLOAT32, None])
@pytest.mark.parametrize("options", [{"temperature": 0}, {"temperature": 3, "top_k": 30, "seed": 5}])
def test_a_batch_of_prompts_gives_what_each_gives_alone(tmp_path, kind, dtype, options):
    ends = list(range(0, 300, 25))
    model, tokenizer = load_pretrained(write_tokenizer(write_model(tmp_path / "a", kind, eos_token_id=ends)), dtype)
    prompts = ["the", "0123456789", "a lazy dog", "0" * 25, "1"]
    alone = ["".join(generate(model, tokenizer, each, 30, **options)) for each in prompts]  # some pass the context
    assert generate_batch(model, tokenizer, prompts, 30, **options) == alone


def test_ids_of_characters_are_not_taken_for_the_models_own(tmp_path, corpus):  # noqa: F811
    tokenizer, text = load_tokenizer(write_chat_model(tmp_path / "base")), "the quick brown fox jumps over " * 99
    train(tiny(corpus, max_steps=1), out="characters")
    changes = {"data_path": "ids.bin", "max_steps": 1, "max_sequence_length": 8, "sample_tokens": 0}
    tokenizer.encode_array(text).astype("<u2").tofile("ids.bin")
    train(out="own", overrides=changes | {"from_model": "base"})
    unrelated = [tokenizer.encode(letter)[0] for letter in text]
    for source, ids in ("base", unrelated), ("characters", CharTokenizer(text, False, False).encode(text)):
        np.array(ids, "<u2").tofile("ids.bin")
        with pytest.raises(ValueError, match="does not hold the ids of this model's tokenizer"):
            train(out="wrong", overrides=changes | {"from_model": source})


def test_a_model_of_characters_takes_a_decomposed_prompt_and_no_chats(tmp_path, corpus, capsys):  # noqa: F811
    assert CharTokenizer("café").encode("cafe\u0301") == CharTokenizer("café").encode("café")
    assert len(CharTokenizer("cafe\u0301").encode("cafe\u0301")) == 5
    with pytest.raises(ValueError, match="line 1 has answers to learn"):
        train(tiny(write_records(tmp_path / "chats.jsonl", RECORDS)), out="run")
