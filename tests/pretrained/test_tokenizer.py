import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pretrained.tiny import END, write_model, write_tokenizer
from ttml.pretrained import load_tokenizer


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return load_tokenizer(write_tokenizer(write_model(tmp_path_factory.mktemp("model"), "gpt2")))


@given(st.text())
def test_decoding_gives_the_text_back(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text + END)) == text + END


def test_a_corpus_in_pieces_gets_the_ids_of_the_whole(tokenizer, monkeypatch):
    monkeypatch.setattr("ttml.pretrained.tokenizer.CHARACTERS_AT_ONCE", 20)
    text = "the quick  brown fox,\n\njumps over the café " * 20
    assert tokenizer.encode_array(text).tolist() == tokenizer.encode(text)
    assert tokenizer.decode(tokenizer.encode_array("x" * 99)) == "x" * 99
    assert tokenizer.encode_array("").size == 0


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
