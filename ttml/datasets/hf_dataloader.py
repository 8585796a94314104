"""Batches from examples in memory, such as a Hugging Face dataset's.

A batch follows from the seed, the epoch and its number, so a run can resume anywhere at once.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ttml import mpi
from ttml.autograd import Tensor
from ttml.datasets.dataloader import IGNORED_LABEL, Batch, TTMLDataloader, token_batch, upload
from ttml.device import DataType, Layout, settings
from ttml.device.numerics.dtypes import Array

Example = Mapping[str, Any]


class InMemoryDataloader(TTMLDataloader):
    """Batches of anything with `len` and indexing. Under MPI `batch_size` is global, and a rank loads its own part.

    Without a `seed`, the shuffle takes one from `np.random`.
    """

    def __init__(
        self,
        dataset: Any,
        collate_fn: Callable[[Any], Batch],
        batch_size: int,
        shuffle: bool = False,
        drop_last: bool = True,
        seed: int | None = None,
    ) -> None:
        super().__init__(dataset, collate_fn, batch_size)
        self.shuffle = shuffle
        self.drop_last = drop_last
        if shuffle and seed is None:
            seed = mpi.world().from_first(int(np.random.randint(2**31)))
        self.seed = seed or 0
        self._epoch = self._position = 0
        self._resumes = True  # whether the next iteration goes on from there, rather than to the next epoch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.batch_size)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Iterator[Batch]:
        if not self._resumes:
            self._epoch, self._position = self._epoch + 1, 0
        self._resumes = False
        return self._counting(self.batches(self._epoch, self._position))

    def _counting(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._position += 1
            yield batch
        self._epoch, self._position, self._resumes = self._epoch + 1, 0, True

    def get_state_dict(self) -> dict[str, int]:
        """`position` counts the batches that this epoch has given."""
        return {"seed": self.seed, "epoch": self._epoch, "position": self._position}

    def set_state_dict(self, state: Mapping[str, int]) -> None:
        """The next iteration gives the rest of the state's epoch."""
        self.seed, self._epoch, self._position = state["seed"], state["epoch"], state["position"]
        self._resumes = True

    def batches(self, epoch: int, start: int = 0, whole: bool = False) -> Iterator[Batch]:
        """One epoch, from its batch number `start`. With `whole`, this rank does not share them with the others."""
        world = mpi.World() if whole else mpi.world()
        for chosen in self._choices(epoch, start):
            # Every rank takes the whole of a batch that does not divide.
            own = chosen if len(chosen) % world.size else chosen.reshape(world.size, -1)[world.rank]
            batch = self.collate_fn(self._examples(own))
            if isinstance(batch, Batch):  # a loop of the user's own may collate into anything
                batch.copies = world.size if own is chosen else 1
            yield batch

    def _choices(self, epoch: int, start: int) -> Iterator[Array]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed, epoch]).shuffle(order)
        return (order[n * self.batch_size : (n + 1) * self.batch_size] for n in range(start, len(self)))

    def _examples(self, indices: Array) -> Any:
        return (
            self.dataset[indices] if isinstance(self.dataset, np.ndarray) else [self.dataset[int(i)] for i in indices]
        )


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
