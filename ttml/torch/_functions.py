"""PyTorch's arithmetic functions that are short compositions of the flat face's ops. Most are methods too."""

import math
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import ttml
from ttml import Tensor
from ttml.ops.operands import named
from ttml.torch.amp import autocasting

METHODS = [
    "addmm",
    "addmv",
    "allclose",
    "aminmax",
    "baddbmm",
    "clamp_max",
    "clamp_min",
    "count_nonzero",
    "cross",
    "deg2rad",
    "dist",
    "div",
    "dot",
    "equal",
    "fmod",
    "frac",
    "inner",
    "isclose",
    "kron",
    "logdet",
    "logit",
    "mv",
    "nanmean",
    "nansum",
    "rad2deg",
    "round",
    "trace",
    "trunc",
]
__all__ = [
    "bucketize",
    "cdist",
    "is_floating_point",
    "is_tensor",
    "numel",
    "searchsorted",
    "std_mean",
    "t",
    "tensordot",
    "var_mean",
    "where",
]
__all__ += METHODS

SYNONYMS = {
    "absolute": "abs",
    "asarray": "as_tensor",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
    "divide": "div",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "moveaxis": "movedim",
    "multiply": "mul",
    "negative": "neg",
    "not_equal": "ne",
    "sgn": "sign",
    "subtract": "sub",
    "swapaxes": "transpose",
    "swapdims": "transpose",
    "true_divide": "div",
}

_CDIST_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")

# Questions

numel, is_floating_point, t = Tensor.numel, Tensor.is_floating_point, Tensor.t


def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == other.shape and bool(ttml.all(input == other))


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    close: Tensor = (input == other) | (ttml.isfinite(other) & (abs(input - other) <= atol + rtol * abs(other)))
    return close | (ttml.isnan(input) & ttml.isnan(other)) if equal_nan else close


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(ttml.all(isclose(input, other, rtol, atol, equal_nan)))


# Elementwise


def clamp_min(input: Tensor, min: Any) -> Tensor:
    return ttml.clamp(input, min, None)


def clamp_max(input: Tensor, max: Any) -> Tensor:
    return ttml.clamp(input, None, max)


def trunc(input: Tensor) -> Tensor:
    return ttml.where(input < 0, ttml.ceil(input), ttml.floor(input))


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    return ttml.round(input * 10.0**decimals) / 10.0**decimals if decimals else ttml.round(input)


def deg2rad(input: Tensor) -> Tensor:
    return input * (math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    return input * (180 / math.pi)


def frac(input: Tensor) -> Tensor:
    return input - trunc(input)


def fmod(input: Tensor, other: Any) -> Tensor:
    size = ttml.remainder(abs(input), abs(other))
    return ttml.where(input < 0, -size, size)


def div(input: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return ttml.div(input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"div: rounding_mode is {rounding_mode!r}; give None, 'floor' or 'trunc'")
    if rounding_mode == "floor":
        return ttml.floor_divide(input, other)
    size = ttml.floor_divide(abs(input), abs(other))
    return ttml.where((input < 0) != (other < 0), -size, size)


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    return ttml.logit(input if eps is None else ttml.clamp(input, eps, 1 - eps))


def searchsorted(
    sorted_sequence: Tensor, input: Any, *, out_int32: bool = False, right: bool = False, side: str | None = None
) -> Tensor:
    if side not in (None, "left", "right"):
        raise ValueError(f"searchsorted: side is {side!r}; give 'left' or 'right'")
    return ttml.searchsorted(sorted_sequence, input, right=right or side == "right")


def bucketize(input: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return ttml.searchsorted(boundaries, input, right=right)


def where(condition: Tensor, input: Any = None, other: Any = None) -> Any:
    if input is None and other is None:
        return ttml.nonzero(condition, as_tuple=True)
    return ttml.where(condition, input, other)


# Products and reductions


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    if not input.ndim == tensor.ndim == 1:
        raise ValueError(f"dot: shapes {input.shape} and {tensor.shape} must both be vectors")
    return ttml.matmul(input, tensor)


def mv(input: Tensor, vec: Tensor) -> Tensor:
    return ttml.mm(input, vec.unsqueeze(1)).squeeze(1)


def _added(input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    return ttml.add(input if beta == 1 else input * beta, product, alpha=alpha) if beta else product * alpha


@autocasting
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, ttml.mm(mat1, mat2), beta, alpha)


@autocasting
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, ttml.bmm(batch1, batch2), beta, alpha)


def logdet(input: Tensor) -> Tensor:
    sign, size = ttml.slogdet(input)
    return ttml.where(sign < 0, math.nan, size)


def trace(input: Tensor) -> Tensor:
    return ttml.sum(ttml.diagonal(input))


def count_nonzero(input: Tensor, dim: Any = None) -> Tensor:
    return ttml.sum(input != 0, dim)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return ttml.norm(input - other, p)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _CDIST_MODES[0]) -> Tensor:
    """As in PyTorch, Euclidean distances among many rows come from a product, which is less exact."""
    if compute_mode not in _CDIST_MODES:
        raise ValueError(f"cdist: compute_mode is {compute_mode!r}; give one of {', '.join(_CDIST_MODES)}")
    is_many = max(x1.size(-2), x2.size(-2)) > 25 and x1.numel() * x2.size(-2) >= 2**19  # PyTorch asks only the first
    if p != 2 or not (is_many, True, False)[_CDIST_MODES.index(compute_mode)]:
        return ttml.norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
    a, b = ttml.to(x1, ttml.float32), ttml.to(x2, ttml.float32)
    squares = ttml.add(
        (a * a).sum(-1, True) + (b * b).sum(-1).unsqueeze(-2), ttml.matmul(a, b, transpose_b=True), alpha=-2
    )
    return ttml.to(ttml.sqrt(ttml.clamp(squares, 1e-30)), x1.dtype)


def _with_mean(spread: Any) -> Any:
    def both(input: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **keywords: Any) -> Any:
        mean = ttml.mean(input, None if isinstance(dim, bool) else dim, keepdim)
        return spread(input, dim, unbiased, keepdim, **keywords), mean

    return named(both, f"{spread.__name__}_mean", f"`{spread.__name__}` and the mean.")


var_mean, std_mean = _with_mean(ttml.var), _with_mean(ttml.std)


def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return _added(input, mv(mat, vec), beta, alpha)


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    pairs = zip(range(-dims, 0), range(dims), strict=True) if isinstance(dims, int) else zip(*dims, strict=True)
    left, right = list(ascii_lowercase[: a.ndim]), list(ascii_uppercase[: b.ndim])
    for of_a, of_b in pairs:
        right[of_b] = left[of_a]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return ttml.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def inner(input: Tensor, other: Tensor) -> Tensor:
    return tensordot(input, other, ([-1], [-1]))


def kron(input: Tensor, other: Tensor) -> Tensor:
    rank = max(input.ndim, other.ndim)
    outer, within = ((1,) * (rank - each.ndim) + each.shape for each in (input, other))
    left = input.reshape([size for each in outer for size in (each, 1)])
    right = other.reshape([size for each in within for size in (1, each)])
    return (left * right).reshape([a * b for a, b in zip(outer, within, strict=True)])


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    axis = input.shape.index(3) if dim is None else dim
    if input.size(axis) != 3:
        raise ValueError(f"cross: dim {axis} of shape {input.shape} must have size 3")
    return input.roll(-1, axis) * other.roll(1, axis) - input.roll(1, axis) * other.roll(-1, axis)


def nansum(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return ttml.sum(ttml.masked_fill(input, ttml.isnan(input), 0), dim, keepdim)


def nanmean(input: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return nansum(input, dim, keepdim) / ttml.sum(~ttml.isnan(input), dim, keepdim)


def aminmax(input: Tensor, *, dim: Any = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return ttml.amin(input, dim, keepdim), ttml.amax(input, dim, keepdim)
