"""tt-train's helpers for character-level language modelling."""

import numpy as np

from ttml.common.tokenizer import CharTokenizer
from ttml.device.dtypes import Array

__all__ = ["CharTokenizer", "get_batch"]


def get_batch(split_ids: Array, seq_len: int, batch_size: int) -> tuple[Array, Array]:
    """Random windows of `split_ids`, and the same one token on: two uint32 [B, S] arrays. Draws from `np.random`."""
    if len(split_ids) <= seq_len:
        raise ValueError(f"get_batch: {len(split_ids)} tokens are too few for a context of {seq_len}; give more text")
    starts = np.random.randint(len(split_ids) - seq_len, size=(batch_size, 1))
    windows = np.asarray(split_ids)[starts + np.arange(seq_len + 1)]
    return windows[:, :-1].astype(np.uint32), windows[:, 1:].astype(np.uint32)
