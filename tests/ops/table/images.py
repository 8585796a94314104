"""Convolution, the pools and batch norm. The references index padded images."""

import math

import numpy as np

from tests.ops.table.row import Bad, Call, Input, Row, floats, ints


def windows(x, kernel, stride, padding, dilation, fill, ceil_mode=False):
    """[..., OH, OW, KH, KW], with `fill` in the padding and NaN beyond it."""
    settings = [np.broadcast_to(each, 2) for each in (kernel, kernel if stride is None else stride, padding, dilation)]
    places = []
    for size, taps, step, pad, gap in zip(x.shape[-2:], *settings, strict=True):
        last = (math.ceil if ceil_mode else math.floor)((size + 2 * pad - gap * (taps - 1) - 1) / step)
        starts = [step * n for n in range(last + 1) if not ceil_mode or step * n < size + pad]
        places.append(np.add.outer(starts, gap * np.arange(taps)))
    others = [(0, 0)] * (x.ndim - 2)
    x = np.pad(x, others + [(pad, pad) for pad in settings[2]], constant_values=fill)
    x = np.pad(x, others + [(0, step) for step in settings[1]], constant_values=np.nan)
    return x[..., places[0][:, None, :, None], places[1][None, :, None, :]]


def conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    seen = np.split(windows(x, weight.shape[2:], stride, padding, dilation, 0), groups, axis=-5)
    parts = [np.einsum("...chwij,ocij->...ohw", *each) for each in zip(seen, np.split(weight, groups), strict=True)]
    return np.concatenate(parts, axis=-3) + (0 if bias is None else bias[:, None, None])


def max_pool2d(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    return np.fmax.reduce(windows(x, kernel_size, stride, padding, dilation, -np.inf, ceil_mode), axis=(-2, -1))


def avg_pool2d(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
    seen = windows(x, kernel_size, stride, padding, 1, 0 if count_include_pad else np.nan, ceil_mode)
    return np.nansum(seen, (-2, -1)) / (divisor_override or np.isfinite(seen).sum((-2, -1)))


def batch_norm(x, mean, variance, weight=1, bias=0, training=False, eps=1e-5):
    x = np.moveaxis(x, 1, -1)
    if training:
        others = tuple(range(x.ndim - 1))
        mean, variance = x.mean(others), x.var(others)
    return np.moveaxis((x - mean) / np.sqrt(variance + eps) * weight + bias, -1, 1)


def distinct(*shape):
    """Values with no ties; up to 256 of them have none in bfloat16 either."""
    return Input(lambda rng: (rng.permutation(math.prod(shape)).reshape(shape) - 128) / 64, grad=True)


def norm_call(*shape, training):
    running = (None, None) if training else (floats(shape[1], low=0.5, grad=False) for _ in range(2))
    return Call(floats(*shape), *running, floats(shape[1]), floats(shape[1]), training)


BAD_POOLS = [
    Bad(Call(floats(1, 2, 3, 3), 4), ValueError, "window of 4 does not fit 3 pixels"),
    Bad(Call(floats(1, 2, 5, 5), 3, padding=2), ValueError, "at most half"),
    Bad(Call(floats(1, 2, 5, 5), 2, stride=0), ValueError, "stride is 0"),
    Bad(Call(floats(1, 2, 5, 5), 2.5), ValueError, "kernel_size is 2.5"),
    Bad(Call(floats(5, 5), 2), ValueError, r"\[N, C, H, W\]"),
    Bad(Call(ints(1, 2, 5, 5), 2), TypeError, "INT32"),
]

ROWS = [
    Row(
        "conv2d",
        conv2d,
        [
            Call(floats(2, 6, 5, 4), floats(4, 6, 3, 3), floats(4), padding=1),
            Call(floats(2, 1, 6, 31), floats(3, 1, 2, 3), stride=(2, 1)),
            Call(floats(4, 9, 8), floats(6, 2, 3, 2), floats(6), 2, (2, 1), (1, 2), 2),
            Call(floats(1, 33, 1, 3), floats(32, 33, 1, 1)),
            Call(floats(2, 3, 9, 8), floats(5, 3, 4, 4), stride=4),
            Call(floats(1, 3, 4, 4), floats(3, 1, 3, 3), padding=1, groups=3),
            Call(floats(0, 2, 4, 4), floats(3, 2, 3, 3), floats(3)),
        ],
        Call(floats(2, 8, 8, 8), floats(16, 8, 3, 3), floats(16), padding=1),
        Call(floats(16, 64, 28, 28), floats(64, 64, 3, 3), floats(64), padding=1),
        [
            Bad(Call(floats(1, 2, 5, 5), floats(4, 3, 3, 3)), ValueError, r"\(4, 3, 3, 3\).* 2 input channels"),
            Bad(Call(floats(1, 2, 2, 5), floats(4, 2, 3, 3)), ValueError, "window of 3 does not fit 2 pixels"),
            Bad(Call(floats(1, 2, 5, 5), floats(4, 2, 3, 3), floats(2)), ValueError, "the bias"),
            Bad(Call(floats(1, 2, 5, 5), floats(4, 2, 3, 3), None, 2, "same"), ValueError, "needs stride 1"),
            Bad(Call(floats(1, 2, 5, 5), floats(4, 2, 3, 3), padding=-1), ValueError, "padding is -1"),
        ],
    ),
    Row(
        "max_pool2d",
        max_pool2d,
        [
            Call(distinct(2, 3, 6, 4), 2),
            Call(distinct(1, 5, 7, 6), 3, 2, 1, ceil_mode=True),
            Call(distinct(2, 9, 8), (4, 3), (1, 2), (2, 1), (2, 1)),
            Call(distinct(1, 33, 1, 5), (1, 2)),
            Call(distinct(1, 1, 17, 18), 17, 1),
            Call(distinct(0, 2, 4, 4), 2),
        ],
        Call(floats(2, 16, 8, 8), 2),
        Call(floats(4, 256, 28, 28), 2),
        BAD_POOLS,
    ),
    Row(
        "avg_pool2d",
        avg_pool2d,
        [
            Call(floats(2, 3, 6, 4), 2),
            Call(floats(1, 5, 7, 6), 3, 2, 1, ceil_mode=True),
            Call(floats(2, 9, 8), (4, 3), (1, 2), (2, 1), count_include_pad=False),
            Call(floats(1, 33, 5, 1), (2, 1), divisor_override=3),
            Call(floats(0, 2, 4, 4), 2),
        ],
        Call(floats(2, 16, 8, 8), 2),
        Call(floats(4, 256, 28, 28), 2),
        [*BAD_POOLS, Bad(Call(floats(1, 2, 4, 4), 2, divisor_override=0), ValueError, "divisor_override is 0")],
    ),
    Row(
        "batch_norm",
        batch_norm,
        [
            norm_call(3, 4, 5, 2, training=True),
            norm_call(3, 4, 5, 2, training=False),
            norm_call(31, 33, training=True),
            norm_call(1, 1, 257, training=True),
            norm_call(0, 3, 2, training=False),
        ],
        norm_call(2, 16, 8, 8, training=True),
        norm_call(16, 64, 28, 28, training=True),
        [
            Bad(norm_call(1, 4, training=True), ValueError, "one value for each channel"),
            Bad(Call(floats(3, 4), None, None), ValueError, "running_mean and running_var"),
            Bad(Call(floats(3, 4), None, None, floats(3), training=True), ValueError, "4 features"),
            Bad(Call(floats(3), None, None, training=True), ValueError, r"\[N, C, ...\]"),
        ],
    ),
]
