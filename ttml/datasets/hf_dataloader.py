"""Data loaders. A batch follows from the seed, the epoch and its number, so a run can resume anywhere at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ttml import mpi
from ttml.datasets.dataloader import Batch, token_batch, upload
from ttml.datasets.idx import LabelledImages
from ttml.device import DataType
from ttml.device.numerics.dtypes import Array


class TTMLDataloader(ABC):
    """The base of a loader: a subclass supplies `__iter__`, for one epoch, and `__len__`."""

    def __init__(self, dataset: Any, collate_fn: Callable[[Any], Batch], batch_size: int) -> None:
        if batch_size < 1:
            raise ValueError(f"{type(self).__name__}: batch_size {batch_size} must be 1 or more")
        self.dataset = dataset
        self.collate_fn = collate_fn
        self.batch_size = batch_size

    @abstractmethod
    def __iter__(self) -> Iterator[Batch]: ...

    @abstractmethod
    def __len__(self) -> int: ...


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


def _windows(ids: Array, seq_len: int) -> Array:
    """A view of every run of `seq_len` inputs and the token after them."""
    if len(ids) <= seq_len:
        raise ValueError(f"{len(ids)} tokens are too few for a context of {seq_len}: give more text")
    return np.lib.stride_tricks.sliding_window_view(ids, seq_len + 1)


def _next_tokens(windows: Array) -> Batch:
    return token_batch(windows[:, :-1], windows[:, 1:])


class RandomWindows(InMemoryDataloader):
    """Windows of a corpus, drawn with replacement. As in tt-train, an epoch has one for each starting position."""

    def __init__(self, ids: Array, seq_len: int, batch_size: int, seed: int | None = None) -> None:
        super().__init__(_windows(ids, seq_len), _next_tokens, batch_size, shuffle=True, drop_last=False, seed=seed)

    def _choices(self, epoch: int, start: int) -> Iterator[Array]:
        for number in range(start, len(self)):
            yield np.random.default_rng([self.seed, epoch, number]).integers(len(self.dataset), size=self.batch_size)


class FixedWindows(InMemoryDataloader):
    """Windows that do not overlap, for validation: all of them, or about `max_tokens` worth, evenly spread."""

    def __init__(self, ids: Array, seq_len: int, batch_size: int, max_tokens: int | None = None) -> None:
        windows = _windows(ids, seq_len)
        wanted = max((max_tokens or len(ids)) // seq_len, 1)
        stride = max(seq_len, -(-len(windows) // wanted))
        super().__init__(windows[::stride], _next_tokens, batch_size, drop_last=False)


class ImageLoader(InMemoryDataloader):
    """Images as [B, 1, 1, pixels] in `input_ids`, with their classes as [B, 1] in `labels`."""

    def __init__(self, data: LabelledImages, batch_size: int, shuffle: bool = False, seed: int | None = None) -> None:
        pixels = data.images.reshape(len(data.images), 1, 1, -1)

        def collate(rows: Array) -> Batch:
            return Batch(upload(pixels[rows], DataType.FLOAT32), upload(data.labels[rows, None], DataType.UINT32))

        super().__init__(np.arange(len(pixels)), collate, batch_size, shuffle, drop_last=shuffle, seed=seed)
