"""A batch on the device, and the functions that make one from examples."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttml.autograd import Tensor
from ttml.device import DataType, Layout
from ttml.device.numerics.dtypes import Array
from ttml.device.ops.sharding import distribute
from ttml.device.runtime import modes, settings

IGNORED_LABEL = -100

Example = Mapping[str, Any]


@dataclass
class Batch:
    input_ids: Tensor  # [B, 1, 1, S]
    labels: Tensor  # [B, S], already shifted: the token that follows each input
    loss_mask: Tensor | None = None  # [B, 1, S, 1], scaled to sum to B x S; None counts every token
    copies: int = 1  # the MPI ranks that hold these same examples, because the batch did not divide
    truncated: int = 0  # the examples that had labels, and lost them all to the length limit


def upload(rows: Array, dtype: DataType, mapper: Any = None) -> Tensor:
    """Put examples on the device. By default each chip along a `dp` axis takes a part, or all of an uneven batch."""
    mesh = modes.mesh
    if mapper is None and mesh and mesh.has_axis("dp") and len(rows) % mesh.axis_size("dp") == 0:
        mapper = mesh.axis_mapper("dp", 0)
    return Tensor(distribute(rows, mapper, dtype, Layout.TILE if dtype.is_floating_point else Layout.ROW_MAJOR))


def token_batch(inputs: Array, labels: Array, mapper: Any = None) -> Batch:
    """A batch from [B, S] arrays, in which every label counts."""
    return Batch(upload(inputs[:, None, None], DataType.UINT32, mapper), upload(labels, DataType.UINT32, mapper))


def sft_collate_fn(
    examples: Sequence[Example], max_seq_len: int, pad_token_id: int, *, shift: bool | None = None
) -> Batch:
    """Pad `input_ids` and `labels` to the longest example, and cut them at `max_seq_len`. Labels of -100 add no loss.

    Labels that repeat their inputs, as Hugging Face writes them, are shifted by one; `shift` overrules the choice.
    On a mesh every chip gets the whole batch, as in tt-train.
    """
    length = min(max(len(each["input_ids"]) for each in examples), max_seq_len)
    inputs, labels, mask, truncated = _padded(examples, length, pad_token_id, shift)
    return Batch(
        Tensor.from_numpy(inputs[:, None, None], Layout.ROW_MAJOR, DataType.UINT32),
        Tensor.from_numpy(labels, Layout.ROW_MAJOR, DataType.UINT32),
        Tensor.from_numpy(mask, Layout.TILE, _mask_dtype()),
        truncated=truncated,
    )


def causal_lm_collate_fn(
    examples: Sequence[Example],
    seq_len: int | None = None,
    pad_token_id: int = 0,
    *,
    mapper: Any = None,
    shift: bool | None = None,
) -> Batch:
    """As `sft_collate_fn`, but an example needs no `labels`, all are padded to `seq_len`, and a mesh splits them."""
    labelled = [
        each if "labels" in each else {"input_ids": each["input_ids"][:-1], "labels": each["input_ids"][1:]}
        for each in examples
    ]
    if not any("labels" in each for each in examples):
        shift = False
    length = seq_len or max(len(each["input_ids"]) for each in labelled)
    inputs, labels, mask, truncated = _padded(labelled, length, pad_token_id, shift)
    batch = token_batch(inputs, labels, mapper)
    batch.loss_mask, batch.truncated = upload(mask, _mask_dtype(), mapper), truncated
    return batch


def _mask_dtype() -> DataType:
    """tt-train's is bfloat16, whose rounding of the scale moves the loss by up to 0.4%."""
    return DataType.BFLOAT16 if settings.current().numerics == "hardware" else DataType.FLOAT32


def _padded(
    examples: Sequence[Example], length: int, padding: int, shift: bool | None
) -> tuple[Array, Array, Array, int]:
    """Inputs and labels as [B, length], the scaled mask, and how many examples lost every label."""
    inputs = np.full((len(examples), length), padding, np.int32)
    labels, had_labels = np.full_like(inputs, IGNORED_LABEL), []
    for row, (given, wanted) in enumerate(_shifted(examples, shift)):
        inputs[row, : len(given)], labels[row, : len(wanted)] = given[:length], wanted[:length]
        had_labels.append((wanted != IGNORED_LABEL).any())
    counted = labels != IGNORED_LABEL
    if truncated := int((had_labels & ~counted.any(1)).sum()):
        cut = f"{truncated} of a batch's {len(examples)} examples lost every label when cut to {length} tokens"
        warnings.warn(f"{cut}: raise the limit, or shorten their prompts", stacklevel=3)
    mask = (counted * (counted.size / max(counted.sum(), 1))).astype(np.float32)
    return inputs, np.where(counted, labels, padding), mask[:, None, :, None], truncated


def _shifted(examples: Sequence[Example], shift: bool | None) -> list[tuple[Array, Array]]:
    """Each example's inputs, and the label that follows each of them."""
    pairs = [(np.asarray(each["input_ids"], np.int64), np.asarray(each["labels"], np.int64)) for each in examples]
    for given, wanted in pairs:
        if len(given) != len(wanted):
            raise ValueError(f"collate: an example has {len(given)} input_ids but {len(wanted)} labels; give one each")
    repeats = [_agree(given, wanted) for given, wanted in pairs]

    def is_unshifted(row: int) -> bool:
        """An example that fits both readings, such as one whose only label is its last, goes with the others."""
        given, wanted = pairs[row]
        return repeats[row] and (all(repeats) or not _agree(given[1:], wanted[:-1]))

    return [
        (given, wanted[1:] if (is_unshifted(row) if shift is None else shift) else wanted)
        for row, (given, wanted) in enumerate(pairs)
    ]


def _agree(inputs: Array, labels: Array) -> bool:
    return bool(((labels == inputs) | (labels == IGNORED_LABEL)).all())
