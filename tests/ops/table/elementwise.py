"""Rows for functions of one tensor."""

import math

import numpy as np

import ttml
from tests.ops.table.row import LARGE, SIZES, SMALL, Bad, Call, Input, Row, exactly, floats, ints, mask, positive

SHAPES = [(33, 31), (2, 1, 257), (), (0, 32), (2, 1, 2, 1, 2, 1, 2, 3)]
SPECIAL = exactly([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-30, -100.0, 100.0, 2.5, -0.5])
FAR = exactly([np.nan, 0.0, -1e4, -100.0, -30.0, 30.0, 100.0, 1e4])

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x, approximate="none"):
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    return x * (1 + (np.tanh(inner) if approximate == "tanh" else erf(x / math.sqrt(2)))) / 2


def softplus(x, beta=1.0, threshold=20.0):
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


def log_softmax(x, dim):
    rows = np.atleast_1d(x).astype(float)
    return (rows - np.logaddexp.reduce(rows, dim, keepdims=True)).reshape(x.shape)


def unary(name, reference, *more, draw=floats, args=(), bad=(), **fields):
    samples = [*(Call(draw(*shape), *args) for shape in SHAPES), *more]
    bad = bad or [Bad(Call("text", *args), TypeError, "operand is a str")]
    return Row(name, reference, samples, Call(draw(*SMALL), *args), Call(draw(*LARGE), *args), bad, **fields)


def exact(name, reference, **fields):
    """A function that also takes integers and special values."""
    return unary(name, reference, Call(SPECIAL), Call(ints(33, low=-5, high=6)), **fields)


def along(name, reference, **fields):
    samples = [Call(floats(2, 33, 31), -1), Call(floats(3, 33, 5), 1), Call(floats(), 0), Call(floats(31, 2), 0)]
    samples += [Call(floats(2, size), 1) for size in SIZES]
    samples += [Call(exactly([[1e4, 1e4 - 1, -np.inf], [0.0, 0.0, 0.0]]), -1)]
    bad = [Bad(Call(floats(2, 3), 2), IndexError, "dim 2 is out of range for rank 2")]
    return Row(name, reference, samples, Call(floats(*SMALL), -1), Call(floats(*LARGE), -1), bad, **fields)


def clip(x, min=None, max=None):
    return np.clip(x, min, max)


def relu(x):
    return np.maximum(x, 0)


def silu(x):
    return x * sigmoid(x)


ROWS = [
    exact("neg", np.negative),
    exact("abs", np.abs),
    exact("square", np.square),
    exact("floor", lambda x: np.floor(x).astype(x.dtype)),
    exact("ceil", lambda x: np.ceil(x).astype(x.dtype)),
    exact("round", np.round),
    unary("sign", np.sign, Call(exactly([0.0, np.inf, -1e-30])), Call(ints(33, low=-5, high=6))),
    exact("isnan", np.isnan),
    exact("isinf", np.isinf),
    exact("isfinite", np.isfinite),
    exact("logical_not", np.logical_not, draw=mask),
    unary("bitwise_not", np.invert, Call(ints(33)), draw=mask, bad=[Bad(Call(floats(2)), TypeError, "is a float")]),
    unary("exp", np.exp, Call(exactly([np.nan, np.inf, -np.inf, -200.0, 80.0, 1000.0])), Call(ints(33))),
    unary("expm1", np.expm1, Call(exactly([np.nan, -np.inf, 1e-10, -1e-10, 1000.0]))),
    exact("log", np.log, draw=positive),
    exact("log1p", np.log1p, draw=positive),
    exact("sqrt", np.sqrt, draw=positive),
    exact("rsqrt", lambda x: 1 / np.sqrt(x), draw=positive),
    exact("reciprocal", lambda x: 1 / x, draw=positive),
    exact("sin", np.sin),
    exact("cos", np.cos),
    exact("tanh", np.tanh),
    exact("sigmoid", sigmoid),
    exact("erf", erf),
    exact("relu", relu),
    unary("silu", silu, Call(FAR)),
    unary("logsigmoid", lambda x: -np.logaddexp(0, -x), Call(FAR)),
    unary("elu", lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x)), Call(FAR), Call(floats(33), 0.5)),
    unary("softplus", softplus, Call(FAR), Call(floats(33), beta=2.0, threshold=3.0)),
    unary("hardtanh", lambda x, low=-1, high=1: np.clip(x, low, high), Call(FAR), Call(floats(33, high=9), 0.0, 6.0)),
    unary("hardsigmoid", lambda x: np.interp(x, (-3, 3), (0, 1)), Call(floats(33, low=-5, high=5))),
    unary("hardswish", lambda x: x * np.interp(x, (-3, 3), (0, 1)), Call(floats(33, low=-5, high=5))),
    unary("mish", lambda x: x * np.tanh(np.logaddexp(x, 0)), Call(FAR)),
    unary("leaky_relu", lambda x, slope=0.01: np.where(x > 0, x, slope * x), Call(FAR), Call(floats(33), 0.2)),
    unary(
        "gelu",
        gelu,
        Call(FAR),
        Call(FAR, approximate="tanh"),
        Call(floats(33, 31, low=-6, high=6), approximate="tanh"),
        bad=[Bad(Call(floats(2), approximate="fast"), ValueError, "'fast'; use 'none' or 'tanh'")],
    ),
    unary(
        "clamp",
        clip,
        Call(floats(33), min=0),
        Call(floats(33), max=0.5),
        Call(floats(33), 1.0, -1.0),
        Call(floats(3, 33), floats(33), floats(3, 1)),
        Call(ints(33), 2, 5),
        Call(SPECIAL, -1, 1),
        args=(-0.5, 1.0),
        bad=[Bad(Call(floats(2)), ValueError, "give at least one")],
    ),
    along("softmax", lambda x, dim: np.exp(log_softmax(x, dim))),
    along("log_softmax", log_softmax),
    unary("clone", lambda x: x),
    unary("detach", lambda x: x, draw=lambda *shape: floats(*shape, grad=False)),
    unary(
        "to",
        lambda x: x.astype(float),
        Call(ints(33)),
        Call(mask(33)),
        adapter=lambda x: ttml.to(ttml.to(x, ttml.bfloat16), ttml.float32),
        peer=lambda torch: lambda x: x.to(torch.bfloat16).to(torch.float32),
        draw=lambda *shape: Input(lambda rng: rng.integers(-128, 128, shape) / 4),  # which bfloat16 holds exactly
        float32=True,
    ),
    unary("ops.unary.relu", relu, peer=lambda torch: torch.relu),
    unary("ops.unary.silu", silu, peer=lambda torch: torch.nn.functional.silu),
    unary("ops.unary.gelu", gelu, peer=lambda torch: torch.nn.functional.gelu),
    unary("ops.unary.exp", np.exp, peer=lambda torch: torch.exp),
    unary("ops.unary.clip", clip, args=(-0.5, 1.0), peer=lambda torch: torch.clamp),
    along("ops.unary.log_softmax", log_softmax, peer=lambda torch: torch.log_softmax),
    along("ops.unary.log_softmax_moreh", log_softmax, peer=lambda torch: torch.log_softmax),
]
