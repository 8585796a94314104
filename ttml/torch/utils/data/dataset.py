"""Data sets: those that are indexed, and those that are iterated."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ttml import Tensor
from ttml.torch._creation import as_tensor
from ttml.torch.utils.data.sampler import numpy_generator

__all__ = ["ChainDataset", "ConcatDataset", "Dataset", "IterableDataset", "Subset", "TensorDataset", "random_split"]

Item = TypeVar("Item", covariant=True)


class Dataset(Generic[Item]):
    """Derive from this and write `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> Item:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__; define it")

    def __add__(self, other: Any) -> "Dataset[Any]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Item]):
    """Derive from this and write `__iter__`. Every worker runs it, and `get_worker_info` tells them apart."""

    def __add__(self, other: Any) -> Dataset[Any]:
        return ChainDataset([self, other])


def is_iterated(dataset: Any) -> bool:
    """By name, so that it also holds for a library's data set, which derives from the real PyTorch's class."""
    return any(kind.__name__ == "IterableDataset" for kind in type(dataset).__mro__)


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    def __init__(self, *tensors: Tensor) -> None:
        if len(lengths := {len(each) for each in tensors}) != 1:
            raise ValueError(f"TensorDataset: the tensors have {sorted(lengths)} rows; they must have one length")
        self.tensors = tuple(map(as_tensor, tensors))

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(each[index] for each in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[Any]):
    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> Any:
        return self.dataset[[self.indices[each] for each in idx] if isinstance(idx, list) else self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Any]):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> Any:
        position = range(len(self))[idx]
        part = bisect.bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(dataset: Any, lengths: Sequence[float], generator: Any = None) -> list[Subset]:
    """Disjoint random parts, of the given lengths or, if they sum to one, fractions."""
    total = len(dataset)
    if math.isclose(sum(lengths), 1) and sum(lengths) <= 1:
        whole = [math.floor(total * fraction) for fraction in lengths]
        lengths = [length + (number < total - sum(whole)) for number, length in enumerate(whole)]
    if sum(lengths) != total:
        raise ValueError(f"random_split: the lengths {list(lengths)} must sum to the data set's {total}, or to 1")
    order = iter(numpy_generator(generator).permutation(total).tolist())
    return [Subset(dataset, list(itertools.islice(order, int(length)))) for length in lengths]
