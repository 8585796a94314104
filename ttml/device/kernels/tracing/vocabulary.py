"""The NumPy calls that a kernel may make."""

from collections.abc import Callable
from typing import Any

import numpy as np

ARITHMETIC = {"add", "subtract", "multiply", "floor_divide", "remainder", "negative", "absolute", "maximum", "minimum"}
BITWISE = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"}
COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
FLOAT_ONLY = {
    *("divide", "sqrt", "floor", "ceil", "rint", "trunc", "copysign"),
    *("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "power"),
}
PRIMITIVES = ARITHMETIC | BITWISE | COMPARISONS | FLOAT_ONLY

# What NumPy's arithmetic means on booleans.
ON_BOOLEANS = {"add": "bitwise_or", "maximum": "bitwise_or", "multiply": "bitwise_and", "minimum": "bitwise_and"}


def _truth(x: Any) -> Any:
    return x if getattr(x, "dtype", None) == np.bool_ else x != 0


def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


# Calls that are written in terms of the primitives, so that no engine has to know them.
COMPOSED: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x.copy(),
    "fabs": lambda x: abs(x * 1.0),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1.0 / x,
    "exp2": lambda x: np.power(2.0, x),
    "log2": lambda x: np.log(x) * np.log2(np.e),
    "log10": lambda x: np.log(x) * np.log10(np.e),
    "sign": lambda x: np.where(x == x, (x > 0).astype(x.dtype) - (x < 0), x),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "logical_not": lambda x: ~_truth(x),
    "logical_and": lambda a, b: _truth(a) & _truth(b),
    "logical_or": lambda a, b: _truth(a) | _truth(b),
    "logical_xor": lambda a, b: _truth(a) ^ _truth(b),
    "clip": _clip,
    "zeros_like": lambda x: x.filled(0),
    "ones_like": lambda x: x.filled(1),
    "full_like": lambda x, value: x.filled(value),
}

# Functions that are the method of the same meaning.
METHODS = {name: name for name in ("sum", "prod", "max", "min", "mean", "any", "all", "astype", "copy")}
METHODS |= {"amax": "max", "amin": "min"}
