"""Makes a batch of items, and ttml's tensors of what libraries give."""

import copy
import numbers
import sys
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import ttml
from ttml import Tensor
from ttml.torch._creation import as_tensor, is_foreign


def _rebuilt(like: Any, parts: list[Any]) -> Any:
    """A named tuple stays one, and any other sequence becomes a list."""
    return type(like)(*parts) if hasattr(like, "_fields") else parts


def _refilled(like: Mapping[Any, Any], parts: dict[Any, Any]) -> Any:
    """A mapping that can be changed keeps its class."""
    if type(like) is dict or not isinstance(like, MutableMapping):
        return parts
    (mapping := copy.copy(like)).update(parts)
    return mapping


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the tensors, arrays and numbers at each place in the items. A place costs one upload."""
    first = batch[0]
    if isinstance(first, Tensor):
        return ttml.stack(batch)
    if is_foreign(first):
        return as_tensor(sys.modules["torch"].stack(list(batch)))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray):
        return ttml.tensor(np.stack(batch))
    if isinstance(first, numbers.Number | np.generic):
        return ttml.tensor(batch)
    if isinstance(first, Mapping):
        return _refilled(first, {key: default_collate([item[key] for item in batch]) for key in first})
    if not isinstance(first, Sequence):
        raise TypeError(f"default_collate: an item holds a {type(first).__name__}; convert it, or give a collate_fn")
    if len(lengths := set(map(len, batch))) > 1:
        raise RuntimeError(f"default_collate: items have lengths {sorted(lengths)}; pad them, or give a collate_fn")
    return _rebuilt(first, [default_collate(column) for column in zip(*batch, strict=True)])


def default_convert(data: Any) -> Any:
    """Tensors for the arrays in one item."""
    if is_foreign(data) or (isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "biuf"):
        return as_tensor(data)
    if isinstance(data, Mapping):
        return _refilled(data, {key: default_convert(each) for key, each in data.items()})
    return _rebuilt(data, list(map(default_convert, data))) if isinstance(data, list | tuple) else data
