"""Position embeddings, which are added to the tokens'."""

import numpy as np

from ttml import device, init, ops
from ttml.autograd import Tensor
from ttml.device.ops.copies import typecast
from ttml.modules import AbstractModuleBase, Parameter


class _Positions(AbstractModuleBase):
    sequence_length: int
    dropout_prob: float

    def _table(self, dtype: device.DataType) -> Tensor:
        raise NotImplementedError

    def _rows(self, table: Tensor, start: int, stop: int) -> Tensor:
        if not 0 <= start <= stop <= self.sequence_length:
            raise ValueError(f"{self._name}: positions {start} to {stop} are outside 0 to {self.sequence_length}")
        return table if stop - start == self.sequence_length else table[:, :, start:stop]

    def forward(self, x: Tensor, start: int | Tensor = 0) -> Tensor:
        """`x` is [B, 1, S, E], and its first row is at position `start`. A Tensor gives every row's position."""
        table = self._table(x.dtype)
        if isinstance(start, Tensor):
            x = x + ops.embedding.embedding(start, table)
        else:
            x = x + self._rows(table, start, start + x.shape[-2])
        return ops.dropout.dropout(x, self.dropout_prob) if self.training else x


class TrainablePositionalEmbedding(_Positions):
    def __init__(self, sequence_length: int, embedding_dim: int, dropout_prob: float = 0.0) -> None:
        self.sequence_length, self.dropout_prob = sequence_length, dropout_prob
        self.weight = Parameter(init.normal(0, 0.02)((1, 1, sequence_length, embedding_dim)))

    def _table(self, dtype: device.DataType) -> Tensor:
        return self.weight.tensor


class PositionalEmbedding(_Positions):
    """Fixed: sines in the even columns and cosines in the odd ones (Vaswani et al., 2017)."""

    def __init__(self, sequence_length: int, embedding_dim: int, dropout_prob: float = 0.0) -> None:
        self.sequence_length, self.dropout_prob = sequence_length, dropout_prob
        column = np.arange(embedding_dim)
        angles = np.outer(np.arange(sequence_length), 10000.0 ** (-(column - column % 2) / embedding_dim))
        # Not a Buffer: it needs no saving, and stays float32 so that a model can become float32 without loss.
        self.waves = device.from_numpy(np.where(column % 2, np.cos(angles), np.sin(angles))[None, None])

    def _table(self, dtype: device.DataType) -> Tensor:
        return Tensor(typecast(self.waves, dtype))
