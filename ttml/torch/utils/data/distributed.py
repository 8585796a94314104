"""One rank's share of a data set."""

from collections.abc import Iterator, Sized

import numpy as np

from ttml.torch.utils.data.sampler import Sampler, batch_count


class DistributedSampler(Sampler[int]):
    """Every rank gets equally many items, of an order that `seed` and `set_epoch` decide."""

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None or not 0 <= rank < num_replicas:
            raise ValueError("DistributedSampler: give num_replicas and a rank below it, as from ttml.mpi.world()")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.epoch = shuffle, seed, 0
        self.num_samples = batch_count(len(dataset), num_replicas, drop_last)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng(self.seed + self.epoch).shuffle(order)
        yield from np.resize(order, (self.num_samples, self.num_replicas))[:, self.rank].tolist()

    def __len__(self) -> int:
        return self.num_samples
