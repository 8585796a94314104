"""Feeding a model one token after another, on a cache of keys and values.

Attention reads the cache up to the next multiple of `WINDOW`, under a mask. So all the steps within a window have
the same shapes, and after the first few they are replayed instead of being run through the model's Python.
"""

from collections.abc import Sequence

import numpy as np

from ttml import device
from ttml.autograd import Tensor
from ttml.device.kernels.jobs import Launch
from ttml.device.numerics.dtypes import FLOAT32, UINT32
from ttml.device.ops.copies import copy_into
from ttml.device.ops.creation import empty
from ttml.device.ops.linalg import matmul
from ttml.device.ops.views import slice_dim
from ttml.device.runtime.capture import Replay, capture, repeats
from ttml.device.tensor.layout import ROW_MAJOR, round_up
from ttml.models.kv_cache import KvCache
from ttml.models.transformer import BaseTransformer
from ttml.modules import LinearLayer
from ttml.modules.evaluation import evaluating

WINDOW = 64  # divides every capacity of a cache that grows


class _Window:
    """What the steps up to position `end` share. Each step's id and mask are views, so that a replay can move them."""

    def __init__(self, end: int) -> None:
        self.end = end
        self.last_launches: list[Launch] = []
        self.replay: Replay | None = None
        self._ids = empty((1, 1, 1, WINDOW), UINT32, ROW_MAJOR)
        self._ones_then_zeros = device.from_numpy(np.arange(end + WINDOW).reshape(1, 1, 1, -1) < end, FLOAT32)

    def id_at(self, position: int) -> device.Tensor:
        return slice_dim(self._ids, 3, position % WINDOW, position % WINDOW + 1)

    def mask_at(self, position: int) -> device.Tensor:
        start = self.end - position - 1
        return slice_dim(self._ones_then_zeros, 3, start, start + self.end)


class Decoder:
    """Takes a first run of tokens, and then one at a time. `logits`, for the next, last until it is fed."""

    def __init__(self, model: BaseTransformer, ids: Sequence[int]) -> None:
        self.model, self.cache = model, KvCache()
        self._window = _Window(round_up(len(ids), WINDOW))
        self.logits = self._forward(device.from_numpy(np.reshape(ids, (1, 1, 1, -1)), UINT32, ROW_MAJOR))

    @property
    def is_full(self) -> bool:
        return self.cache.length == self.model.context_length

    def feed(self, token: device.Tensor) -> None:
        """Continue with one id [1, 1, 1, 1]."""
        position = self.cache.length
        if position == self._window.end:
            self._window = _Window(position + WINDOW)
        window = self._window
        ids = copy_into(window.id_at(position), token)
        if window.replay:
            window.replay.step()
            self.cache.length += 1
            return
        if not self.model.is_static:
            self.logits = self._forward(ids)
            return
        self.logits, launches = capture(self._forward, ids)
        if repeats(window.last_launches, launches):
            window.replay = Replay(window.last_launches, launches)
        window.last_launches = launches

    def _forward(self, ids: device.Tensor) -> device.Tensor:
        mask = Tensor(self._window.mask_at(self.cache.length)) if ids.shape[3] == 1 else None
        with evaluating(self.model):
            return _next_logits(self.model, self.model.embed(Tensor(ids), self.cache.length), mask, self.cache)


class BatchDecoder:
    """A `Decoder` for several sequences, which it pads on the left to one length."""

    def __init__(self, model: BaseTransformer, prompts: Sequence[Sequence[int]]) -> None:
        self.model, self.cache, longest = model, KvCache(), max(map(len, prompts))
        self._padding = np.array([longest - len(each) for each in prompts]).reshape(-1, 1, 1, 1)
        self.feed([[0] * (longest - len(each)) + list(each) for each in prompts])

    def feed(self, rows: Sequence[Sequence[int]]) -> None:
        """Continue each sequence with as many ids as the others."""
        start, keys = self.cache.length, np.arange(self.cache.length + len(rows[0]))
        ids = Tensor(device.from_numpy(np.array(rows)[:, None, None], UINT32, ROW_MAJOR))
        mask = Tensor(device.from_numpy((self._padding <= keys) & (keys <= keys[start:, None]), FLOAT32))
        with evaluating(self.model):
            self.logits = _next_logits(self.model, self.model.embed(ids, start, mask), mask, self.cache)


def _next_logits(model: BaseTransformer, embedded: Tensor, mask: Tensor | None, cache: KvCache) -> device.Tensor:
    x = model.through_blocks(embedded, mask, cache)
    last = model.final_norm(Tensor(slice_dim(x.value, 2, x.shape[2] - 1, x.shape[2])))
    if type(model.fc) is LinearLayer:
        # GPT-2's logits lie near -100, where bfloat16 would round them to halves.
        return matmul(last.value, model.fc.weight.tensor.value, transpose_b=True, dtype=FLOAT32)
    return model.whole_logits(last).value
