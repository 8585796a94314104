import json
import os
import subprocess
import sys
import tracemalloc
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttml.common.data import CharTokenizer
from ttml.datasets import read_text, read_token_ids

TEXT = "Où est le café ?\n\n— Là.\n"
RECORDS = "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in ("Où\u2028?", "Là.\nici"))
SAVED_FORMS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_however_a_file_was_saved_it_reads_the_same(tmp_path, form):
    (text := tmp_path / "my text.TXT").write_bytes(SAVED_FORMS[form](TEXT).encode())
    (records := tmp_path / "my records.JSONL").write_bytes(SAVED_FORMS[form](f"\n{RECORDS} \n").encode())
    assert read_text(text) == TEXT
    assert read_text(records) == "Où\u2028?\n\nLà.\nici"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_then_read(tmp_path, encoding):
    (path := tmp_path / "text.txt").write_bytes(TEXT.encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read_text(path)
    assert read_text(path, encoding) == TEXT


def test_a_letter_is_one_token_under_any_locale(tmp_path):
    (path := tmp_path / "text.txt").write_text(TEXT, "utf-8")
    script = "import sys; from ttml.datasets import read_text; print(len(read_text(sys.argv[1])))"
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert int(subprocess.check_output([sys.executable, "-c", script, path], env=environment)) == len(TEXT)


def test_a_folder_is_its_text_files_in_order(tmp_path):
    (tmp_path / "b").mkdir()
    for name, content in {
        "c.md": "3",
        "b/b.jsonl": '{"text": "2"}',
        "a.txt": "1",
        "._a.txt": "\0",
        "d.png": "\0",
    }.items():
        (tmp_path / name).write_text(content)
    assert read_text(tmp_path) == "1\n\n2\n\n3"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b" \n", "holds no text"),
        ("a.txt", "ascii".encode("utf-16-le"), "NUL bytes"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b', "line 3 is not JSON"),
        ("a.jsonl", b'{"Text": "a"}', r"line 1 needs a \"text\" field .*'Text'"),
        ("a.jsonl", b'{"text": null}', "that is a string"),
        ("a.json", b'[{"text": "a"}, "b"]', 'record 2 needs a "text"'),
        ("a.jsonl.gz", b"\x1f\x8b", "unpack it"),
        ("a.RTF", rb"{\rtf1 a}", "save it as plain text"),
        ("a.parquet", b"PAR1", "export it as JSON Lines"),
    ],
)
def test_a_bad_corpus_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path / name)


def test_token_ids_are_mapped_and_not_read(tmp_path):
    (path := tmp_path / "ids.bin").write_bytes(b"\x01\x00\x50\xc4")
    assert isinstance(read_token_ids(path), np.memmap)
    assert read_token_ids(path).tolist() == [1, 50256]
    path.write_bytes(b"abc")
    with pytest.raises(ValueError, match="3 bytes"):
        read_token_ids(path)


def test_the_vocabulary_is_tt_trains():
    assert list(CharTokenizer("baéa").stoi) == ["<PAD>", "a", "b", "é", "<BEG>", "<END>"]
    assert CharTokenizer("ba", add_padding_token=False, add_begin_end_tokens=False).encode("abb") == [0, 1, 1]


def test_shakespeare_has_68_tokens(shared_data):
    assert CharTokenizer(read_text(shared_data / "tinyshakespeare.txt")).vocab_size == 68


@given(st.text(), st.integers(0, 260), st.booleans(), st.booleans())
def test_text_survives_encoding_and_the_tokenizer_survives_saving(tmp_path, text, more, padding, ends):
    text += "".join(map(chr, range(more)))
    tokenizer = CharTokenizer(text, padding, ends)
    tokenizer.save(tmp_path)
    assert tokenizer.encode(text) == [tokenizer.stoi[character] for character in text]
    assert CharTokenizer.load(tmp_path).decode(tokenizer.encode(text)) == text


def test_what_is_outside_the_vocabulary_is_named():
    with pytest.raises(ValueError, match=r"'é' \(U\+00E9\)"):
        CharTokenizer("cafe").encode("café")
    with pytest.raises(IndexError, match="token id 7 is out of range; use 0 to 6"):
        CharTokenizer("cafe").decode([7])


def test_tokenising_takes_under_ten_times_the_files_size(tmp_path):
    (path := tmp_path / "large.txt").write_bytes(b"to be or not to be\r\n" * 200_000 + "e\u0301🙂".encode())
    tracemalloc.start()
    try:
        text = read_text(path)
        assert len(CharTokenizer(text).encode_array(text)) == 19 * 200_000 + 2
        assert tracemalloc.get_traced_memory()[1] < 10 * path.stat().st_size
    finally:
        tracemalloc.stop()
