"""Rows for views, indexing, joins and new tensors."""

import operator

import numpy as np

import ttml
from tests.ops.table.row import LARGE, SIZES, SMALL, Bad, Call, Input, Row, exactly, floats, ints, mask

NO_SUCH_DIM = "dim 2 is out of range for rank 2"


def moving(name, reference, samples, timed, *bad, **fields):
    """`timed` gives the benchmark's call for a number of rows and columns."""
    return Row(name, reference, samples, timed(*SMALL), timed(*LARGE), bad, **fields)


def on_matrix(*args):
    return lambda rows, columns: Call(floats(rows, columns), *args)


def two(rows, columns):
    return Call([floats(rows, columns // 2), floats(rows, columns // 2)], 1)


def flatten(x, start=0, end=-1):
    shape = x.shape or (1,)
    start, end = start % len(shape), end % len(shape)
    return x.reshape(*shape[:start], np.prod(shape[start : end + 1]), *shape[end + 1 :])


def squeeze(x, dim=None):
    return np.squeeze(x, None if dim is None else tuple(axis for axis in np.atleast_1d(dim) if x.shape[axis] == 1))


def broadcast_to(x, shape):
    return np.broadcast_to(x, [x.shape[at] if size == -1 else size for at, size in enumerate(shape, -len(shape))])


def split(x, sizes, dim=0):
    return np.split(x, np.cumsum(sizes)[:-1] if isinstance(sizes, list) else range(sizes, x.shape[dim], sizes), dim)


def pad(x, amounts, mode="constant", value=None):
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2) + list(np.reshape(amounts, (-1, 2))[::-1])
    x = x[
        tuple(
            slice(max(-before, 0), size + min(after, 0)) for size, (before, after) in zip(x.shape, pairs, strict=True)
        )
    ]
    if mode == "constant":
        return np.pad(x, np.maximum(pairs, 0), constant_values=value or 0)
    return np.pad(x, pairs, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def _where(index, dim):
    return tuple(index if axis == dim % index.ndim else grid for axis, grid in enumerate(np.indices(index.shape)))


def scatter_add(x, dim, index, source):
    x = x.copy()
    np.add.at(x, _where(index, dim), source[tuple(map(slice, index.shape))])
    return x


def assigned(copy):
    def assign(x, key, value):
        x = copy(x)
        x[key] = value
        return x

    return assign


def distinct(count, size):
    return Input(lambda rng: rng.permutation(size)[:count].astype(np.int32))


def like(name, reference, *args, **fields):
    samples = [Call(floats(200, 257, grad=False), *args), Call(floats(0, 31, grad=False), *args)]
    samples += [] if fields.get("random") else [Call(ints(33), *args), Call(floats(grad=False), *args)]
    return moving(name, reference, samples, lambda *shape: Call(floats(*shape, grad=False), *args), **fields)


def drawn(method):
    return lambda shape, *parameters: getattr(np.random.default_rng(1), method)(*parameters, size=shape)


s = np.s_
RESHAPES = [
    Call(floats(33, 31), (31, 33)),
    Call(floats(2, 32, 257), (64, -1)),
    Call(floats(1), ()),
    Call(floats(0, 3), (3, 0, 5)),
    Call(floats(4, 64), (2,) * 8),
    Call(ints(4, 4), (2, 8)),
]
UNFILLED = Bad(Call(floats(2, 3), (4, -1)), ValueError, r"6 elements of shape \(2, 3\) do not fill shape \(4, -1\)")
TRIANGLES = [
    Call(floats(33, 31)),
    Call(floats(2, 32, 257), 3),
    Call(floats(5, 1), -2),
    Call(floats(0, 3)),
    Call(mask(3, 3)),
]
NEW_SHAPES = [Call((33, 31)), Call(()), Call((0, 32)), Call((1, 257))]
MANY = (200, 257)
NEGATIVE = Bad(Call((2, -1)), ValueError, "negative size")
NINE_AXES = Bad(Call((1,) * 9), ValueError, "limit is 8")

ROWS = [
    moving("reshape", np.reshape, RESHAPES, on_matrix((-1, 16)), UNFILLED),
    moving(
        "ops.reshape.reshape", np.reshape, RESHAPES, on_matrix((-1, 16)), UNFILLED, peer=lambda torch: torch.reshape
    ),
    moving(
        "flatten",
        flatten,
        [Call(floats(33, 31)), Call(floats(2, 3, 4, 5), 1, -2), Call(floats()), Call(floats(0, 2, 3), 1)],
        on_matrix(),
        Bad(Call(floats(2, 3), 1, 0), ValueError, "comes after"),
    ),
    moving(
        "squeeze",
        squeeze,
        [Call(floats(1, 33, 1)), Call(floats(1, 31, 1), -1), Call(floats(1, 2, 1), (0, 1)), Call(floats(1, 1))],
        lambda rows, columns: Call(floats(1, rows, columns)),
        Bad(Call(floats(2, 3), 2), IndexError, NO_SUCH_DIM),
    ),
    moving(
        "unsqueeze",
        np.expand_dims,
        [Call(floats(33, 31), -1), Call(floats(32, 257), 0), Call(floats(), 0), Call(floats(0), 1)],
        on_matrix(1),
        Bad(Call(floats(2), 2), IndexError, "dim 2 is out of range"),
        Bad(Call(floats(*[1] * 8), 0), ValueError, "limit is 8"),
    ),
    moving(
        "transpose",
        np.swapaxes,
        [Call(floats(33, 31), 0, 1), Call(floats(2, 1, 257), -1, 0), Call(floats(0, 32), 1, 0), Call(floats(3), 0, 0)],
        on_matrix(0, 1),
        Bad(Call(floats(2, 3), 0, 2), IndexError, NO_SUCH_DIM),
    ),
    moving(
        "permute",
        np.transpose,
        [Call(floats(2, 33, 31), (2, 0, 1)), Call(floats(2, 1, 3, 257), (-3, 3, 0, 2)), Call(floats(), ())],
        on_matrix((1, 0)),
        Bad(Call(floats(2, 3), (0, 0)), ValueError, "each axis of shape"),
    ),
    moving(
        "movedim",
        np.moveaxis,
        [Call(floats(2, 33, 31), -1, 0), Call(floats(2, 1, 3, 32), 0, 2), Call(floats(2, 3, 4, 5), (0, -1), (2, 0))],
        on_matrix(0, 1),
        Bad(Call(floats(2, 3), 0, 2), IndexError, NO_SUCH_DIM),
        Bad(Call(floats(2, 3), (0, 0), (0, 1)), ValueError, "each once"),
    ),
    moving(
        "broadcast_to",
        broadcast_to,
        [Call(floats(33, 1), (2, -1, 31)), Call(floats(), (32, 257)), Call(floats(1, 3), (0, 3))],
        lambda rows, columns: Call(floats(columns), (rows, columns)),
        Bad(Call(floats(2, 3), (3,)), ValueError, "does not broadcast"),
        Bad(Call(floats(3), (-1, 3)), ValueError, "negative size"),
    ),
    moving(
        "ops.unary.broadcast_batch",
        lambda x, batch: x.repeat(batch, 0),
        [Call(floats(1, 1, 33, 31), 3), Call(floats(1, 2, 1, 257), 1)],
        lambda rows, columns: Call(floats(1, 1, rows // 8, columns), 8),
        Bad(Call(floats(2, 1, 1, 3), 3), ValueError, "do not broadcast"),
        peer=lambda torch: lambda x, batch: x.expand(batch, -1, -1, -1),
    ),
    moving(
        "diagonal",
        np.diagonal,
        [Call(floats(33, 31)), Call(floats(4, 2, 5), -1, 2, 0), Call(floats(3, 3), 5), Call(floats(2, 1, 1), 0, 1, 2)],
        on_matrix(),
        Bad(Call(floats(2, 3), 0, 1, -1), ValueError, "one axis"),
    ),
    moving(
        "Tensor.__getitem__",
        operator.getitem,
        [
            Call(floats(33, 257), s[1:, 3:200:7]),
            Call(floats(31, 32), ints(40, low=-31, high=31)),
            *(Call(floats(3, 4, 5), key) for key in (1, s[-1, ..., 2], s[None, :, None, 5:], s[0, 1, 2], ..., s[:9])),
            Call(floats(3, 4, 5), (ints(2, 1, high=3), s[1:], ints(6, high=5))),
            Call(floats(3, 4, 5), (..., ints(6, high=4), ints(6, high=5))),
            Call(floats(3, 4, 5), (None, s[:], [0, 0, 3])),
            Call(floats(3, 4), distinct(2, 3)),
            Call(floats(33, 3, 5), (s[:], ints(2, 4, low=-3, high=3))),
            Call(floats(3, 4), ints(high=3)),
            Call(floats(3, 4), []),
            Call(floats(33, 31), mask(33, 31)),
            Call(floats(2, 3, 4, 5), (s[1:], mask(3, 4))),
            Call(floats(3), True),
            Call(floats(), None),
        ],
        lambda rows, columns: Call(floats(rows, columns), ints(rows, high=rows)),
        Bad(Call(floats(2, 3), s[0, 3]), IndexError, r"3 is out of range for dim 1 of shape \(2, 3\)"),
        Bad(Call(floats(2, 3), [0, -3]), IndexError, "-3 is out of range.*use -2 to 1"),
        Bad(Call(floats(2, 3), s[0, 0, 0]), IndexError, "at most 2 indices"),
        Bad(Call(floats(2, 3), mask(3)), IndexError, r"mask of shape \(3,\)"),
        Bad(Call(floats(2, 3), s[::-1]), ValueError, "use flip"),
        Bad(Call(floats(2, 3), floats(1)), TypeError, "give integers"),
        Bad(Call(floats(2, 3), 0.5), TypeError, "0.5 is no index"),
        peer=lambda torch: operator.getitem,
    ),
    moving(
        "Tensor.__setitem__",
        assigned(np.copy),
        [
            Call(floats(33, 257), s[1:, 3:200:7], floats(32, 1)),
            Call(floats(31, 32), distinct(9, 31), floats(9, 32)),
            Call(floats(33, 31), mask(33, 31), 2.5),
            Call(floats(3, 4, 5), (s[1:], s[:], distinct(2, 5)), floats(2)),
            Call(floats(3, 4), 1, floats(1, 1, 4)),
            Call(floats(3, 4), ..., floats()),
            Call(floats(0, 4), s[:, 1], 0),
            Call(ints(5), 2, -7),
        ],
        lambda rows, columns: Call(floats(rows, columns), s[:, : columns // 2], floats(rows, columns // 2)),
        Bad(Call(floats(2, 3), 0, floats(2)), ValueError, "do not broadcast"),
        Bad(Call(ints(2), 0, 2**31), OverflowError, "does not fit INT32"),
        adapter=assigned(ttml.clone),
        peer=lambda torch: assigned(torch.clone),
    ),
    moving(
        "gather",
        lambda x, dim, index: x[_where(index, dim)],
        [
            Call(floats(33, 31), 1, ints(33, 40, high=31)),
            Call(floats(257, 3, 4), 0, ints(2, 2, 3, high=257)),
            Call(floats(3, 1), -1, ints(3, 2, high=1)),
            Call(floats(3, 32), 1, ints(3, 0)),
            Call(ints(5), 0, ints(7, high=5)),
        ],
        lambda rows, columns: Call(floats(rows, columns), 1, ints(rows, columns // 4, high=columns)),
        Bad(Call(floats(2, 3), 1, exactly([[3]])), IndexError, "index 3 is out of range.*0 to 2"),
        Bad(Call(floats(2, 3), 1, ints(3, 1)), ValueError, "must fit inside"),
    ),
    moving(
        "scatter_add",
        scatter_add,
        [
            Call(floats(33, 31), 1, ints(33, 40, high=31), floats(33, 40)),
            Call(floats(3, 257), 0, ints(2, 32, high=3), floats(2, 32)),
            Call(floats(3, 5), 0, ints(2, 4, high=3), floats(4, 5, grad=False)),
            Call(ints(5), 0, ints(7, high=5), ints(7)),
        ],
        lambda rows, columns: Call(floats(rows, columns), 1, ints(rows, 16, high=columns), floats(rows, 16)),
        Bad(Call(floats(2), 0, exactly([-1]), floats(1)), IndexError, "index -1 is out of range"),
        Bad(Call(floats(2), 0, ints(3), floats(1)), ValueError, "src's shape"),
    ),
    moving(
        "index_select",
        lambda x, dim, index: x.take(index, dim),
        [Call(floats(33, 31), 0, ints(40, high=33)), Call(floats(2, 257), -1, ints(1)), Call(floats(32), 0, ints(0))],
        lambda rows, columns: Call(floats(rows, columns), 0, ints(rows, high=rows)),
        Bad(Call(floats(2), 0, exactly([2])), IndexError, "2 is out of range"),
        Bad(Call(floats(2), 0, exactly([True, False])), TypeError, "the index is a mask"),
    ),
    moving(
        "flip",
        np.flip,
        [Call(floats(33, 31), (0,)), Call(floats(2, 1, 257), (-1, 0)), Call(floats(0, 32), (1,))],
        on_matrix((1,)),
        Bad(Call(floats(2, 3), (2,)), IndexError, NO_SUCH_DIM),
    ),
    moving("tril", np.tril, TRIANGLES, on_matrix(), Bad(Call(floats(3)), ValueError, "rank 2 or more")),
    moving("triu", np.triu, TRIANGLES, on_matrix(), Bad(Call(floats(3)), ValueError, "rank 2 or more")),
    moving(
        "one_hot",
        lambda classes, count=None: np.eye(count or classes.max() + 1, dtype=int)[classes],
        [Call(ints(33, 2), 31), Call(ints(32)), Call(ints(), 257), Call(ints(0), 10)],
        lambda rows, columns: Call(ints(rows), columns),
        Bad(Call(exactly([5]), 2), IndexError, "class 5 is out of range.*0 to 1"),
        Bad(Call(floats(2), 2), TypeError, "give integers"),
    ),
    moving(
        "cat",
        np.concatenate,
        [
            Call([floats(2, size) for size in SIZES], 1),
            Call((floats(33, 31), floats(1, 31))),
            Call([floats(3), ints(2)], -1),
        ],
        two,
        Bad(Call([floats(2, 3), floats(2, 4)]), ValueError, "must agree except along dim 0"),
        Bad(Call([]), ValueError, "one or more tensors"),
        Bad(Call(floats(2, 3)), TypeError, "list or tuple"),
    ),
    moving(
        "stack",
        np.stack,
        [Call([floats(33, 31)] * 3, 1), Call([floats(257)] * 2, -1), Call([floats()] * 2), Call([floats(0, 32)])],
        two,
        Bad(Call([floats(2), floats(3)]), ValueError, "of one shape"),
    ),
    moving(
        "split",
        split,
        [Call(floats(2, 257), 100, 1), Call(floats(33, 31), [1, 0, 32]), Call(floats(0, 2), 3)],
        lambda rows, columns: Call(floats(rows, columns), columns // 2, 1),
        Bad(Call(floats(5), [2, 2]), ValueError, r"\[2, 2\] do not make up the 5"),
        Bad(Call(floats(5), 0), ValueError, "do not make up"),
    ),
    moving(
        "chunk",
        lambda x, count, dim=0: split(x, -(-x.shape[dim] // count), dim),
        [Call(floats(2, 257), 3, -1), Call(floats(5, 31), 4), Call(floats(1), 2)],
        on_matrix(2, 1),
        Bad(Call(floats(5), 0), ValueError, "chunks is 0"),
    ),
    moving(
        "unbind",
        lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
        [Call(floats(3, 33, 31)), Call(floats(257, 2), -1), Call(floats(1)), Call(floats(2, 0))],
        lambda rows, columns: Call(floats(2, rows // 2, columns)),
        Bad(Call(floats()), ValueError, "no axis"),
    ),
    moving(
        "pad",
        pad,
        [
            Call(floats(33, 31), (1, 2)),
            Call(floats(2, 3, 257), (-1, 3, 2, -1), value=1.5),
            Call(floats(0, 32), (0, 0, 1, 0)),
            Call(ints(3), (1, 1), value=-100),
            *(Call(floats(2, 4, 5), (1, 2, 3, 0), mode) for mode in ("reflect", "replicate", "circular")),
        ],
        on_matrix((1, 1, 2, 2)),
        Bad(Call(floats(3), (1,)), ValueError, "pairs"),
        Bad(Call(floats(3), (-2, -2)), ValueError, "cuts more than it holds"),
        Bad(Call(floats(3), (1, 1), "edge"), ValueError, "mode 'edge'"),
    ),
    moving(
        "repeat",
        np.tile,
        [Call(floats(33, 31), (2, 3)), Call(floats(257), (2, 1, 1)), Call(floats(2), (0,)), Call(floats(2), (2,) * 8)],
        lambda rows, columns: Call(floats(rows // 4, columns), (4, 1)),
        Bad(Call(floats(2, 3), (2,)), ValueError, "for each axis"),
        peer=lambda torch: torch.Tensor.repeat,
    ),
    moving(
        "roll",
        np.roll,
        [
            Call(floats(33, 31), 2, 1),
            Call(floats(2, 257), (1, -300), (0, 1)),
            Call(floats(2, 3), 1),
            Call(floats(0), 1),
        ],
        on_matrix(3, 1),
        Bad(Call(floats(2, 3), (1, 1), 0), ValueError, "equally many"),
    ),
    moving(
        "tensor",
        np.array,
        [Call([[1.5, 2], [3, 4]]), Call(7), Call([True, False]), Call([]), Call(np.arange(257.0))],
        lambda *shape: Call(np.ones(shape, np.float32)),
        Bad(Call([2**40]), OverflowError, "1099511627776 does not fit INT32"),
        Bad(Call(["a"]), TypeError, "give real numbers"),
    ),
    moving("zeros", np.zeros, NEW_SHAPES, lambda *shape: Call(shape), NEGATIVE, NINE_AXES),
    moving("ones", np.ones, NEW_SHAPES, lambda *shape: Call(shape), NEGATIVE, NINE_AXES),
    moving(
        "full",
        np.full,
        [Call((33, 31), 2.5), Call((257,), -3), Call((), True), Call((0,), -np.inf)],
        lambda *shape: Call(shape, 2.5),
        Bad(Call((2,), 2**31), OverflowError, "does not fit INT32"),
    ),
    like("zeros_like", np.zeros_like),
    like("ones_like", np.ones_like),
    like("full_like", np.full_like, 3),
    moving(
        "arange",
        np.arange,
        [*(Call(size) for size in SIZES), Call(5, -7, -3), Call(0.5, 2, 0.25), Call(2**30, 2**30 + 3)],
        lambda rows, columns: Call(rows * columns),
        Bad(Call(0, 5, 0), ValueError, "steps of 0"),
        Bad(Call(2**31, 2**31 + 2), OverflowError, "does not fit INT32"),
    ),
    moving(
        "linspace",
        np.linspace,
        [Call(-1, 3, size) for size in SIZES],
        lambda rows, columns: Call(0, 1, rows * columns),
        Bad(Call(0, 1, -1), ValueError, "negative size"),
    ),
    moving("eye", np.eye, [*(Call(size) for size in SIZES), Call(3, 33), Call(3, 1)], Call),
    moving("rand", drawn("uniform"), [Call(MANY), Call((0,))], lambda *shape: Call(shape), NEGATIVE, random=True),
    moving("randn", drawn("normal"), [Call(MANY), Call((0,))], lambda *shape: Call(shape), NEGATIVE, random=True),
    like("rand_like", lambda x: drawn("uniform")(x.shape), random=True),
    like("randn_like", lambda x: drawn("normal")(x.shape), random=True),
    moving(
        "randint",
        lambda *given: drawn("integers")(given[-1], *given[:-1]),
        [Call(1000, MANY), Call(-(2**31), 2**31, MANY)],
        lambda *shape: Call(1000, shape),
        Bad(Call(3, 3, (2,)), ValueError, "low below high"),
        random=True,
    ),
    moving(
        "ops.rand",
        drawn("uniform"),
        [Call(MANY, -2.0, 3.0)],
        lambda *shape: Call(shape, -2.0, 3.0),
        Bad(Call((2,), 1.0, 0.0), ValueError, "lower end 1.0"),
        adapter=lambda *given: ttml.ops.rand(*given, dtype=ttml.float32),
        peer=lambda torch: lambda shape, a, b: torch.empty(shape).uniform_(a, b),
        random=True,
    ),
    moving(
        "ops.randn",
        drawn("normal"),
        [Call(MANY, -2.0, 3.0)],
        lambda *shape: Call(shape, -2.0, 3.0),
        Bad(Call((2,), 0.0, -1.0), ValueError, "std is -1.0"),
        adapter=lambda *given: ttml.ops.randn(*given, dtype=ttml.float32),
        peer=lambda torch: lambda shape, mean, std: torch.empty(shape).normal_(mean, std),
        random=True,
    ),
]
