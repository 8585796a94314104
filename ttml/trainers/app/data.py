"""The data that a config names, as loaders."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ttml.common.config import expand_path
from ttml.common.config_schema import Config
from ttml.common.data import CharTokenizer, hold_out, load_bpe
from ttml.datasets import FixedWindows, ImageLoader, InMemoryDataloader, RandomWindows
from ttml.datasets.idx import load_images
from ttml.datasets.text import read_text, read_token_ids
from ttml.device.numerics.dtypes import Array


@dataclass
class Data:
    train: InMemoryDataloader
    validation: InMemoryDataloader | None
    fingerprint: int  # tells a resume that the data is the same
    classes: int  # token ids or labels are below this
    tokenizer: Any = None
    final_validation: InMemoryDataloader | None = None


def load_corpus(training: Config, context: int, tokenizer: Any = None) -> Data:
    """Text or token ids. Without a `tokenizer`, the config's is used, or one is made from the text's characters."""
    path = _data_path(training)
    if tokenizer is None and training["tokenizer_type"] == "bpe":
        tokenizer = load_bpe(training.get("tokenizer_path"))
    if path and (path / "train.bin").is_file() and (path / "val.bin").is_file():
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
    rows, final_tokens = _validation_rows(training), training.get("final_validation_tokens")
    return Data(
        RandomWindows(train_ids, context, training["batch_size"], training["seed"]),
        FixedWindows(held_out, context, rows, training["validation_tokens"]) if validates else None,
        _fingerprint(train_ids, held_out),
        tokenizer.vocab_size if tokenizer else highest + 1,
        tokenizer,
        FixedWindows(held_out, context, rows, final_tokens) if validates and final_tokens else None,
    )


def load_for_trained(training: Config, model: Any, tokenizer: Any, context: int | None) -> Data:
    """The data for a trained model, which unlike a new one cannot grow to fit."""
    if context is None:
        data, known = load_labelled_images(training, model.config.input_features), model.config.output_features
    else:
        data, known = load_corpus(training, context, tokenizer), model.config.vocab_size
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
