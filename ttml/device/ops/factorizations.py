"""LAPACK's factorizations of float32 matrices, as host programs that work in float64."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttml.device.engines.numpy import blas
from ttml.device.kernels.jobs import Plan
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.ops.host import in_parts, plan_host
from ttml.device.ops.layer_checks import require_floats
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec

SMALLEST_PART = 1 << 16  # elements of a batch that are worth a thread


def _program(op: str, function: Callable[[Array], Any], signature: str) -> Callable[[Tensor], Sequence[Tensor]]:
    """`signature` gives the last axes of the input and each result. An m by n matrix has k = min(m, n)."""
    given, *results = signature.replace("->", ",").split(",")

    def factor(x: Array, *outs: Array) -> None:
        try:
            values = function(x.astype(np.float64))
        except np.linalg.LinAlgError as error:
            raise ValueError(f"{op}: {str(error).lower()}; adding a little to its diagonal may help") from None
        for out, value in zip(outs, values if len(outs) > 1 else [values], strict=True):
            out[...] = value

    def program(x: Array, *outs: Array) -> None:
        if x.ndim > 2 and len(x) > 1 and x.size >= 2 * SMALLEST_PART:
            blas.serially(functools.partial(in_parts, factor, smallest=SMALLEST_PART), x, *outs)
        else:
            factor(x, *outs)

    @planner
    def plan(x: Spec) -> Plan:
        require_floats(op, input=x)
        if len(x.shape) < 2 or (given == "nn" and x.shape[-1] != x.shape[-2]):
            raise ValueError(
                f"{op}: the input has shape {x.shape}; it must end in a{' square' * (given == 'nn')} matrix"
            )
        sizes = {"m": x.shape[-2], "n": x.shape[-1], "k": min(x.shape[-2:])}
        specs = [make_spec((*x.shape[:-2], *(sizes[n] for n in axes)), FLOAT32, x.layout) for axes in results]
        return plan_host(program, (x,), tuple(specs))

    program.__name__ = op
    return lambda x: launch(plan(x.spec), (x,))


def _svd(x: Array) -> tuple[Array, Array, Array]:
    u, s, v = np.linalg.svd(x, full_matrices=False)
    return u, s, v.swapaxes(-1, -2)


inverse = _program("inverse", np.linalg.inv, "nn->nn")
cholesky = _program("cholesky", np.linalg.cholesky, "nn->nn")
det = _program("det", np.linalg.det, "nn->")
slogdet = _program("slogdet", np.linalg.slogdet, "nn->,")
eigh = _program("eigh", np.linalg.eigh, "nn->n,nn")
qr = _program("qr", np.linalg.qr, "mn->mk,kn")
svd = _program("svd", _svd, "mn->mk,k,nk")
