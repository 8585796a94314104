"""How a parameter here is made of Hugging Face's tensors. One description serves loading and export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttml.device.numerics.dtypes import Array


@dataclass(frozen=True)
class Part:
    """One of Hugging Face's tensors, as some of a parameter's rows."""

    name: str
    shape: tuple[int, ...]  # as we hold it: [out, in] or [out]
    transposed: bool = False  # GPT-2 keeps its weights as [in, out]
    rotated_heads: int = 0  # RoPE pairs feature i of a head with i + D/2 there, and 2i with 2i + 1 here

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape[::-1] if self.transposed else self.shape

    def _paired_anew(self, array: Array, within_head: tuple[int, int]) -> Array:
        if not self.rotated_heads:
            return array
        return array.reshape(self.rotated_heads, *within_head, *self.shape[1:]).swapaxes(1, 2).reshape(self.shape)

    def imported(self, stored: Array) -> Array:
        return self._paired_anew(stored.T if self.transposed else stored, (2, -1))

    def exported(self, rows: Array) -> Array:
        rows = self._paired_anew(rows, (-1, 2))
        return np.ascontiguousarray(rows.T if self.transposed else rows)


Layout = dict[str, list[Part]]
"""The parts of each parameter, by its dotted name."""


def join(parts: Sequence[Part], stored: Sequence[Array]) -> Array:
    arrays = [part.imported(array) for part, array in zip(parts, stored, strict=True)]
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]


def split(parts: Sequence[Part], values: Array) -> dict[str, Array]:
    """The inverse of `join`. Rows past the last part, which pad a vocabulary, are left out."""
    pieces = np.split(values.reshape(-1, *parts[0].shape[1:]), np.cumsum([part.shape[0] for part in parts]))
    return {part.name: part.exported(rows) for part, rows in zip(parts, pieces, strict=False)}


def require(hf_config: Mapping[str, Any], **supported: Sequence[object]) -> None:
    """Refuse a setting that would make the model compute something that ours does not."""
    for key, values in supported.items():
        if hf_config.get(key) is not None and hf_config[key] not in values:
            ways = " or ".join(map(repr, values)) or "models without it"
            raise ValueError(f"{key} is {hf_config[key]!r}, and ttml computes only {ways}")
