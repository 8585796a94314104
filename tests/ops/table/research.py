"""Rows for the ops that hand-written optimizers, losses and samplers reach for."""

import math

import numpy as np

from tests.ops.table.elementwise import SPECIAL, exact, unary
from tests.ops.table.movement import moving, on_matrix
from tests.ops.table.row import LARGE, SIZES, SMALL, Bad, Call, Input, Row, exactly, floats, ints, mask, positive


def blend(name, reference, *more):
    shapes = [[(33, 31)] * 3, [(2, 1, 257), (3, 1), ()], [(0, 32), (32,), (1,)]]
    samples = [*(Call(floats(*x), floats(*a), positive(*b)) for x, a, b in shapes), *more]
    timed = (Call(floats(*shape), floats(*shape), positive(*shape)) for shape in (SMALL, LARGE))
    return Row(name, reference, samples, *timed, [Bad(Call(floats(2), floats(3), floats(2)), ValueError, "broadcast")])


def distance(name, each, *more, draw=floats, bad=(), **timed_with):
    def reference(x, y, reduction="mean", **keywords):
        losses = each(x, y, **keywords)
        return losses if reduction == "none" else losses.sum() / {"mean": losses.size, "sum": 1}.get(reduction, len(x))

    samples = [Call(floats(3, 33), draw(3, 33)), Call(floats(31, 1), draw(31, 1), reduction="none")]
    samples += [*(Call(floats(2, size), draw(2, size), reduction="sum") for size in SIZES), *more]
    timed = (Call(floats(*shape), draw(*shape), **timed_with) for shape in (SMALL, LARGE))
    bad = [Bad(Call(floats(2, 1), draw(2)), ValueError, "stretch each other"), *bad]
    return Row(name, reference, samples, *timed, bad, float32=True)


def smooth_l1(x, y, beta=1.0):
    quadratic = np.minimum(abs(x - y), beta)
    return quadratic**2 / (2 * beta) + abs(x - y) - quadratic


def kl_div(x, y, log_target=False):
    return np.exp(y) * (y - x) if log_target else np.log(y**y) - y * x


def normalize(x, p=2, dim=1, eps=1e-12):
    return x / np.maximum((abs(x) ** p).sum(dim, keepdims=True) ** (1 / p), eps)


def cosine_similarity(a, b, dim=1):
    a, b = np.broadcast_arrays(a, b)
    return (a * b).sum(dim) / np.maximum(np.linalg.norm(a, axis=dim) * np.linalg.norm(b, axis=dim), 1e-16)


def scatter(x, dim, index, src):
    out = x.copy()
    for at in np.ndindex(index.shape):
        place = list(at)
        place[dim] = index[at]
        out[tuple(place)] = src[at] if np.ndim(src) else src
    return out


def between(*shape, low=0.0, high=1.0):
    return floats(*shape, low=low, high=high, grad=False)


def bincount(x, weights=None, minlength=0):
    hits = np.arange(max(x.max(initial=-1) + 1, minlength))[:, None] == x
    return hits.sum(1) if weights is None else hits @ weights


def unique(x, sort=True, return_inverse=False, return_counts=False, dim=None):
    items = x.ravel().tolist() if dim is None else [tuple(each.ravel()) for each in np.moveaxis(x, dim, 0)]
    kinds = sorted(set(items))
    places = [items.index(kind) for kind in kinds]
    inverse = np.reshape([kinds.index(item) for item in items], x.shape if dim is None else -1)
    extras = [inverse] * return_inverse + [[items.count(kind) for kind in kinds]] * return_counts
    return x.take(np.array(places, int), dim), *extras


def distinct(rows, count, size):
    """Rows of `count` positions below `size`, with no repeats."""
    return Input(lambda rng: rng.random((rows, size)).argsort(1)[:, :count].astype(np.int32))


def multinomial(weights, count, replacement=False):
    choice = np.random.default_rng(2).choice
    return np.apply_along_axis(lambda row: choice(len(row), count, replacement, row / row.sum()), -1, weights)


def rising(*shape):
    return Input(lambda rng: np.broadcast_to(np.arange(shape[-1]) ** 2.0, shape).copy())


ROWS = [
    exact("log2", np.log2, draw=positive),
    exact("log10", np.log10, draw=positive),
    unary(
        "nan_to_num",
        lambda x, nan=0.0, posinf=None, neginf=None: np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf),
        Call(SPECIAL, 1.0, 2.0, -3.0),
        Call(ints(33)),
    ),
    blend("lerp", lambda a, b, weight: a + weight * (b - a), *(Call(floats(33), floats(33), w) for w in (0.1, 1))),
    blend("addcmul", lambda x, a, b, value=1: x + value * a * b, Call(floats(3), floats(3), floats(3), value=-0.5)),
    blend("addcdiv", lambda x, a, b, value=1: x + value * a / b, Call(floats(3), floats(3), positive(3), value=-0.5)),
    distance("l1_loss", lambda x, y: abs(x - y)),
    distance(
        "smooth_l1_loss",
        smooth_l1,
        Call(floats(33), floats(33), beta=0.5),
        bad=[Bad(Call(floats(2), floats(2), beta=-1), ValueError, "beta is -1")],
    ),
    distance(
        "kl_div",
        kl_div,
        Call(floats(3, 33), floats(3, 33), reduction="batchmean", log_target=True),
        Call(floats(3), exactly([0.0, 0.25, 0.75])),
        draw=positive,
        reduction="batchmean",  # the divergence proper; PyTorch warns against its default
    ),
    moving(
        "normalize",
        normalize,
        [Call(floats(33, 31)), Call(floats(2, 257), 1, -1), Call(floats(32, 0), dim=0), Call(exactly([[0.0, 0.0]]))],
        on_matrix(),
        Bad(Call(floats(2)), IndexError, "dim 1 is out of range"),
    ),
    moving(
        "cosine_similarity",
        cosine_similarity,
        [
            Call(floats(33, 31), floats(33, 31)),
            Call(floats(3, 1, 257), floats(2, 257), -1),
            Call(floats(2, 32), floats(2, 1)),
            Call(exactly([[0.0, 0.0]]), floats(1, 2)),
        ],
        lambda *shape: Call(floats(*shape), floats(*shape)),
        Bad(Call(floats(2, 3), floats(2, 4)), ValueError, "do not broadcast"),
    ),
    Row(
        "mm",
        np.matmul,
        [Call(floats(33, 31), floats(31, 257)), Call(floats(1, 0), floats(0, 32))],
        Call(floats(32, 64), floats(64, 32)),
        Call(floats(512, 512), floats(512, 512)),
        [Bad(Call(floats(2), floats(2, 2)), ValueError, "must have rank 2")],
    ),
    Row(
        "bmm",
        np.matmul,
        [Call(floats(2, 33, 31), floats(2, 31, 257)), Call(floats(0, 1, 2), floats(0, 2, 32))],
        Call(floats(2, 32, 64), floats(2, 64, 32)),
        Call(floats(16, 256, 64), floats(16, 64, 256)),
        [Bad(Call(floats(1, 2, 2), floats(3, 2, 2)), ValueError, "matmul broadcasts")],
    ),
    moving(
        "scatter",
        scatter,
        [
            Call(floats(33, 31), 1, distinct(33, 5, 31), floats(33, 5)),
            Call(floats(3, 257), -1, distinct(2, 32, 257), -1.5),
            Call(floats(3, 5), 0, ints(1, 4, high=3), floats(4, 5, grad=False)),
            Call(floats(2, 3), 1, ints(2, 0), floats(2, 0)),
            Call(ints(5), 0, ints(7, high=5), 7),
        ],
        lambda rows, columns: Call(floats(rows, columns), 1, distinct(rows, 16, columns), floats(rows, 16)),
        Bad(Call(floats(2), 0, exactly([2]), 1.0), IndexError, "index 2 is out of range"),
        Bad(Call(floats(2, 2), 0, ints(1, 3), 1.0), ValueError, "must fit inside"),
        Bad(Call(floats(2), 0, floats(1), 1.0), TypeError, "give integers"),
    ),
    moving(
        "nonzero",
        lambda x, as_tuple=False: np.nonzero(x) if as_tuple else np.argwhere(x),
        [Call(mask(33, 31)), Call(ints(2, 1, 257), as_tuple=True), Call(mask(0, 32)), Call(exactly(2.0))],
        lambda *shape: Call(mask(*shape)),
    ),
    moving(
        "repeat_interleave",
        np.repeat,
        [
            Call(floats(2, 33, 31), 3, 1),
            Call(floats(2, 257), 2),
            Call(floats(3, 32), exactly([2, 0, 1]), 0),
            Call(floats(0, 1), 2, -1),
        ],
        on_matrix(2, 0),
        Bad(Call(floats(3), exactly([1, 2]), 0), ValueError, "or 3 of them"),
    ),
    moving(
        "poisson",
        lambda rate: np.random.default_rng(3).poisson(rate) * 1.0,
        [Call(between(300, 300, low=200, high=900)), Call(between(300, 300, low=30, high=200)), Call(between(0, 3))],
        lambda *shape: Call(between(*shape, high=20)),
        Bad(Call(exactly([1.0, -2.0])), ValueError, "a rate is -2.0"),
        Bad(Call(ints(3)), TypeError, "float"),
        random=True,
    ),
    moving(
        "standard_gamma",
        np.random.default_rng(3).standard_gamma,
        [Call(floats(300, 300, low=0.1, high=3)), Call(floats(300, 300, low=30, high=90)), Call(positive(0, 3))],
        lambda *shape: Call(positive(*shape)),
        Bad(Call(exactly([1.0, 0.0])), ValueError, "a concentration is 0.0"),
        Bad(Call(exactly([1.0, np.nan])), ValueError, "a concentration is nan"),
        peer=lambda torch: torch._standard_gamma,
        random=True,
    ),
    moving(
        "bincount",
        bincount,
        [Call(ints(257), between(257)), Call(ints(33), minlength=31), Call(ints(0)), Call(ints(1, high=1))],
        lambda *shape: Call(ints(math.prod(shape), high=100)),
        Bad(Call(exactly([1, -2])), ValueError, "got -2"),
        Bad(Call(ints(2, 2)), ValueError, "takes a vector"),
        Bad(Call(ints(2), between(3)), ValueError, "a weight for each"),
        Bad(Call(between(2)), TypeError, "integer"),
    ),
    moving(
        "unique",
        unique,
        [Call(ints(5, 33), True, True, True), Call(between(3, 5)), Call(mask(2, 3), return_counts=True), Call(ints(0))]
        + [Call(ints(2, 9, high=2), return_inverse=True, return_counts=True, dim=dim) for dim in (0, -1)],
        lambda *shape: Call(ints(*shape, high=1000)),
        Bad(Call(ints(2), dim=1), IndexError, "dim"),
    ),
    moving(
        "isin",
        lambda x, members, invert=False: (np.asarray(x)[..., None] == np.ravel(members)).any(-1) != invert,
        [Call(ints(3, 33), ints(2, 2)), Call(ints(31), 3, invert=True), Call(ints(2), ints(0))],
        lambda *shape: Call(ints(*shape, high=1000), ints(100, high=1000)),
    ),
    Row(
        "randperm",
        np.random.default_rng(2).permutation,
        [Call(size) for size in (257, 33, 0)],
        *(Call(rows * columns) for rows, columns in (SMALL, LARGE)),
        [Bad(Call(-1), ValueError, "negative size")],
        random=True,
    ),
    moving(
        "multinomial",
        multinomial,
        [Call(rising(257), 20_000, True), Call(rising(200, 257), 150), Call(rising(20_000, 257), 1)],
        lambda *shape: Call(rising(*shape), 1),
        Bad(Call(exactly([1.0, -2.0]), 1), ValueError, "a weight is -2.0"),
        Bad(Call(exactly([1.0, 0.0]), 2), ValueError, "has 1 positive weights, and these draws need 2"),
        Bad(Call(rising(2, 2, 2), 1), ValueError, "rank 1 or 2"),
        random=True,
    ),
]
