"""Batches from a data set, made in this process or in workers."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import ttml
from ttml.torch._names import lacking
from ttml.torch._real import adopted
from ttml.torch.utils.data import workers
from ttml.torch.utils.data.collate import default_collate, default_convert
from ttml.torch.utils.data.dataset import Subset, TensorDataset, is_iterated
from ttml.torch.utils.data.images import image_batch, is_of_images
from ttml.torch.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    SequentialSampler,
    batch_count,
    batches,
    numpy_generator,
)

__getattr__ = lacking(__name__)

Item = TypeVar("Item", covariant=True)


def _whole_batch(dataset: Any, indices: Any) -> list[Any] | None:
    """What `default_collate` would make of these items, if the data set can give them all at once."""
    if type(dataset) is Subset:
        is_known = type(inner := dataset.dataset) in (Subset, TensorDataset) or is_of_images(inner)
        return _whole_batch(inner, [dataset.indices[each] for each in indices]) if is_known else None
    if type(dataset) is TensorDataset:
        return list(dataset[ttml.tensor(indices)])
    return image_batch(dataset, indices) if is_of_images(dataset) else None


class DataLoader(Generic[Item]):
    """Batches always come in order, and no memory is pinned."""

    _pool: workers.Pool | None = None  # with `persistent_workers`

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        orders = {"shuffle": shuffle, "sampler": sampler is not None, "batch_sampler": batch_sampler is not None}
        orders["an IterableDataset"] = is_iterated(dataset)
        if len(given := [name for name, is_given in orders.items() if is_given]) > 1:
            raise ValueError(f"DataLoader: {' and '.join(given)} each decide the order; give only one")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("DataLoader: batch_sampler makes the batches; leave out batch_size and drop_last")
        if num_workers < 0:
            raise ValueError(f"DataLoader: num_workers is {num_workers}; give 0 or more")
        if sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.multiprocessing_context, self.prefetch_factor = multiprocessing_context, prefetch_factor or 2
        self.pin_memory, self.persistent_workers = pin_memory, persistent_workers

    def __len__(self) -> int:
        if not is_iterated(self.dataset):
            return len(self._keys())
        return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)

    def _keys(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __iter__(self) -> Iterator[Any]:
        seed = int(numpy_generator(self.generator).integers(2**31))  # always, so that the order ignores num_workers
        keys = None if is_iterated(self.dataset) else iter(self._keys())
        source = _Source(self)
        if not self.num_workers:
            return iter(source) if keys is None else map(source.__getitem__, keys)
        pool = self._pool if self._pool and self._pool.stop.alive else workers.Pool(self, source, seed)
        if self.persistent_workers:
            self._pool = pool
        return pool.batches(keys, is_last_pass=not self.persistent_workers)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pool": None}


class _Source:
    """What a worker needs to make batches: by key from an indexed data set, and in turn from an iterated one."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self.dataset, self.collate, self.is_batched = (
            loader.dataset,
            loader.collate_fn,
            loader.batch_sampler is not None,
        )
        self.batch_size, self.drop_last = loader.batch_size, loader.drop_last

    def _collated(self, items: Any) -> Any:
        """A user's function is written for ttml's tensors, while a library's may return the real PyTorch's."""
        return default_collate(items) if self.collate is default_collate else adopted(self.collate(adopted(items)))

    def __iter__(self) -> Iterator[Any]:
        items = self.dataset if self.batch_size is None else batches(self.dataset, self.batch_size, self.drop_last)
        return map(self._collated, items)

    def __getitem__(self, key: Any) -> Any:
        dataset = self.dataset
        if not self.is_batched:
            return self._collated(dataset[key])
        if self.collate is default_collate and (batch := _whole_batch(dataset, key)):
            return batch
        at_once = getattr(dataset, "__getitems__", None)
        return self._collated(at_once(key) if at_once else [dataset[each] for each in key])
