"""Batches of whole examples, laid out so that little is computed that the loss does not need."""

import functools
from collections.abc import Sequence

import numpy as np

from ttml.core.distributed import maybe_mesh
from ttml.datasets.dataloader import IGNORED_LABEL, Batch, upload
from ttml.datasets.hf_dataloader import InMemoryDataloader, causal_lm_collate_fn
from ttml.datasets.records import Example
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32, UINT32, Array
from ttml.device.tensor.layout import round_up
from ttml.models.packing import Packing

STEP = 16  # lengths are multiples of this, so that a run has few shapes to plan for
ROW_LENGTH = 384  # attention scores every pair in a row, so rows are packed no further than this or the longest example


class RecordLoader(InMemoryDataloader):
    """Batches of `batch_size` examples for one of ttml's transformers, whose loss is the mean over what is `learned`.

    `packed` examples share rows, and the tokens that they all start with, such as a system prompt. Otherwise, and
    on a mesh, each has a row of its own. Both give the same loss. No row is longer than `max_length`.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        batch_size: int,
        max_length: int = 1024,
        packed: bool = True,
        shuffle: bool = False,
        seed: int | None = None,
    ) -> None:
        collate = functools.partial(_collate, max_length=max_length, packed=packed)
        super().__init__(examples, collate, batch_size, shuffle, drop_last=False, seed=seed)


class _Row:
    """Examples in order of their ids, each of which reuses the tokens that it starts with from the one before."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = sorted(examples, key=lambda each: each.ids.tolist())
        self.places: list[Array] = []  # of each example's inputs
        self.length = 0
        before = places = np.empty(0, np.intp)
        for inputs in (each.ids[:-1] for each in self.examples):
            most = min(len(before), len(inputs))
            shared = int(np.append(before[:most] != inputs[:most], True).argmax())
            places = np.concatenate([places[:shared], self.length + np.arange(len(inputs) - shared)])
            self.places.append(places)
            before, self.length = inputs, self.length + len(inputs) - shared


def _fewest_rows(examples: Sequence[Example], limit: int) -> list[_Row]:
    """The examples dealt evenly, longest first, over rows of at most `limit` tokens."""
    ordered = sorted(examples, key=lambda each: -len(each.ids))
    for count in range(max(_Row(ordered).length // limit, 1), len(ordered)):
        hands: list[list[Example]] = [[] for _ in range(count)]
        loads = np.zeros(count, int)
        for each in ordered:
            hands[lightest := int(loads.argmin())].append(each)
            loads[lightest] += len(each.ids)
        rows = [_Row(hand) for hand in hands]
        if max(row.length for row in rows) <= limit:
            return rows
    return [_Row([each]) for each in ordered]


def _collate(examples: Sequence[Example], max_length: int, packed: bool) -> Batch:
    # What follows the last answer changes no loss.
    trimmed = [
        Example(*(each[: np.flatnonzero(learned)[-1] + 1] for each in (ids, learned))) for ids, learned in examples
    ]
    longest = max(len(each.ids) for each in trimmed) - 1
    if longest > max_length:
        raise ValueError(f"RecordLoader: an example has {longest} inputs; raise max_length from {max_length}")
    if maybe_mesh():  # every chip needs rows of one shape
        labelled = [{"input_ids": ids[:-1], "labels": np.where(kept, ids, IGNORED_LABEL)[1:]} for ids, kept in trimmed]
        batch = causal_lm_collate_fn(labelled, min(round_up(longest, STEP), max_length), shift=False)
    else:
        limit = max(longest, min(ROW_LENGTH, max_length))
        batch = _batch_of(_fewest_rows(trimmed, limit) if packed else [_Row([each]) for each in trimmed], max_length)
    batch.tokens = sum(len(each.ids) for each in examples)
    return batch


def _batch_of(rows: Sequence[_Row], max_length: int) -> Batch:
    length = min(round_up(max(row.length for row in rows), STEP), max_length)
    is_shared = any(len(row.examples) > 1 for row in rows)
    inputs, positions = np.zeros((2, len(rows), 1, length), np.uint32)
    visible = np.zeros((len(rows), 1, length, length) if is_shared else 0, np.float32)
    outputs, labels = [], []
    for number, row in enumerate(rows):
        for (ids, learned), places in zip(row.examples, row.places, strict=True):
            inputs[number, 0, places], positions[number, 0, places] = ids[:-1], np.arange(len(places))
            if is_shared:
                visible[number, 0, places[:, None], places] = 1
            outputs.append(number * length + places[learned[1:]])
            labels.append(ids[1:][learned[1:]])

    count = sum(map(len, labels))
    padded = round_up(count, STEP)
    chosen, wanted = (np.pad(np.concatenate(each), (0, padded - count)) for each in (outputs, labels))
    packing = Packing(upload(chosen[None, None], UINT32))
    if is_shared:
        packing.positions, packing.visible = upload(positions, UINT32), upload(visible, BFLOAT16).value
    weights = (np.arange(padded) < count) * (padded / count)
    return Batch(
        upload(inputs[:, None], UINT32),
        upload(wanted[None], UINT32),
        upload(weights.reshape(1, 1, -1, 1), FLOAT32),
        packing=packing,
    )
