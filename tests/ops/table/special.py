"""The less common pointwise functions, scans, order statistics, slices by index, and square matrices."""

import itertools
import math
import statistics

import numpy as np

import ttml
from tests.ops.table.row import LARGE, SMALL, Bad, Call, Input, Row, exactly, floats, ints, positive


def each(function):
    return np.vectorize(function, otypes=[float])


def digamma(x):
    """Euler's series, with its tail as an integral."""
    n = np.arange(20000)
    head = (1 / (n + 1) - 1 / (n + x[..., None])).sum(-1)
    return head - np.euler_gamma + np.log((len(n) - 0.5 + x) / (len(n) + 0.5))


ANY, UNIT, ABOVE_ZERO = [(-3, 3), (-60, 60), (-1e-4, 1e-4)], [(-0.9, 0.9), (-1e-4, 1e-4), (0.9, 0.99)], (0.2, 9)
POINTWISE = {
    "tan": (np.tan, [(-1.2, 1.2), (2, 4)]),
    "asin": (np.arcsin, UNIT),
    "acos": (np.arccos, UNIT),
    "atan": (np.arctan, ANY),
    "sinh": (np.sinh, ANY),
    "cosh": (np.cosh, ANY),
    "asinh": (np.arcsinh, [*ANY, (1e25, 1e30)]),
    "acosh": (np.arccosh, [(1.1, 9), (1e25, 1e30)]),
    "atanh": (np.arctanh, UNIT),
    "exp2": (np.exp2, ANY),
    "logit": (lambda p: np.log(p) - np.log1p(-p), [(0.05, 0.95)]),
    "erfc": (each(math.erfc), ANY),
    "erfinv": (each(lambda x: statistics.NormalDist().inv_cdf((x + 1) / 2) / math.sqrt(2)), UNIT),
    "lgamma": (each(math.lgamma), [ABOVE_ZERO, (-2.9, -2.1), (30, 300)]),
    "digamma": (digamma, [ABOVE_ZERO, (-2.9, -2.1)]),
}
PAIRWISE = {
    "atan2": (np.arctan2, floats),
    "hypot": (np.hypot, floats),
    "logaddexp": (np.logaddexp, floats),
    "xlogy": (lambda x, y: x * np.log(y), positive),
}


def pointwise_row(name, reference, ranges):
    def call(shape, ends):
        return Call(floats(*shape, low=ends[0], high=ends[1]))

    return Row(name, reference, [call((3, 11), r) for r in ranges], call(SMALL, ranges[0]), call(LARGE, ranges[0]))


def along_rows(name, reference, samples, *arguments, **options):
    return Row(name, reference, samples, Call(floats(*SMALL), *arguments), Call(floats(*LARGE), *arguments), **options)


def distinct(*shape):
    return Input(lambda rng: rng.permutation(math.prod(shape)).reshape(shape) / 8 - 2, grad=True)


def running(extreme):
    def reference(x, dim):
        values = extreme.accumulate(x, dim)
        places = np.indices(x.shape)[dim]
        return values, np.maximum.accumulate(np.where(x == values, places, 0), dim)

    return reference


def kthvalue(x, k, dim=-1, keepdim=False):
    places = np.argsort(x, dim).take([k - 1], dim)
    return [part if keepdim else part.squeeze(dim) for part in (np.take_along_axis(x, places, dim), places)]


def median(x, dim=None, keepdim=False):
    return median(x.ravel(), 0)[0] if dim is None else kthvalue(x, (x.shape[dim] + 1) // 2, dim, keepdim)


def searchsorted(rows, values, right=False):
    rows = rows if rows.ndim == 1 else rows[:, None]
    return (np.less_equal if right else np.less)(rows, values[..., None]).sum(-1)


def written(write):
    def reference(x, dim, index, source, alpha=1):
        result = x.copy()
        write(result, (*[slice(None)] * (dim % x.ndim), index), alpha * source)
        return result

    return reference


def unfold(x, dimension, size, step):
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dimension)
    return windows.take(range(0, x.shape[dimension] - size + 1, step), dimension % x.ndim)


def well_conditioned(*shape):
    return Input(lambda rng: rng.uniform(-1, 1, shape) / shape[-1] ** 0.5 - 2 * np.eye(shape[-1]), grad=True)


def matrix_row(name, reference, bad=(), **options):
    samples = [Call(well_conditioned(3, 3)), Call(well_conditioned(2, 4, 4)), Call(well_conditioned(1, 1))]
    return Row(
        name, reference, samples, Call(well_conditioned(16, 16)), Call(well_conditioned(64, 64, 64)), bad, **options
    )


def of_symmetric(cholesky):
    return lambda x: cholesky(-(x + x.mT) / 2)


def factor_row(name, reference, shapes, through):
    """`through(function)` hides what is arbitrary in a factorization, such as the signs of its vectors."""
    samples = [Call(spread_out(*shape)) for shape in shapes]
    timed = Call(floats(16, 16)), Call(floats(64, 64, 64))

    def peer(torch):
        return through(torch.svd if name == "svd" else getattr(torch.linalg, name))

    return Row(name, through(reference), samples, *timed, peer=peer, adapter=through(getattr(ttml, name)))


def spread_out(*shape):
    """Matrices whose singular values and eigenvalues lie well apart."""
    return Input(lambda rng: rng.uniform(-0.3, 0.3, shape) + np.eye(*shape[-2:]) * np.arange(1, shape[-1] + 1), True)


def numpy_svd(x):
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    return u, s, vh.mT


def svd_without_signs(svd):
    return lambda x: (lambda u, s, v: (u @ v.mT, s, u * u))(*svd(x))


def eigh_without_signs(eigh):
    return lambda x: (lambda values, vectors: (values, vectors * vectors[..., :1, :]))(*eigh((x + x.mT) / 2))


def scatter_reduce(x, dim, index, src, reduce, include_self=True):
    terms = {cell: [x[cell]] * include_self for cell in np.ndindex(x.shape)}
    for cell in np.ndindex(index.shape):
        terms[(*cell[:dim], index[cell], *cell[dim + 1 :])].append(src[cell])
    return np.reshape([getattr(np, reduce)(each or [x[cell]]) for cell, each in terms.items()], x.shape)


def ctc_loss(x, targets, lengths, sizes, blank=0, reduction="mean"):
    """Tries every path."""
    probabilities, losses = np.exp(x) / np.exp(x).sum(-1, keepdims=True), []
    for n, (target, length, size) in enumerate(zip(targets, lengths, sizes, strict=True)):
        paths = itertools.product(range(x.shape[2]), repeat=length)
        right = [p for p in paths if [c for c, _ in itertools.groupby(p) if c != blank] == list(target[:size])]
        losses.append(-np.log(sum(probabilities[range(length), n, path].prod() for path in right)))
    return np.mean(losses / np.maximum(sizes, 1)) if reduction == "mean" else np.array(losses)


def from_logits(loss):
    """PyTorch's gradient is right only through a log softmax."""
    return lambda x, *arguments, **keywords: loss(x.log_softmax(-1), *arguments, **keywords)


CTC_TARGETS = exactly([[1, 1], [2, 1], [1, 2]]), (4, 3, 2)
WITH_ZEROS = Input(lambda rng: np.array([[2.0, 0, 3, 0, 5], [0, 1, 2, 3, 4]]), grad=True)
SCANS = [Call(distinct(3, 7), 1), Call(distinct(6, 5), 0), Call(distinct(1, 4), 0)]
SLICES = (
    Call(floats(*SMALL), 0, exactly([3, 1]), floats(2, 64)),
    Call(floats(*LARGE), 0, exactly(range(512)), floats(512, 1024)),
)
BAD_SOURCE = Bad(Call(floats(3, 4), 0, exactly([0, 1]), floats(3, 4)), ValueError, r"source of shape \(3, 4\)")
NOT_SQUARE = Bad(Call(floats(2, 3)), ValueError, "square matrix")

ROWS = [
    *[pointwise_row(name, *details) for name, details in POINTWISE.items()],
    *[
        Row(name, reference, [Call(floats(3, 11), other(3, 11)), Call(floats(4, 1), other(5))], *timed)
        for name, (reference, other) in PAIRWISE.items()
        for timed in [[Call(floats(*shape), other(*shape)) for shape in (SMALL, LARGE)]]
    ],
    along_rows(
        "cumprod",
        np.cumprod,
        [*SCANS, Call(ints(2, 6, low=-3, high=4), 1), Call(floats(2, 0), 1), Call(WITH_ZEROS, 1)],
        1,
    ),
    along_rows("logcumsumexp", lambda x, dim: np.logaddexp.accumulate(x, dim), SCANS, 1),
    along_rows("cummax", running(np.maximum), [*SCANS, Call(ints(9, high=3), 0)], 1),
    along_rows("cummin", running(np.minimum), [*SCANS, Call(ints(9, high=3), 0)], 1),
    along_rows(
        "median",
        median,
        [*SCANS, Call(distinct(4, 5)), Call(distinct(2, 4, 3), -2, True), Call(ints(3, 4))],
        1,
        bad=[Bad(Call(floats(2, 0), 1), ValueError, "no elements")],
    ),
    along_rows(
        "kthvalue",
        kthvalue,
        [Call(distinct(3, 7), 2), Call(distinct(6, 5), 6, 0, True)],
        5,
        bad=[Bad(Call(floats(3), 4), IndexError, "1 to 3")],
    ),
    along_rows(
        "quantile",
        lambda x, q, dim=None, keepdim=False, interpolation="linear": np.quantile(
            x, q, dim, method=interpolation, keepdims=keepdim
        ),
        [
            Call(distinct(3, 7), 0.3, 1),
            Call(distinct(6, 5), exactly([0, 0.375, 1.0])),
            *[Call(distinct(6, 5), 0.7, 0, True, interpolation=way) for way in ("lower", "nearest", "midpoint")],
        ],
        0.9,
        1,
        bad=[Bad(Call(floats(3), 1.5), ValueError, "from 0 to 1")],
    ),
    Row(
        "searchsorted",
        searchsorted,
        [
            Call(exactly([-1.0, 0, 0.5]), floats(3, 4, grad=False)),
            Call(exactly([[1, 3, 3], [0, 2, 9]]), ints(2, 8, high=5), right=True),
        ],
        Call(exactly(np.linspace(-2, 2, 64)), floats(*SMALL, grad=False)),
        Call(exactly(np.linspace(-2, 2, 64)), floats(*LARGE, grad=False)),
        [Bad(Call(floats(2, 3), floats(3, 3)), ValueError, "must be a vector's")],
    ),
    Row(
        "index_add",
        written(np.add.at),
        [
            Call(floats(4, 3), 0, exactly([3, 0, 3]), floats(3, 3)),
            Call(floats(2, 3, 2), -2, exactly([1]), floats(2, 1, 2), alpha=-2),
            Call(ints(5), 0, ints(9, high=5), ints(9)),
        ],
        *SLICES,
        [BAD_SOURCE, Bad(Call(floats(3), 0, exactly([3]), floats(1)), IndexError, "3 is out of range")],
    ),
    Row(
        "index_copy",
        written(np.ndarray.__setitem__),
        [Call(floats(4, 3), 0, exactly([3, 0]), floats(2, 3)), Call(floats(2, 3), -1, exactly([1]), floats(2, 1))],
        *SLICES,
        [BAD_SOURCE],
    ),
    along_rows(
        "index_fill",
        written(np.ndarray.__setitem__),
        [Call(floats(4, 3), 0, exactly([3, 0]), 1.5), Call(floats(2, 3), -1, exactly([1]), -2)],
        *(1, exactly([3, 7]), 0.0),
    ),
    along_rows(
        "unfold",
        unfold,
        [Call(floats(2, 9), 1, 3, 2), Call(floats(2, 6, 3), -2, 2, 2)],
        *(1, 8, 4),
        bad=[Bad(Call(floats(3), 0, 4, 1), ValueError, "do not fit")],
        peer=lambda torch: torch.Tensor.unfold,
    ),
    matrix_row("inverse", np.linalg.inv, [NOT_SQUARE, Bad(Call(exactly([[0.0]])), ValueError, "singular")]),
    factor_row("qr", np.linalg.qr, [(3, 3), (2, 5, 3), (2, 4)], lambda qr: qr),
    factor_row("svd", numpy_svd, [(3, 3), (2, 5, 3), (2, 4)], svd_without_signs),
    factor_row("eigh", np.linalg.eigh, [(3, 3), (2, 4, 4)], eigh_without_signs),
    Row(
        "scatter_reduce",
        scatter_reduce,
        [
            Call(floats(5, 3), 0, ints(4, 3, high=5), floats(4, 3), way, include_self=own)
            for way in ("mean", "amax", "amin", "sum")
            for own in (False, True)
        ],
        *[Call(floats(*shape), 0, ints(*shape), floats(*shape), "amax") for shape in (SMALL, LARGE)],
        [Bad(Call(floats(2), 0, ints(2, high=2), floats(2), "prod"), ValueError, "reduce is 'prod'")],
    ),
    Row(
        "ctc_loss",
        ctc_loss,
        [
            Call(floats(4, 3, 3), *CTC_TARGETS, (2, 2, 0)),
            Call(floats(4, 3, 4), *CTC_TARGETS, (2, 1, 2), 3, "none"),
            Call(floats(4, 3, 3), *CTC_TARGETS, (0, 0, 0)),
        ],
        *[Call(floats(t, n, 32), ints(n, 8, low=1), (t,) * n, (8,) * n) for t, n in ((20, 4), (100, 64))],
        [Bad(Call(floats(4, 3, 2), *CTC_TARGETS, (2, 2, 2)), ValueError, "below 2")],
        peer=lambda torch: from_logits(torch.nn.functional.ctc_loss),
        adapter=from_logits(ttml.ctc_loss),
        float32=True,
    ),
    matrix_row("det", np.linalg.det, [NOT_SQUARE]),
    matrix_row(
        "slogdet",
        np.linalg.slogdet,
        [NOT_SQUARE],
        peer=lambda torch: lambda x: (x.detach().det().sign(), x.slogdet()[1]),
    ),
    matrix_row(
        "cholesky",
        of_symmetric(np.linalg.cholesky),
        [Bad(Call(exactly([[1.0]])), ValueError, "not positive definite")],
        peer=lambda torch: of_symmetric(torch.linalg.cholesky),
        adapter=of_symmetric(ttml.cholesky),
    ),
]
