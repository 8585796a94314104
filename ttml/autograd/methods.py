"""Tensor's operators and methods: typed one-liners over `ttml.ops`, reached through the one late import."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any


@functools.cache
def _ops() -> ModuleType:
    from ttml import ops

    return ops


class TensorMethods:
    __array_ufunc__ = None

    def __add__(self, other: Any) -> Any:
        return _ops().binary.add(self, other)

    def __sub__(self, other: Any) -> Any:
        return _ops().binary.sub(self, other)

    def __mul__(self, other: Any) -> Any:
        return _ops().binary.mul(self, other)

    def __truediv__(self, other: Any) -> Any:
        return _ops().binary.div(self, other)
