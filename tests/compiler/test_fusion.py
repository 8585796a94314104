"""Fusing kernels and sharing memory between temporaries changes no bit."""

import random

import numpy as np
import pytest

import ttml
from tests.compiler.test_guards import compare, data
from ttml.device import settings

needs_llvm = pytest.mark.skipif(not settings.has_llvmlite(), reason="the llvm engine needs the [jit] extra")

OPS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a - 0.3 * b,
    lambda a, b: ttml.where(a > b, a, b.tanh()),
    lambda a, b: (a > 0) * b,
    lambda a, b: a.to(ttml.bfloat16) * 1.7,
    lambda a, b: a.float() + (b * 3).to(ttml.int32),
    lambda a, b: ttml.dropout(a, 0.3),
    lambda a, b: a * b.sum(-1, keepdim=True).tanh(),
    lambda a, b: a + b[:1].tanh(),
    lambda a, b: (a - a.amax(-1, keepdim=True)).exp() / (1 + (b * b).mean(-1, keepdim=True)).sqrt(),
    lambda a, b: a.softmax(-1) + b.mean(-1),
    lambda a, b: a.T * 2,
    lambda a, b: a + b.T,
    lambda a, b: (a.float() @ b.float()) * 0.1,
    lambda a, b: ttml.cat([a[:, :2] * 2, a[:, 2:] + 1], 1),
    lambda a, b: ttml.ones_like(a) * 3 + b,
    lambda a, b: (a.float() @ b.float()).relu() + b.float(),
]


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program(seed, engine):
    draws = random.Random(seed)
    side = draws.choice([3, 17, 64])
    code = [(draws.choice(OPS), -draws.randint(1, 2), draws.randrange(2 + number)) for number in range(14)]
    shown = draws.randrange(2, len(code))

    def program(wrap):
        weight = data(9, side, side, requires_grad=True)

        @wrap
        def step(x):
            values = [x * 1, weight * 1]
            for op, first, second in code:
                values.append(op(values[first], values[second]))
            weight.grad = None
            (values[-1] * weight).sum().backward()
            return values[shown].detach(), values[-1].detach()

        for number in range(7):
            yield step(data(number, side, side)), weight.grad.clone()  # a `grad` that is held keeps it eager

    compare(program, replays=True)


@needs_llvm
def test_a_formula_is_one_kernel_and_a_chain_of_launches_is_one_command():
    def traces(function):
        compiled = ttml.compile(function)
        with ttml.device.configure(engine="llvm"):
            for _ in range(5):
                result = compiled(data(0, 4, 4))
            np.testing.assert_array_equal(result.numpy(), function(data(0, 4, 4)).numpy())
        ((replay,),) = (each.replays for each in compiled._signatures.values())
        return [(len(trace.steps), len(trace.commands)) for trace in replay.traces]

    assert traces(lambda x: 0.5 * x * (1 + (0.8 * (x + 0.04 * x * x * x)).tanh())) == [(1, 1)]
    assert traces(lambda x: ((x @ x + 1).tanh() @ x, x.exp() @ x)[0].sum(0)) == [(4, 1)]
    assert traces(lambda x: x / ((x * x).mean(-1, keepdim=True) + 1e-5).sqrt()) == [(1, 1)]
    assert traces(lambda x: (x @ x + x[0]).relu() @ x + x) == [(2, 1)]


AFTER_A_PRODUCT = [
    lambda y, other: y.relu(),
    lambda y, other: (y * 0.3 + other[..., 0, :][0]).clamp(min=-0.0),
    lambda y, other: other - y * y,
    lambda y, other: (y.mT + other.mT).float(),
    lambda y, other: y.flatten() * other.flatten(),
    lambda y, other: y.to(ttml.bfloat16) + other[..., :1],
    lambda y, other: y[..., 1:] * 2,
]


@needs_llvm
@pytest.mark.parametrize("dtype", [ttml.float32, ttml.bfloat16])
@pytest.mark.parametrize("sizes", [(2, 19, 33, 37), (1, 1, 40, 35), (1, 48, 4096, 48)], ids=["edges", "row", "deep"])
def test_a_kernel_joins_the_product_before_it(sizes, dtype):
    batch, rows, depth, columns = sizes

    def program(wrap):
        weight, bias = data(8, columns, depth).to(dtype), data(9, columns).to(dtype)

        @wrap
        def layers(x, other):
            plain = [after(x @ weight.T, other) for after in AFTER_A_PRODUCT]
            return plain, [after(ttml.linear(x, weight, bias), other) for after in AFTER_A_PRODUCT[:3]]

        for number in range(6):
            yield layers(data(number, batch, rows, depth).to(dtype), data(number, batch, rows, columns).to(dtype))

    with ttml.device.configure(engine="llvm"):
        compare(program, replays=True)


@needs_llvm
def test_a_product_that_two_kernels_both_compute_is_rounded_as_in_each():
    fused_sum = ttml.kernel(lambda x, y, z: x * y + z)

    def program(wrap):
        y, z = data(8, 64, 64), data(9, 64, 64)
        twice = wrap(lambda x: fused_sum(x, y, fused_sum(x, y, z)))
        yield from (twice(data(number, 64, 64)) for number in range(6))

    with ttml.device.configure(engine="llvm"):
        compare(program, replays=True)


def test_large_temporaries_take_turns_at_the_blocks_of_the_eager_calls(engine):
    def program(wrap):
        weight = data(9, 200, 200, requires_grad=True)

        @wrap
        def step(x):
            weight.grad = None
            for _ in range(3):
                x = (x @ weight * 0.1).softmax(-1) + x
            x.square().sum().backward()
            return x.detach()

        for number in range(7):
            yield step(data(number, 200, 200)).numpy().tobytes(), weight.grad.numpy().tobytes()

    (replay,) = next(iter(compare(program, replays=True)._signatures.values())).replays
    (trace,) = replay.traces
    assert len(trace._new) < sum(len(step.outputs) for step in trace.steps) / 1.5


@needs_llvm
@pytest.mark.parametrize("width", [1, 23, 128, 300])
def test_a_sum_along_rows_keeps_its_order_beside_a_long_formula(width):
    def program(wrap):
        @wrap
        def formulas(x):
            long = (x.abs() + 1).pow(0.37).tanh().sin().log1p().cos()
            return long.sum(-1), (x * 3).sum(-1, keepdim=True).tanh() * x.flip(-1)

        yield from (formulas(data(number, 2, 19, width)) for number in range(6))

    with ttml.device.configure(engine="llvm"):
        compare(program, replays=True)
