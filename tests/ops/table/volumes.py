"""Convolutions and pools over any number of axes, group norms, and resizing. The references visit each position."""

import itertools
import math

import numpy as np

from tests.ops.table import images
from tests.ops.table.images import distinct
from tests.ops.table.row import Bad, Call, Row, floats


def taps(kernel, places, stride, dilation):
    """Each tap of a window, with the slices of the padded axes that it sees."""
    stride, dilation = (np.broadcast_to(each, len(kernel)) for each in (stride, dilation))
    for tap in np.ndindex(*kernel):
        spans = zip(tap * dilation, places, stride, strict=True)
        yield (..., *tap), (..., *(slice(start, start + (count - 1) * step + 1, step) for start, count, step in spans))


def padded(x, axes, padding, fill=0):
    return np.pad(
        x, [(0, 0)] * (x.ndim - axes) + [(n, n) for n in np.broadcast_to(padding, axes)], constant_values=fill
    )


def count_places(x, kernel, stride, dilation):
    return (x.shape[-len(kernel) :] - np.multiply(dilation, np.subtract(kernel, 1)) - 1) // stride + 1


def mixed(x, matrix, axes, groups):
    """Channels through a matrix [O, C / groups]."""
    parts = zip(np.split(np.moveaxis(x, -1 - axes, -1), groups, -1), np.split(matrix, groups), strict=True)
    return np.moveaxis(np.concatenate([rows @ block.T for rows, block in parts], -1), -1, -1 - axes)


def biased(y, bias, axes):
    return y if bias is None else y + bias.reshape(-1, *[1] * axes)


def conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    kernel = weight.shape[2:]
    x = padded(x, len(kernel), np.subtract(kernel, 1) // 2 if padding == "same" else padding)
    walk = taps(kernel, count_places(x, kernel, stride, dilation), stride, dilation)
    return biased(sum(mixed(x[seen], weight[tap], len(kernel), groups) for tap, seen in walk), bias, len(kernel))


def conv_transpose(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    axes, kernel = weight.ndim - 2, np.array(weight.shape[2:])
    sizes = (np.array(x.shape[-axes:]) - 1) * stride + (kernel - 1) * dilation + 1 + output_padding
    y = np.zeros((*x.shape[: -1 - axes], weight.shape[1] * groups, *sizes))
    for tap, seen in taps(kernel, x.shape[-axes:], stride, dilation):
        y[seen] += mixed(x, np.concatenate([block.T for block in np.split(weight[tap], groups)]), axes, groups)
    return biased(y[(..., *map(slice, np.broadcast_to(padding, axes), sizes - padding))], bias, axes)


def pool(axes, reduce, fill):
    def reference(x, kernel_size, stride=None, padding=0, dilation=1):
        x, kernel, stride = padded(x, axes, padding, fill), np.broadcast_to(kernel_size, axes), stride or kernel_size
        walk = taps(kernel, count_places(x, kernel, stride, dilation), stride, dilation)
        return reduce([x[seen] for _, seen in walk], 0)

    return reference


def adaptive(axes, reduce):
    def reference(x, output_size):
        for axis, count in enumerate(np.broadcast_to(np.array(output_size, object), axes), -axes):
            size, count = x.shape[axis], count or x.shape[axis]
            windows = [range(math.floor(n * size / count), math.ceil((n + 1) * size / count)) for n in range(count)]
            x = np.stack([reduce(x.take(each, axis), axis) for each in windows], axis)
        return x

    return reference


def im2col(x, kernel_size, dilation=1, padding=0, stride=1):
    seen = np.moveaxis(images.windows(x, kernel_size, stride, padding, dilation, 0), (-2, -1), (-4, -3))
    return seen.reshape(*x.shape[:-3], -1, math.prod(seen.shape[-2:]))


def col2im(x, output_size, kernel_size, *window, **keywords):
    shape = (*x.shape[:-2], x.shape[-2] // np.broadcast_to(kernel_size, 2).prod(), *output_size)
    cells = im2col(np.arange(1.0, math.prod(shape) + 1).reshape(shape), kernel_size, *window, **keywords)
    return np.bincount(cells.astype(int).ravel(), x.ravel(), math.prod(shape) + 1)[1:].reshape(shape)


def group_norm(x, groups, weight=None, bias=None):
    rows = x.reshape(len(x), groups, -1)
    y = ((rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)).reshape(x.shape)
    return biased(y if weight is None else y * weight.reshape(-1, *[1] * (x.ndim - 2)), bias, x.ndim - 2)


def resize_matrix(size, count, scale, mode, align_corners, antialias):
    """A row of weights for each result."""
    matrix, reach = np.zeros((count, size)), 2 if mode == "bicubic" else 1
    a, width = -0.5 if antialias else -0.75, max(scale, 1) if antialias else 1
    for row, n in zip(matrix, itertools.count()):
        if mode.startswith("nearest"):
            row[min(int((n + 0.5 * (mode == "nearest-exact")) * scale), size - 1)] = 1
            continue
        centre = n * (size - 1) / max(count - 1, 1) if align_corners else (n + 0.5) * scale - 0.5
        for place in range(size) if antialias else range(-3, size + 3):
            if (d := abs(place - centre) / width) < reach:
                cubic = np.polyval([a + 2, -a - 3, 0, 1] if d < 1 else [a, -5 * a, 8 * a, -4 * a], d)
                row[np.clip(place, 0, size - 1)] += cubic if reach == 2 else 1 - d
    return matrix / matrix.sum(1, keepdims=True)


def interpolate(x, size=None, scale_factor=None, mode="nearest", align_corners=None, antialias=False):
    sizes = np.array(x.shape[2:])
    counts = np.broadcast_to(size or (sizes * scale_factor).astype(int), len(sizes))
    if mode == "area":
        return adaptive(len(sizes), np.mean)(x, size)
    for axis, (old, new) in enumerate(zip(sizes, counts, strict=True), 2):
        matrix = resize_matrix(
            old, new, 1 / scale_factor if scale_factor else old / new, mode, align_corners, antialias
        )
        x = (x.swapaxes(axis, -1) @ matrix.T).swapaxes(axis, -1)
    return x


def pixel_shuffle(x, r):
    y = np.zeros((*x.shape[:-3], x.shape[-3] // r**2, x.shape[-2] * r, x.shape[-1] * r))
    for down, across in np.ndindex(r, r):
        y[..., down::r, across::r] = x[..., down * r + across :: r * r, :, :]
    return y


def pixel_unshuffle(x, r):
    blocks = np.stack([x[..., down::r, across::r] for down, across in np.ndindex(r, r)], -3)
    return blocks.reshape(*x.shape[:-3], -1, *blocks.shape[-2:])


def affine_grid(theta, size, align_corners=False):
    rows, columns = (np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) for n in size[2:])
    return np.einsum("hwk,njk->nhwj", [[(x, y, 1) for x in columns] for y in rows], theta)


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    weights = []
    for at, size in (grid[..., 1], x.shape[2]), (grid[..., 0], x.shape[3]):
        at = np.arcsin(np.sin(at * np.pi / 2)) * 2 / np.pi if padding_mode == "reflection" else at
        at = (at + 1) * (size - 1) / 2 if align_corners else ((at + 1) * size - 1) / 2
        at = at if padding_mode == "zeros" else np.clip(at, 0, size - 1)
        weights.append(np.maximum(1 - abs((np.rint(at) if mode == "nearest" else at)[..., None] - range(size)), 0))
    return np.einsum("ncij,nhwi,nhwj->nchw", x, *weights)


BY_AXES = {1: (3, 4, 9), 2: (2, 4, 7, 4), 3: (2, 4, 5, 4, 3)}
TIMED = {
    1: [(2, 8, 64), (16, 64, 1024)],
    2: [(2, 8, 8, 8), (16, 64, 28, 28)],
    3: [(2, 8, 4, 4, 4), (4, 32, 16, 16, 16)],
}


def timed(axes, *arguments, **keywords):
    return [Call(floats(*shape), *arguments, **keywords) for shape in TIMED[axes]]


def timed_conv(axes, **keywords):
    return [Call(floats(*shape), floats(shape[1], shape[1], *[3] * axes), **keywords) for shape in TIMED[axes]]


def conv_row(axes):
    x, first = BY_AXES[axes], (2, 1, 1)[:axes]
    samples = [
        Call(floats(*x), floats(3, 4, *[3] * axes), floats(3), padding="same"),
        Call(floats(*x[1:]), floats(6, 2, *[2] * axes), None, first, 1, first[::-1], 2),
    ]
    bad = [
        Bad(Call(floats(*x), floats(3, 4)), ValueError, "rank"),
        Bad(Call(*samples[0].args, 0), ValueError, "stride"),
    ]
    return Row(f"conv{axes}d", conv, samples, *timed_conv(axes, padding=1), bad)


def conv_transpose_row(axes):
    x, first = BY_AXES[axes], (2, 1, 1)[:axes]
    operands = floats(*x), floats(4, 3, *[3] * axes), floats(3)
    samples = [
        Call(*operands, 2, 1, 1),
        Call(floats(*x[1:]), floats(4, 1, *[2] * axes), None, first, groups=2),
        Call(*operands, 1, 2, 1, dilation=2),
    ]
    bad = [
        Bad(Call(*operands, 2, 0, 2), ValueError, "output_padding 2 must be less"),
        Bad(Call(*operands, 1, 9), ValueError, "pad less"),
        Bad(Call(floats(*x), floats(3, 4, *[3] * axes)), ValueError, "4 input channels"),
    ]
    return Row(f"conv_transpose{axes}d", conv_transpose, samples, *timed_conv(axes, stride=2, padding=1), bad)


def pool_rows(axes):
    x, first = (1, 2, *BY_AXES[axes][2:]), (2, 1, 1)[:axes]
    bad = [Bad(Call(floats(3), 2), ValueError, r"\[N, C\]"), Bad(Call(floats(*x), 0), ValueError, " is 0")]
    windows = [Call(distinct(*x), 2), Call(distinct(*x[1:]), 3, first, 1)]
    sizes = [Call(distinct(*x), 1), Call(distinct(*x[1:]), 5), Call(distinct(2, 2, *[4] * axes), 2)]
    sizes += [Call(distinct(*x), (None, 2, 2)[:axes])] if axes > 1 else [Call(distinct(1, 2, 41), 3)]
    for kind, reduce, fill in ("max", np.max, -np.inf), ("avg", np.mean, 0):
        yield Row(f"adaptive_{kind}_pool{axes}d", adaptive(axes, reduce), sizes, *timed(axes, 3), bad)
        if axes != 2:
            yield Row(f"{kind}_pool{axes}d", pool(axes, reduce, fill), windows, *timed(axes, 2), bad)


X = floats(*BY_AXES[2])
GRID = floats(2, 3, 2, 2, low=-1.6, high=1.6)

ROWS = [
    *map(conv_row, (1, 3)),
    *map(conv_transpose_row, (1, 2, 3)),
    *itertools.chain(*map(pool_rows, (1, 2, 3))),
    Row(
        "im2col",
        im2col,
        [Call(X, 3, padding=1), Call(floats(2, 7, 6), (2, 3), (2, 1), 0, 2)],
        *timed(2, 3),
        peer=lambda torch: torch.nn.functional.unfold,
    ),
    Row(
        "col2im",
        col2im,
        [Call(floats(2, 18, 12), (4, 3), 3, padding=1), Call(floats(8, 6), (5, 6), 2, stride=2)],
        Call(floats(2, 72, 36), (8, 8), 3),
        Call(floats(16, 576, 676), (28, 28), 3),
        [Bad(Call(floats(1, 8, 5), (4, 4), 2), ValueError, r"C \* 4, 9")],
        peer=lambda torch: torch.nn.functional.fold,
    ),
    Row(
        "group_norm",
        group_norm,
        [Call(X, 2, floats(4), floats(4)), Call(floats(3, 66), 2), Call(floats(1, 3, 33), 3, floats(3))],
        *timed(2, 4),
        [Bad(Call(X, 3), ValueError, "multiple of 3"), Bad(Call(X, 2, floats(2)), ValueError, "each of 4")],
    ),
    Row(
        "instance_norm",
        lambda x, **affine: group_norm(x, x.shape[1], **affine),
        [Call(X, weight=floats(4), bias=floats(4)), Call(floats(1, 3, 33))],
        *timed(2),
        [Bad(Call(floats(2, 3, 1)), ValueError, "one value for each channel")],
    ),
    Row(
        "interpolate",
        interpolate,
        [
            Call(X, scale_factor=2),
            Call(X, scale_factor=2, mode="bilinear"),
            Call(X, (3, 9), mode="bilinear", align_corners=True),
            Call(X, scale_factor=1.7, mode="bicubic"),
            *[Call(floats(1, 2, 23, 4), (3, 6), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")],
            *[Call(floats(2, 1, 9), 7, mode=mode) for mode in ("nearest", "nearest-exact", "linear", "area")],
            Call(floats(1, 2, 3, 2, 4), scale_factor=1.5, mode="trilinear"),
        ],
        *timed(2, scale_factor=2, mode="bilinear"),
        [
            Bad(Call(X), ValueError, "either size or scale_factor"),
            Bad(Call(X, 3, mode="linear"), ValueError, "1 more axes"),
            Bad(Call(X, 3, mode="lanczos"), ValueError, "'lanczos'; give one of"),
            Bad(Call(X, 3, align_corners=True), ValueError, "mean nothing"),
            Bad(Call(X, scale_factor=0.01), ValueError, "1 or more"),
        ],
    ),
    Row(
        "pixel_shuffle",
        pixel_shuffle,
        [Call(X, 2), Call(floats(18, 2, 1), 3)],
        *timed(2, 2),
        [Bad(Call(X, 3), ValueError, "multiple of 3 squared")],
    ),
    Row(
        "pixel_unshuffle",
        pixel_unshuffle,
        [Call(floats(2, 3, 4, 6), 2), Call(floats(1, 3, 6), 3)],
        *timed(2, 2),
        [Bad(Call(X, 2), ValueError, "multiples of 2")],
    ),
    Row(
        "affine_grid",
        affine_grid,
        [Call(floats(2, 2, 3), (2, 1, 4, 5)), Call(floats(1, 2, 3), (1, 3, 2, 4), True)],
        *[Call(floats(shape[0], 2, 3), shape) for shape in TIMED[2]],
        [Bad(Call(floats(2, 3), (1, 1, 4, 5)), ValueError, r"needs \(1, 2, 3\)")],
    ),
    Row(
        "grid_sample",
        grid_sample,
        [
            *[
                Call(X, GRID, "bilinear", *way)
                for way in itertools.product(("zeros", "border", "reflection"), (False, True))
            ],
            Call(X, floats(2, 3, 2, 2, grad=False), "nearest"),
        ],
        *[Call(floats(*shape), floats(shape[0], *shape[2:], 2)) for shape in TIMED[2]],
        [
            Bad(Call(X, floats(1, 3, 2, 2)), ValueError, "points for each image"),
            Bad(Call(X, GRID, "cubic"), ValueError, "mode"),
        ],
    ),
]
