"""Batches of sequences that differ in length."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import ttml
from ttml import Tensor
from ttml.device.numerics.dtypes import Array
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)


class PackedSequence(NamedTuple):
    """`data` has the first step of every sequence, longest first, then the second of those that have one, and so on."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **keywords: Any) -> "PackedSequence":
        return self._replace(data=self.data.to(*args, **keywords))


def _places(batch_sizes: Tensor, sorted_indices: Tensor | None) -> tuple[Array, Array]:
    """The step and the sequence of each packed row."""
    sizes = batch_sizes.numpy()
    steps, ranks = np.nonzero(np.arange(sizes[0]) < sizes[:, None])
    return steps, ranks if sorted_indices is None else sorted_indices.numpy()[ranks]


def _packed_like(padded: Tensor, like: PackedSequence) -> PackedSequence:
    steps, sequences = _places(like.batch_sizes, like.sorted_indices)
    return like._replace(data=ttml.index_select(padded.flatten(0, 1), 0, steps * padded.shape[1] + sequences))


def _padded(packed: PackedSequence, value: float = 0.0, length: int | None = None) -> tuple[Tensor, Array]:
    """[T, B, ...] in the sequences' own order, and their lengths."""
    (steps, sequences), data = _places(packed.batch_sizes, packed.sorted_indices), packed.data
    lengths = np.bincount(sequences)
    shape = length or len(packed.batch_sizes), len(lengths)
    empty = ttml.full((shape[0] * shape[1], *data.shape[1:]), value, dtype=data.dtype)
    return ttml.index_copy(empty, 0, steps * shape[1] + sequences, data).reshape(*shape, *data.shape[1:]), lengths


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    padded = input.transpose(0, 1) if batch_first else input
    counts, (steps, batch) = np.array([int(each) for each in lengths]), padded.shape[:2]
    if len(counts) != batch or not batch or counts.min() < 1 or counts.max() > steps:
        raise ValueError(f"pack_padded_sequence: lengths is {counts}; give {batch} numbers from 1 to {steps}")
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise ValueError(f"pack_padded_sequence: lengths {counts} must decrease; or pass enforce_sorted=False")
    order = np.argsort(-counts, kind="stable")
    indices = () if enforce_sorted else (ttml.tensor(order), ttml.tensor(np.argsort(order)))
    sizes = ttml.tensor((counts > np.arange(counts.max())[:, None]).sum(1))
    return _packed_like(padded, PackedSequence(padded, sizes, *indices))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    if total_length is not None and total_length < (longest := len(sequence.batch_sizes)):
        raise ValueError(f"pad_packed_sequence: total_length is {total_length}; the longest sequence has {longest}")
    padded, lengths = _padded(sequence, padding_value, total_length)
    return padded.transpose(0, 1) if batch_first else padded, ttml.tensor(lengths)


def pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side is {padding_side!r}; give 'left' or 'right'")
    longest, side = max(map(len, sequences)), 1 if padding_side == "right" else -1
    rows = [ttml.pad(x, (0, 0) * (x.ndim - 1) + (0, longest - len(x))[::side], value=padding_value) for x in sequences]
    return ttml.stack(rows, 0 if batch_first else 1)


def unpad_sequence(padded_sequences: Tensor, lengths: Any, batch_first: bool = False) -> list[Tensor]:
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)] for row, length in zip(rows, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(pad_sequence(sequences), map(len, sequences), enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
