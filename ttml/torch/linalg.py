"""`torch.linalg`: norms, and what follows from an inverse."""

from typing import Any

import ttml
from ttml import Tensor
from ttml.torch._adapting import adapted
from ttml.torch._names import lacking

__getattr__ = lacking(__name__)

cholesky, det, inv, slogdet = ttml.cholesky, ttml.det, ttml.inverse, ttml.slogdet


@adapted
def vector_norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False) -> Tensor:
    return ttml.norm(x, ord, dim, keepdim)


@adapted
def norm(input: Tensor, ord: Any = None, dim: Any = None, keepdim: bool = False) -> Tensor:
    """A vector norm, or a matrix's Frobenius norm."""
    axes = input.ndim if dim is None else 1 if isinstance(dim, int) else len(dim)
    if ord in (None, "fro"):
        return ttml.norm(input, 2, dim, keepdim)
    if axes != 1:
        raise NotImplementedError(f"linalg.norm: ttml has no matrix norm of order {ord!r}; see linalg.vector_norm")
    return ttml.norm(input, ord, dim, keepdim)
