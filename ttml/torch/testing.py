"""`torch.testing`."""

from typing import Any

import numpy as np

import ttml
from ttml.torch._creation import as_tensor
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)

_TOLERANCES = {ttml.float32: (1.3e-6, 1e-5), ttml.bfloat16: (1.6e-2, 1e-5)}  # PyTorch's: relative, then absolute


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
    msg: str = "",
) -> None:
    actual, expected = as_tensor(actual), as_tensor(expected)
    if actual.shape != expected.shape or (check_dtype and actual.dtype is not expected.dtype):
        raise AssertionError(msg or f"{actual.value} does not have the shape and dtype of {expected.value}")
    tolerances = _TOLERANCES.get(expected.dtype, (0, 0)) if rtol is None or atol is None else (rtol, atol)
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), tolerances[0], tolerances[1], equal_nan, msg)
