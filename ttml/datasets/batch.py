"""A batch on the device, and the functions that make one from examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttml.autograd import Tensor
from ttml.device import DataType, Layout
from ttml.device.numerics.dtypes import Array
from ttml.device.ops.sharding import distribute
from ttml.device.runtime import modes

IGNORED_LABEL = -100

Example = Mapping[str, Any]


@dataclass
class Batch:
    input_ids: Tensor  # [B, 1, 1, S]
    labels: Tensor  # [B, S], already shifted: the token that follows each input
    loss_mask: Tensor | None = None  # [B, 1, S, 1], scaled to sum to B x S; None counts every token
    examples: int | None = None  # over all chips and ranks; the loaders set it, to weigh a short batch less


def upload(rows: Array, dtype: DataType) -> Tensor:
    """Put examples on the device. The chips along a mesh's `dp` axis each take a part, or all of an uneven batch."""
    mesh, mapper = modes.mesh, None
    if mesh and mesh.has_axis("dp") and len(rows) % mesh.axis_size("dp") == 0:
        mapper = mesh.axis_mapper("dp", 0)
    return Tensor(distribute(rows, mapper, dtype, Layout.TILE if dtype.is_floating_point else Layout.ROW_MAJOR))


def token_batch(inputs: Array, labels: Array, counted: Array | None = None) -> Batch:
    """A batch from [B, S] arrays. `counted` is true where a label adds to the loss."""
    batch = Batch(upload(inputs[:, None, None], DataType.UINT32), upload(labels, DataType.UINT32))
    if counted is not None:
        scaled = counted * (counted.size / max(counted.sum(), 1))
        batch.loss_mask = upload(scaled[:, None, :, None], DataType.FLOAT32)
    return batch


def sft_collate_fn(examples: Sequence[Example], max_seq_len: int, pad_token_id: int) -> Batch:
    """Pad or cut each example's `input_ids` and already shifted `labels`. Padding and labels of -100 add no loss."""
    inputs = np.full((len(examples), max_seq_len), pad_token_id)
    labels = np.full_like(inputs, IGNORED_LABEL)
    for row, example in enumerate(examples):
        given, wanted = example["input_ids"], example["labels"]
        if len(given) != len(wanted):
            raise ValueError(f"collate: an example has {len(given)} input_ids but {len(wanted)} labels; give one each")
        length = min(len(given), max_seq_len)
        inputs[row, :length], labels[row, :length] = given[:length], wanted[:length]
    counted = labels != IGNORED_LABEL
    return token_batch(inputs, np.where(counted, labels, 0), counted)


def causal_lm_collate_fn(examples: Sequence[Example], seq_len: int | None = None, pad_token_id: int = 0) -> Batch:
    """Next-token prediction. An example without `labels` is shifted here. `seq_len` defaults to the longest input."""
    shifted = [
        each if "labels" in each else {"input_ids": each["input_ids"][:-1], "labels": each["input_ids"][1:]}
        for each in examples
    ]
    return sft_collate_fn(shifted, seq_len or max(len(each["input_ids"]) for each in shifted), pad_token_id)
