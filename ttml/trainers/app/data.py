"""The data that a config names, as loaders."""

import zlib
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ttml.common.config import TransformerConfig, expand_path
from ttml.common.config_schema import Config
from ttml.common.data import CharTokenizer, hold_out, load_bpe
from ttml.datasets import FixedWindows, ImageLoader, InMemoryDataloader, RandomWindows
from ttml.datasets.idx import load_images
from ttml.datasets.packing import RecordLoader
from ttml.datasets.records import Example, check_is_prose, holds_records, read_records
from ttml.datasets.text import read_text, read_token_ids
from ttml.device.numerics.dtypes import Array
from ttml.pretrained import PretrainedTokenizer

RECORD_LENGTH = 1024  # the default limit; that of a window would cut most conversations
SAMPLE_IDS = 4096  # of a `.bin`, to check against the tokenizer
LEAST_AGREEMENT = 0.9  # of their pairs with those of their own text, encoded again; the ends of documents cost a little


@dataclass
class Data:
    train: InMemoryDataloader
    validation: InMemoryDataloader | None
    fingerprint: int  # tells a resume that the data is the same
    classes: int  # token ids or labels are below this
    tokenizer: Any = None
    final_validation: InMemoryDataloader | None = None
    opening: Array | None = None  # the ids that the sample at the end continues
    has_chats: bool = False
    report: str | None = None


def load_text(config: Config, tokenizer: Any = None, context: int | None = None) -> Data:
    """Records, a corpus or token ids, for a model with this `context`, or for a new one with the config's.

    Without a `tokenizer`, the config's is used, or one is made from the text's characters.
    """
    training = config["training_config"]
    path = _data_path(training)
    if tokenizer is None and training["tokenizer_type"] == "bpe":
        tokenizer = load_bpe(training.get("tokenizer_path"))
    can_end = isinstance(tokenizer, PretrainedTokenizer) and tokenizer.end_ids
    as_records = (
        path and can_end and training.get("batching") != "windows" and not _has_ids(path) and holds_records(path)
    )
    if as_records:
        training.setdefault("batching", "packed")
        if context:
            config.setdefault("transformer_config", {}).setdefault("max_sequence_length", RECORD_LENGTH)
    elif training.get("batching", "windows") != "windows":
        raise ValueError(
            f"batching is {training['batching']}, which needs JSON Lines and a tokenizer with an end token"
        )
    elif path and can_end and "batching" not in training:
        check_is_prose(path, training["encoding"])
    length = TransformerConfig(config).max_sequence_length
    return (_load_records if as_records else _load_corpus)(training, min(length, context or length), tokenizer)


def _load_records(training: Config, length: int, tokenizer: PretrainedTokenizer) -> Data:
    records = read_records(expand_path(training["data_path"]), tokenizer, length, training["encoding"])
    count = len(records.examples)
    order = np.random.default_rng(training["seed"]).permutation(count)  # files are often sorted by topic
    held = int(count * training["validation_fraction"] + 1e-9)
    held_out, train = (
        [each for n in part for each in records.examples[n]] for part in (order[:held], sorted(order[held:]))
    )
    layout = length, training["batching"] == "packed"

    def validation(tokens: int | None) -> RecordLoader | None:
        if not held_out or not tokens:
            return None
        enough = np.searchsorted(np.cumsum([len(each.ids) for each in held_out]), tokens) + 1
        return RecordLoader(held_out[:enough], _validation_rows(training), *layout)

    report = f"{count + records.dropped:,} records: {count - held:,} to train on, {held:,} held out, "
    report += f"{records.cut + records.dropped:,} cut at {length:,} tokens"
    return Data(
        RecordLoader(train, training["batch_size"], *layout, shuffle=True, seed=training["seed"]),
        validation(training["validation_tokens"]),
        _fingerprint(*(array for each in train + held_out for array in each)),
        tokenizer.vocab_size,
        tokenizer,
        validation(training.get("final_validation_tokens")),
        _before_the_answer((held_out or train)[0]),
        records.has_chats,
        report + f" ({records.dropped:,} of those before any answer, and so left out)" * bool(records.dropped),
    )


def _before_the_answer(example: Example) -> Array:
    return example.ids[: example.learned.argmax()]


def _has_ids(path: Path) -> bool:
    return (path / "train.bin").is_file() and (path / "val.bin").is_file()


def _check_ids(path: Path, ids: Array, tokenizer: Any) -> None:
    """A `.bin` does not say which tokenizer wrote it. But a tokenizer encodes the text of its own ids as those ids."""
    sample = ids[:SAMPLE_IDS].tolist()
    if isinstance(tokenizer, CharTokenizer):
        fits = not np.isin(ids, tokenizer.special_ids[:1]).any()  # nanoGPT's first character has the id of <PAD>
    else:
        kept = Counter(pairwise(sample)) & Counter(pairwise(tokenizer.encode(tokenizer.decode(sample), False)))
        is_alphabet = ids.max() < 256 < tokenizer.vocab_size // 8
        fits = kept.total() >= LEAST_AGREEMENT * (len(sample) - 1) and not is_alphabet
    if not fits:
        raise ValueError(
            f"{path} does not hold the ids of this model's tokenizer; they may number characters, as nanoGPT's "
            "character-level files do: give --data the text itself"
        )


def _load_corpus(training: Config, context: int, tokenizer: Any) -> Data:
    path, text = _data_path(training), None
    if path and _has_ids(path):
        train_ids, held_out = read_token_ids(path / "train.bin"), read_token_ids(path / "val.bin")
    elif path and path.suffix.lower() == ".bin":
        train_ids, held_out = hold_out(read_token_ids(path), training["validation_fraction"])
    else:
        text = read_text(path, training["encoding"])
        tokenizer = tokenizer or CharTokenizer(text)
        train_ids, held_out = hold_out(tokenizer.encode_array(text), training["validation_fraction"])

    validates = training["validation_fraction"] > 0
    if len(train_ids) <= context or (validates and len(held_out) <= context):
        raise ValueError(
            f"{path or 'the built-in text'} gives {len(train_ids)} tokens to train on and {len(held_out)} to validate "
            f"on, but each part needs more than the context of {context}: give more text, or lower max_sequence_length"
        )
    highest = int(max(train_ids.max(), held_out.max(initial=0)))
    if tokenizer and highest >= tokenizer.vocab_size:
        raise ValueError(f"{path} has token id {highest}, but the tokenizer's ids end at {tokenizer.vocab_size - 1}")
    if path and tokenizer and text is None:
        _check_ids(path, train_ids, tokenizer)
    rows, final_tokens = _validation_rows(training), training.get("final_validation_tokens")
    return Data(
        RandomWindows(train_ids, context, training["batch_size"], training["seed"]),
        FixedWindows(held_out, context, rows, training["validation_tokens"]) if validates else None,
        _fingerprint(train_ids, held_out),
        tokenizer.vocab_size if tokenizer else highest + 1,
        tokenizer,
        FixedWindows(held_out, context, rows, final_tokens) if validates and final_tokens else None,
        train_ids[:1],
    )


def load_for_trained(config: Config, model: Any, tokenizer: Any) -> Data:
    """The data for a trained model, which unlike a new one cannot grow to fit."""
    training = config["training_config"]
    if "mlp_config" in config:
        data, known = load_labelled_images(training, model.config.input_features), model.config.output_features
    else:
        data, known = load_text(config, tokenizer, model.context_length), model.config.vocab_size
    source = training["from_model"]
    if tokenizer is None and isinstance(data.tokenizer, CharTokenizer):
        raise ValueError(f"{source} learned from token ids and has no tokenizer: give --data a .bin of the same ids")
    if tokenizer is None and data.classes > known:
        raise ValueError(f"{source} has {known} outputs, but the data needs {data.classes}: train a new model on it")
    return data


def load_labelled_images(training: Config, features: int) -> Data:
    path = _data_path(training)
    train, test = load_images(path)
    if train.images[:1].size != features:
        raise ValueError(f"mlp_config.input_features is {features}, but an image has {train.images[:1].size} pixels")
    return Data(
        ImageLoader(train, training["batch_size"], shuffle=True, seed=training["seed"]),
        ImageLoader(test, _validation_rows(training)),
        _fingerprint(*train),
        int(max(train.labels.max(), test.labels.max())) + 1,
    )


def _data_path(training: Config) -> Path | None:
    if not training["data_path"]:
        return None
    path = expand_path(training["data_path"])
    if not path.exists():
        raise FileNotFoundError(f"there is no {path}: give the data's file or folder with --data")
    return path


def _validation_rows(training: Config) -> int:
    """A training batch by default, so that validation reuses its plans and compiled code."""
    return int(training.get("validation_batch_size") or training["batch_size"])


def _fingerprint(*arrays: Array) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum
