"""The trainer's place in its data."""

import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from ttml import seeding
from ttml.datasets import Batch, InMemoryDataloader


class Feed:
    """Any loader's batches without end, from a position that a checkpoint can hold."""

    def __init__(self) -> None:
        self.epoch = self.taken = 0
        self.order: Any = None  # what this epoch's order follows from: a seed, or the generators at its start

    def batches(self, loader: Iterable[Batch]) -> Iterator[Batch]:
        while True:
            for batch in self._rest_of_epoch(loader):
                self.taken += 1
                yield batch
            if not self.taken:
                raise ValueError("SFTTrainer: train_dataloader gave no batches; use more data or a smaller batch")
            self.epoch, self.taken = self.epoch + 1, 0

    def skip_to(self, batches: int, loader: Iterable[Batch]) -> None:
        """Go to where `batches` have been taken, for a checkpoint that holds only the step."""
        if isinstance(loader, Sized) and len(loader):
            self.epoch, self.taken = divmod(batches, len(loader))

    def _rest_of_epoch(self, loader: Iterable[Batch]) -> Iterator[Batch]:
        if isinstance(loader, InMemoryDataloader) and type(loader).__iter__ is InMemoryDataloader.__iter__:
            self.order = loader.seed = self.order if isinstance(self.order, int) else loader.seed
            return loader.batches(self.epoch, self.taken)
        if not self.taken:
            self.order = seeding.get_states()
            return iter(loader)
        # Any other loader cannot seek. It shuffles as it did then, and gives again what it had given.
        with seeding.undoing_draws():
            if isinstance(self.order, dict):
                seeding.set_states(self.order)
            batches = iter(loader)
            next(itertools.islice(batches, self.taken - 1, None), None)
        return batches
