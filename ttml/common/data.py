"""tt-train's helpers for character-level language modelling."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ttml.common.config import (
    ROOT_VARIABLE,
    ConfigOrPath,
    config_folders,
    find_file,
    get_tt_metal_runtime_root,
    whole_config,
)
from ttml.common.tokenizer import CharTokenizer
from ttml.common.utils import build_causal_mask, round_up_to_tile
from ttml.datasets.text import read_text
from ttml.device.numerics.dtypes import Array

__all__ = ["CharTokenizer", "build_causal_mask", "get_batch", "load_shakespeare_text", "prepare_data"]

DEFAULT_BPE = "openai-community/gpt2"
SHAKESPEARE_SOURCE = "data/tinyshakespeare/input.txt of github.com/karpathy/char-rnn"


def get_batch(split_ids: Array, seq_len: int, batch_size: int) -> tuple[Array, Array]:
    """Random windows of `split_ids`, and the same one token on: two uint32 [B, S] arrays. Draws from `np.random`."""
    if len(split_ids) <= seq_len:
        raise ValueError(f"get_batch: {len(split_ids)} tokens are too few for a context of {seq_len}; give more text")
    starts = np.random.randint(len(split_ids) - seq_len, size=(batch_size, 1))
    windows = np.asarray(split_ids)[starts + np.arange(seq_len + 1)]
    return windows[:, :-1].astype(np.uint32), windows[:, 1:].astype(np.uint32)


def load_shakespeare_text() -> str:
    """The text in `tt-train/data/shakespeare.txt` under the runtime root. Nothing is downloaded."""
    path = Path(get_tt_metal_runtime_root()) / "tt-train" / "data" / "shakespeare.txt"
    if not path.is_file():
        raise FileNotFoundError(f"there is no {path}: save {SHAKESPEARE_SOURCE} there, or set {ROOT_VARIABLE}")
    return read_text(path)


def load_bpe(name: str | None = None) -> Any:
    """A Hugging Face tokenizer by name, folder or `tokenizer.json`; GPT-2's by default. Needs the [hub] extra."""
    from ttml.pretrained import load_tokenizer

    name = name or DEFAULT_BPE
    return load_tokenizer(Path(name).parent if Path(name).name == "tokenizer.json" else name)


def hold_out(ids: Array, validation_fraction: float = 0.1) -> tuple[Array, Array]:
    """The start of a corpus for training, and its end for validation."""
    cut = int(len(ids) * (1 - validation_fraction))
    return ids[:cut], ids[cut:]


def prepare_data(yaml_config: ConfigOrPath) -> tuple[Array, Array, int, Callable[[Iterable[int]], str]]:
    """Training ids, validation ids, the vocabulary's size and a decoder, for `data_path` or else Shakespeare."""
    config = whole_config(yaml_config)
    get = config.get("training_config", {}).get
    if get("data_path"):
        text = read_text(find_file(get("data_path"), config_folders()), get("encoding", "utf-8"))
    else:
        text = load_shakespeare_text()
    if get("tokenizer_type") == "bpe":  # TrainingConfig defaults to it, but tt-train's prepare_data does not
        name = get("tokenizer_path")
        with suppress(FileNotFoundError):  # then it is a name on Hugging Face
            name = name and str(find_file(name, config_folders()))
        tokenizer = load_bpe(name)
        size = tokenizer.vocab_size
    else:
        tokenizer = CharTokenizer(text)
        size = round_up_to_tile(tokenizer.vocab_size)
    return *hold_out(tokenizer.encode_array(text).astype(np.uint32)), size, tokenizer.decode
