"""Linear, embedding, dropout, the norms, SwiGLU and sampling."""

import numpy as np

from tests.ops.table.row import LARGE, SIZES, SMALL, Bad, Call, Row, exactly, floats, ints, positive


def functional(name):
    return lambda torch: getattr(torch.nn.functional, name)


def matrix(weight):
    return weight.reshape(weight.shape[-2:])


def linear(x, weight, bias=None):
    return x @ matrix(weight).T + (0 if bias is None else bias.ravel())


def torch_linear(torch):
    return lambda x, weight, bias: torch.nn.functional.linear(x, matrix(weight), bias.ravel())


def layer_norm(x, normalized_shape, weight=1, bias=0, eps=1e-5):
    axes = tuple(range(-len(normalized_shape), 0))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps) * weight + bias


def rms_norm(x, normalized_shape, weight=1, eps=2.0**-23):
    return x / np.sqrt((x**2).mean(tuple(range(-len(normalized_shape), 0)), keepdims=True) + eps) * weight


def swiglu(x, w1, w2, w3):
    gate = linear(x, w1)
    return linear(gate / (1 + np.exp(-gate)) * linear(x, w3), w2)


def torch_swiglu(torch):
    f = torch.nn.functional
    return lambda x, w1, w2, w3: f.linear(f.silu(f.linear(x, matrix(w1))) * f.linear(x, matrix(w3)), matrix(w2))


def swiglu_call(shape, hidden, ones=()):
    width = shape[-1]
    sizes = (hidden, width), (width, hidden), (hidden, width)
    return Call(floats(*shape), *(floats(*ones, *size, low=-0.3, high=0.3) for size in sizes))


def norm_call(shape, vectors, *rest):
    return Call(floats(*shape), *[floats(1, 1, 1, shape[-1]) for _ in range(vectors)], *rest)


def certain_dropout(x, p, training=True):
    """Only for probabilities 0 and 1; test_dropout.py has the random cases."""
    return x * (1 - p) if training else x


ROWS = [
    Row(
        "linear",
        linear,
        [
            Call(floats(3, 5), floats(4, 5), floats(4)),
            Call(floats(5), floats(4, 5)),
            Call(floats(2, 1, 2, 3, 5), floats(1, 5), floats(1)),
            *(Call(floats(n, 33), floats(31, 33), floats(31)) for n in SIZES),
            Call(floats(3, 0), floats(4, 0), floats(4)),
        ],
        Call(floats(*SMALL), floats(64, 64), floats(64)),
        Call(floats(*LARGE), floats(512, 1024), floats(512)),
        [
            Bad(Call(floats(3, 5), floats(5, 4)), ValueError, r"linear.*\(3, 5\).*\(5, 4\)"),
            Bad(Call(floats(3, 5), floats(4, 5), floats(1)), ValueError, "linear: the bias .* 4 features"),
            Bad(Call(floats(3, 5), floats(2, 4, 5)), ValueError, "linear: the weight .* rank 2"),
            Bad(Call(ints(3, 5), floats(4, 5)), TypeError, "linear: the input is INT32"),
        ],
    ),
    Row(
        "ops.linear.linear",
        linear,
        [Call(floats(*rows, 5), floats(1, 1, 4, 5), floats(1, 1, 1, 4)) for rows in [(2, 1, 3), (3,), (2, 1, 1)]],
        Call(floats(1, 1, *SMALL), floats(1, 1, 64, 64), floats(1, 1, 1, 64)),
        Call(floats(4, 1, 256, 384), floats(1, 1, 1536, 384), floats(1, 1, 1, 1536)),
        peer=torch_linear,
    ),
    Row(
        "embedding",
        lambda ids, weight: weight[ids],
        [
            Call(ints(2, 7), floats(10, 5)),
            Call(ints(40, low=250, high=257), floats(257, 3)),
            Call(ints(), floats(10, 1)),
            Call(ints(2, 1, 1, 3), floats(10, 33)),
            Call(ints(0, 3), floats(10, 4)),
        ],
        Call(ints(32), floats(10, 64)),
        Call(ints(8, 256, high=4096), floats(4096, 384)),
        [
            Bad(Call(exactly([3, 10]), floats(10, 4)), IndexError, "token id 10 .* 0 to 9"),
            Bad(Call(exactly([3, -1]), floats(10, 4)), IndexError, "token id -1 .* 0 to 9"),
            Bad(Call(floats(3), floats(10, 4)), TypeError, "embedding: token ids are .*give integers"),
            Bad(Call(ints(3), floats(10)), ValueError, "embedding: the weight"),
            Bad(Call(ints(3), floats(10, 4), 10), IndexError, "padding_idx 10"),
        ],
    ),
    Row(
        "ops.embedding.embedding",
        lambda ids, weight: weight[0, 0][ids[:, 0]],
        [Call(ints(2, 1, 1, n), floats(1, 1, 10, 33)) for n in (5, 33, 0, 1)],
        Call(ints(1, 1, 1, 32), floats(1, 1, 10, 64)),
        Call(ints(8, 1, 1, 256, high=96), floats(1, 1, 96, 384)),
        peer=lambda torch: lambda ids, weight: torch.nn.functional.embedding(ids[:, 0], weight[0, 0]),
    ),
    Row(
        "dropout",
        certain_dropout,
        [Call(floats(3, 33), 1.0), Call(floats(3, 33), 0.5, training=False), Call(floats(), 1.0), Call(floats(0), 1.0)],
        Call(floats(*SMALL), 0.1),
        Call(floats(*LARGE), 0.1),
        [Bad(Call(floats(3), 1.5, training=False), ValueError, "1.5"), Bad(Call(ints(3), 0.5), TypeError, "INT32")],
    ),
    Row(
        "ops.dropout.dropout",
        certain_dropout,
        [Call(floats(2, 1, 3, 33), 1.0), Call(floats(2, 1, 3, 33), 0.0)],
        Call(floats(*SMALL), 0.1),
        Call(floats(*LARGE), 0.1),
        [Bad(Call(floats(3), -0.1), ValueError, "between 0 and 1")],
        peer=functional("dropout"),
    ),
    Row(
        "layer_norm",
        layer_norm,
        [
            Call(floats(3, 33), (33,), floats(33), floats(33)),
            Call(floats(2, 3, 5), (3, 5), floats(3, 5), eps=0.1),
            Call(floats(257), (257,)),
            Call(floats(0, 31), (31,), floats(31), floats(31)),
            Call(floats(32, 1), (1,), floats(1), floats(1), 0.1),
        ],
        Call(floats(*SMALL), (64,), floats(64), floats(64)),
        Call(floats(*LARGE), (1024,), floats(1024), floats(1024)),
        [
            Bad(Call(floats(3, 5), (3,)), ValueError, r"layer_norm.*\(3, 5\).*\(3,\)"),
            Bad(Call(floats(3, 5), (3, 5), floats(5, 3)), ValueError, r"layer_norm.*\(5, 3\)"),
            Bad(Call(floats(3, 5), (5,), eps=-1.0), ValueError, "epsilon is -1"),
        ],
    ),
    Row(
        "rms_norm",
        rms_norm,
        [
            Call(floats(3, 33), (33,), floats(33), 1e-5),
            Call(floats(2, 3, 5), (3, 5), eps=0.1),
            Call(positive(257), (257,), floats(257), 0.0),
            Call(floats(0, 31), (31,), floats(31)),
        ],
        Call(floats(*SMALL), (64,), floats(64)),
        Call(floats(*LARGE), (1024,), floats(1024)),
        [Bad(Call(ints(3, 5), (5,)), TypeError, "INT32")],
    ),
    *(
        Row(
            f"ops.layernorm.{name}",
            lambda x, gamma, beta: layer_norm(x, x.shape[-1:], gamma.ravel(), beta.ravel(), 1e-6),
            [norm_call((2, 1, 3, 33), 2), norm_call((3, 31), 2)],
            norm_call((1, 1, *SMALL), 2),
            norm_call((1, 1, *LARGE), 2),
            [Bad(Call(floats(2, 1, 3, 5), floats(1, 1, 1, 1)), ValueError, "layernorm: the weight .* 5 features")],
            peer=lambda torch: lambda x, g, b: torch.layer_norm(x, x.shape[-1:], g.ravel(), b.ravel(), 1e-6),
        )
        for name in ("layernorm", "composite_layernorm")
    ),
    *(
        Row(
            f"ops.rmsnorm.{name}",
            lambda x, gamma, epsilon: rms_norm(x, x.shape[-1:], gamma.ravel(), epsilon),
            [norm_call((2, 1, 3, 33), 1, 1e-5), norm_call((3, 31), 1, 0.5)],
            norm_call((1, 1, *SMALL), 1, 1e-5),
            norm_call((1, 1, *LARGE), 1, 1e-5),
            [Bad(Call(floats(), floats(1), 1e-5), ValueError, "rmsnorm: the input is a scalar")],
            peer=lambda torch: lambda x, gamma, epsilon: torch.rms_norm(x, x.shape[-1:], gamma.ravel(), epsilon),
        )
        for name in ("rmsnorm", "rmsnorm_composite")
    ),
    *(
        Row(
            name,
            swiglu,
            [swiglu_call(shape, 7, ones) for shape in [(2, 1, 3, 5), (33,), (0, 5)]],
            swiglu_call(SMALL, 128, ones),
            swiglu_call((1024, 384), 1024, ones),
            [Bad(Call(floats(3, 5), floats(7, 5), floats(7, 5), floats(5, 7)), ValueError, "swiglu.*w2 is down")],
            peer=torch_swiglu,
        )
        for name, ones in [("swiglu", ()), ("ops.swiglu.swiglu", (1, 1))]
    ),
    Row(
        "ops.sample.sample_op",
        lambda logits, temperature, seed: logits.argmax(-1, keepdims=True),
        [Call(floats(2, 1, *shape, grad=False), 0.0, 1) for shape in [(3, 33), (1, 257), (3, 1), (0, 5)]],
        Call(floats(1, 1, *SMALL, grad=False), 0.0, 1),
        Call(floats(1, 1, *LARGE, grad=False), 0.0, 1),
        [
            Bad(Call(floats(3, 5), -1.0, 1), ValueError, "temperature is -1"),
            Bad(Call(floats(3, 0), 1.0, 1), ValueError, "no token"),
            Bad(Call(floats(3, 5), 1.0, 1, floats(4)), ValueError, "sample's mask"),
            Bad(Call(floats(1, 1, 3, 5), 1.0, 1, positions=exactly([3])), IndexError, "position 3 .* 0 to 2"),
        ],
        peer=lambda torch: lambda logits, temperature, seed: logits.argmax(-1, keepdim=True),
    ),
]
