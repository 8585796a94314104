"""Which values a tensor holds, and how often. Where the values decide a result's shape, the host reads them."""

from typing import Any

import numpy as np

from ttml.device.numerics.dtypes import BOOL, INT32, Array
from ttml.device.ops.host import run_on_host
from ttml.device.ops.layer_checks import require_integers
from ttml.device.ops.scatters import add_at
from ttml.device.ops.transfer import extremes, from_numpy
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import make_spec


def bincount(values: Tensor, weights: Tensor, minlength: int) -> Tensor:
    """`weights` has one for each value, and its dtype is the result's."""
    require_integers("bincount", "values", values.spec)
    if len(values.shape) != 1 or weights.shape != values.shape:
        raise ValueError(f"bincount: takes a vector and a weight for each, not {values.shape} and {weights.shape}")
    lowest, highest = extremes(values.stored()) or (0, -1)
    if min(lowest, minlength) < 0:
        raise ValueError(f"bincount: got {min(lowest, minlength)}; the values and minlength must be 0 or more")
    return add_at("bincount", weights, values, 0, (max(highest + 1, minlength),), weights.dtype)


def unique(tensor: Tensor, inverse: bool, counts: bool, axis: int | None) -> list[Tensor]:
    """The distinct values or slices in order, and then whichever of the two extras are asked for."""
    found: Any = np.unique(tensor.to_numpy(), False, inverse, True, axis, equal_nan=False)  # type: ignore[call-overload]
    extras = [found[1].reshape(tensor.shape if axis is None else -1)] if inverse else []
    extras += [found[-1]] if counts else []  # always made, since NumPy is slower without them
    return [from_numpy(found[0], tensor.dtype), *(from_numpy(each, INT32) for each in extras)]


def _isin(elements: Array, members: Array, invert: bool, out: Array) -> None:
    out[...] = np.isin(elements, members, invert=invert)


def isin(elements: Tensor, members: Tensor, invert: bool) -> Tensor:
    return run_on_host(_isin, (elements, members, invert), make_spec(elements.shape, BOOL))[0]
