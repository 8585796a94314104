"""tt-train's small helpers."""

import random
from typing import Any

import numpy as np

from ttml.autograd import AutoContext, Tensor, no_grad
from ttml.device import DataType, Layout

__all__ = ["build_causal_mask", "build_logits_mask", "no_grad", "round_up_to_tile", "set_seed"]

PADDING_PENALTY = 1e4


def set_seed(seed: int = 42) -> None:
    """Seed `random`, `np.random` and ttml."""
    from ttml import init

    random.seed(seed)
    np.random.seed(seed)
    init.manual_seed(seed)
    AutoContext.get_instance().set_seed(seed)


def round_up_to_tile(value: int, tile: int = 32) -> int:
    return -(-value // tile) * tile


def build_causal_mask(T: int, device: bool = False) -> Any:
    """[1, 1, T, T], with ones where a position may attend: a float32 array, or with `device` a bfloat16 Tensor."""
    mask = np.tri(T, dtype=np.float32).reshape(1, 1, T, T)
    return Tensor.from_numpy(mask, Layout.TILE, DataType.BFLOAT16) if device else mask


def build_logits_mask(vocab_size: int, padded_vocab_size: int, dtype: DataType = DataType.BFLOAT16) -> Tensor:
    """[1, 1, 1, V], to subtract from logits so that the ids which only pad the vocabulary are never chosen."""
    mask = np.where(np.arange(padded_vocab_size) < vocab_size, 0, PADDING_PENALTY).astype(np.float32)
    return Tensor.from_numpy(mask.reshape(1, 1, 1, -1), Layout.TILE, dtype)
