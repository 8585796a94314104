from unittest import mock

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import normalizers

from tests.pretrained.tiny import BEGIN, END, write_model, write_tokenizer
from ttml.pretrained import load_tokenizer

WORDS = ["the", " fox", " ", "  ", "\n\n", "café", ",", "x" * 30, END, "'s"]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return load_tokenizer(write_tokenizer(write_model(tmp_path_factory.mktemp("model"), "gpt2")))


@given(st.text())
def test_decoding_gives_the_text_back(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text + END)) == text + END


def sentencepiece_like(folder):
    """As Llama 2's: nothing splits the words, a mark goes before the text, and tokens may span a space."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=40, special_tokens=[END, BEGIN], show_progress=False)
    tokenizer.train_from_iterator(["".join(WORDS)] * 2 + ["the fox"] * 9, trainer)
    specials = [(END, 0), (BEGIN, 1)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(f"{BEGIN} $A {END}", special_tokens=specials)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module", params=[write_tokenizer, sentencepiece_like])
def with_reference(request, tmp_path_factory):
    folder = request.param(tmp_path_factory.mktemp("tokenizer"))
    return load_tokenizer(folder), tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=80).map("".join))
def test_a_corpus_in_pieces_gets_the_ids_of_the_whole(with_reference, text):
    ours, reference = with_reference
    with mock.patch.multiple("ttml.pretrained.tokenizer", CHARACTERS_AT_ONCE=20, CONTEXT=100):
        assert ours.encode_array(text * 3).tolist() == reference.encode(text * 3).ids


def test_a_begin_token_is_not_doubled(tmp_path):
    tokenizer = load_tokenizer(write_tokenizer(tmp_path, begins=True))
    expected = [1, *tokenizer.encode("the", add_special_tokens=False)]
    assert tokenizer.encode("the") == tokenizer.encode(f"{BEGIN}the") == expected
    assert tokenizer.encode_array(f"{BEGIN}the").tolist() == expected


def test_a_token_that_only_the_tokenizers_config_lists_stays_whole(tmp_path):
    size = load_tokenizer(write_tokenizer(tmp_path)).vocab_size
    write_tokenizer(tmp_path, added_tokens_decoder={size: {"content": "<|tool|>", "special": True}})
    load_tokenizer(tmp_path).save(tmp_path / "saved")
    assert (
        load_tokenizer(tmp_path).encode("<|tool|>") == load_tokenizer(tmp_path / "saved").encode("<|tool|>") == [size]
    )


def test_a_repositorys_own_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    write_tokenizer(tmp_path, tokenizer_class="Own", auto_map={"AutoTokenizer": ["own.Own", "own.Own"]})
    with pytest.raises(ValueError, match="custom code"):
        load_tokenizer(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_saved_tokenizer_keeps_its_end_token(tokenizer, tmp_path):
    tokenizer.save(tmp_path / "new")
    assert load_tokenizer(tmp_path / "new").end_ids == tokenizer.encode(END) == [0]


def test_an_end_token_that_only_the_models_config_names_is_saved_too(tmp_path):
    folder = write_tokenizer(write_model(tmp_path / "model", "gpt2"))
    (folder / "generation_config.json").write_text('{"do_sample": true}')
    load_tokenizer(folder).save(tmp_path / "new")
    assert load_tokenizer(tmp_path / "new").end_ids == [0]
    assert "do_sample" in (tmp_path / "new" / "generation_config.json").read_text()


def test_bad_input(tokenizer, tmp_path):
    with pytest.raises(IndexError, match="id 300 is out of range"):
        tokenizer.decode([300])
    with pytest.raises(ValueError, match="udce9"):
        tokenizer.encode("caf\udce9")
    with pytest.raises(FileNotFoundError, match=r"no tokenizer\.json"):
        load_tokenizer(tmp_path)
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(ValueError, match="is not a tokenizer"):
        load_tokenizer(tmp_path)
