"""Scratch memory that all of one thread's kernels share, so that it stays in cache."""

import math
import threading
from typing import Any

import numpy as np

from ttml.device.numerics.dtypes import Array
from ttml.device.tensor.strides import Sizes

BLOCK_ELEMENTS = 1 << 18  # in the last cache; in smaller blocks, Python's overhead and the GIL cost more

_registers = threading.local()


def register(number: int, shape: Sizes, dtype: np.dtype[Any]) -> Array:
    if math.prod(shape) > BLOCK_ELEMENTS:
        return np.empty(shape, dtype)
    shared = _registers.__dict__.setdefault("memory", {})
    if number not in shared:
        raw = np.empty(BLOCK_ELEMENTS * 8 + 64, np.uint8)
        shared[number] = raw[-raw.ctypes.data % 64 :]
    return np.ndarray(shape, dtype, shared[number])
