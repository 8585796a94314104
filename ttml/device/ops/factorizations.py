"""LAPACK's inverse, Cholesky factor and determinant, as host programs that work in float64."""

from collections.abc import Callable

import numpy as np

from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.ops.copies import typecast
from ttml.device.ops.host import run_on_host
from ttml.device.ops.layer_checks import require_floats
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import make_spec
from ttml.device.tensor.strides import Sizes


def _on_matrices(function: Callable[..., None], x: Tensor, *shapes: Sizes) -> list[Tensor]:
    op = function.__name__.strip("_")
    require_floats(op, input=x.spec)
    if len(x.shape) < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"{op}: the input has shape {x.shape}; it must end in a square matrix")
    try:
        results = run_on_host(function, (x,), *(make_spec(shape, FLOAT32, x.layout) for shape in shapes))
    except np.linalg.LinAlgError as error:
        raise ValueError(f"{op}: {str(error).lower()}; adding a little to its diagonal may help") from None
    return [typecast(each, x.dtype) for each in results]


def _inverse(x: Array, out: Array) -> None:
    out[...] = np.linalg.inv(x.astype(np.float64))


def _cholesky(x: Array, out: Array) -> None:
    out[...] = np.linalg.cholesky(x.astype(np.float64))


def _slogdet(x: Array, sign: Array, size: Array) -> None:
    sign[...], size[...] = np.linalg.slogdet(x.astype(np.float64))


def inverse(x: Tensor) -> Tensor:
    return _on_matrices(_inverse, x, x.shape)[0]


def cholesky(x: Tensor) -> Tensor:
    return _on_matrices(_cholesky, x, x.shape)[0]


def slogdet(x: Tensor) -> list[Tensor]:
    return _on_matrices(_slogdet, x, x.shape[:-2], x.shape[:-2])
