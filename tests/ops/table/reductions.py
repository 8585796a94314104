"""Rows for reductions, sorting and scans."""

import numpy as np

from tests.ops.table.row import LARGE, SIZES, SMALL, Bad, Call, Row, exactly, floats, ints, mask

NO_SUCH_DIM = Bad(Call(floats(2, 3), dim=2), IndexError, "dim 2 is out of range for rank 2; use -2 to 1")
TWICE = Bad(Call(floats(2, 3), dim=(1, -1)), ValueError, "name one axis twice")
EMPTY = Bad(Call(floats(2, 0), dim=1), ValueError, r"shape \(2, 0\) has no elements")
TIED = exactly([[1.0, 3.0, 3.0, 1.0], [2.0, np.nan, -np.inf, np.nan], [-0.0, 0.0, -np.inf, np.inf]])


def over(function):
    """A NumPy reduction with PyTorch's arguments."""

    def reference(x, dim=None, keepdim=False, **keywords):
        return function(x, axis=dim if x.ndim else None, keepdims=keepdim, **keywords)

    return reference


def timed(draw, **keywords):
    return [Call(draw(*shape), **keywords) for shape in (SMALL, LARGE)]


def reduction(name, reference, *more, draw=floats, sizes=SIZES, bad=(), **fields):
    samples = [Call(draw(3, 33, 31), dim=-1), Call(draw(2, 3, 5, 33), dim=(0, 2), keepdim=True)]
    samples += [Call(draw(3, 4, 5), dim=(0, 2)), Call(draw(33, 5)), Call(draw(2, 1, 2, 1, 2, 1, 2, 3), dim=(2, 3, 6))]
    samples += [Call(draw(2, size), dim=1) for size in sizes] + [Call(draw(size, 3), dim=0) for size in sizes]
    samples += [Call(draw(0, 3), dim=1), *more]
    return Row(name, reference, samples, *timed(draw, dim=1), [NO_SUCH_DIM, TWICE, *bad], **fields)


def along(name, reference, *more, sizes=SIZES, bad=(), **fields):
    samples = [Call(floats(3, 33, 31), dim=-1), Call(floats(2, 33, 3, 5), dim=1), Call(floats(), dim=0)]
    samples += [*(Call(floats(2, size), dim=1) for size in sizes), Call(floats(0, 3), dim=1), Call(ints(3, 33), dim=1)]
    return Row(name, reference, [*samples, *more], *timed(floats, dim=1), [NO_SUCH_DIM, *bad], **fields)


def extreme(name, reference):
    more = [Call(TIED, dim=1), Call(floats(3, 4, 5), dim=0, keepdim=True), Call(floats(3, 33))]
    return along(name, reference, *more, sizes=SIZES[1:], bad=[EMPTY])


def with_places(value, place):
    return lambda x, dim=None, **k: value(x) if dim is None else (over(value)(x, dim, **k), over(place)(x, dim, **k))


def spread(function):
    def reference(x, dim=None, unbiased=True, keepdim=False, correction=None):
        return over(function)(x, dim, keepdim, ddof=unbiased if correction is None else correction)

    return reference


def norm(x, p=2, dim=None, keepdim=False):
    return over(np.max)(abs(x), dim, keepdim) if p == np.inf else over(np.sum)(abs(x) ** p, dim, keepdim) ** (1 / p)


def argsort(x, dim=-1, descending=False, stable=True):
    def order(row):
        keys = [(value != value, 0 if value != value else value) for value in row]
        return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)

    return np.apply_along_axis(order, dim, x) if x.size and x.ndim else np.zeros(x.shape, int)


def topk(x, k=None, dim=-1, largest=True):
    if not x.ndim:
        return x, np.array(0)
    places = argsort(x, dim, largest).take(range(x.shape[dim] if k is None else k), dim)
    return np.take_along_axis(x, places, dim), places


def near_one(*shape):
    return floats(*shape, low=0.9, high=1.1)


def prod_in_torch(torch):
    def prod(x, dim=None, keepdim=False):
        for axis in sorted(np.atleast_1d(range(x.ndim) if dim is None else dim).tolist(), reverse=True):
            x = torch.prod(x, axis, keepdim)
        return x

    return lambda x, dim=None, **keywords: (
        torch.prod(x, dim, **keywords) if type(dim) is int else prod(x, dim, **keywords)
    )


WHOLE_NUMBERS = Call(ints(3, 33), dim=1), Call(mask(3, 33), dim=0)
CORRECTIONS = Call(floats(3, 5), dim=1, unbiased=False), Call(floats(3, 5), dim=0, correction=2, keepdim=True)
FAR_FROM_ZERO = Call(exactly([4096.0, 4097.0, 4099.0]))

ROWS = [
    reduction(
        "sum",
        over(np.sum),
        *WHOLE_NUMBERS,
        Call(floats(), dim=0),
        Call(floats(3, 8192)),
        bad=[Bad(Call(exactly([2**30] * 2)), OverflowError, "2147483648 does not fit INT32")],
    ),
    reduction("mean", over(np.mean), Call(floats(1, 41, 41), dim=-1), Call(floats())),
    reduction(
        "prod",
        over(np.prod),
        Call(ints(3, 5), dim=1),
        *(Call(near_one(2, 3, 4, 5), dim=dim) for dim in range(4)),
        draw=near_one,
        peer=prod_in_torch,
        bad=[Bad(Call(exactly([2**20] * 2)), OverflowError, "does not fit INT32")],
    ),
    reduction("amax", over(np.max), *WHOLE_NUMBERS, Call(TIED, dim=1), sizes=SIZES[1:], bad=[EMPTY]),
    reduction("amin", over(np.min), *WHOLE_NUMBERS, Call(TIED, dim=1), sizes=SIZES[1:], bad=[EMPTY]),
    reduction("any", over(np.any), Call(TIED, dim=0), Call(exactly([[0, 0], [0, 2]]), dim=1), draw=mask),
    reduction("all", over(np.all), Call(TIED, dim=0), Call(exactly([[1, 2], [0, 2]]), dim=1), draw=mask),
    reduction("var", spread(np.var), *CORRECTIONS, FAR_FROM_ZERO, sizes=SIZES[2:]),
    reduction("std", spread(np.std), *CORRECTIONS, FAR_FROM_ZERO, sizes=SIZES[2:]),
    reduction(
        "norm",
        norm,
        Call(floats(3, 33), 1, dim=1),
        Call(floats(3, 33), np.inf, dim=0),
        *(Call(floats(3, 33), p, dim=1) for p in (3, 0.5)),
        bad=[Bad(Call(floats(2), "nuc"), ValueError, "p is 'nuc'")],
        peer=lambda torch: lambda x, p=2, **keywords: torch.linalg.vector_norm(x, p, **keywords),
    ),
    reduction(
        "logsumexp",
        lambda x, dim=None, keepdim=False: np.log(over(np.sum)(np.exp(x), dim, keepdim)),
        Call(exactly([[600.0, 599.0], [-np.inf, -np.inf], [np.inf, 0.0]]), dim=1),
        peer=lambda torch: lambda x, dim=(0, 1), **keywords: torch.logsumexp(x, dim, **keywords),
    ),
    extreme("max", with_places(np.max, np.argmax)),
    extreme("min", with_places(np.min, np.argmin)),
    extreme("argmax", over(np.argmax)),
    extreme("argmin", over(np.argmin)),
    along(
        "cumsum",
        lambda x, dim: np.cumsum(x, dim).reshape(x.shape),
        Call(mask(33), 0),
        Call(floats(5000), 0),
        Call(floats(320, 3), 0),
        Call(exactly([1.0] * 300 + [np.inf, 1.0]), 0),
    ),
    along(
        "argsort",
        argsort,
        Call(TIED, dim=1, descending=True),
        peer=lambda torch: lambda x, **keywords: torch.argsort(x, stable=True, **keywords),
    ),
    along(
        "sort",
        lambda x, dim, descending=False: topk(x, None, dim, descending),
        Call(TIED, dim=1),
        Call(floats(33, 3), dim=0, descending=True),
        peer=lambda torch: lambda x, **keywords: torch.sort(x, stable=True, **keywords),
    ),
    Row(
        "topk",
        topk,
        [
            Call(floats(3, 257), 5),
            Call(floats(2, 33, 3), 2, dim=1, largest=False),
            *(Call(floats(2, 33), k) for k in SIZES[:-1]),
            Call(exactly([3, -7, 9, 0]), 2),
            Call(exactly([-np.inf, -2.0, -0.0, 1e-30, -1e-30]), 4, largest=False),
            Call(exactly([1.0, np.nan, np.inf, -1.0]), 3),
        ],
        *timed(floats, k=8),
        [Bad(Call(floats(2, 3), 4), ValueError, "k is 4.*0 to 3")],
    ),
    Row(
        "ops.unary.mean",
        lambda x: x.mean(keepdims=True),
        [Call(floats(2, 1, 33, 31)), Call(floats(257, 1)), Call(floats(32))],
        *timed(floats),
        peer=lambda torch: lambda x: x.mean(dim=None, keepdim=True),
    ),
]
