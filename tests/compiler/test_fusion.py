"""Fusing kernels and sharing memory between temporaries changes no bit."""

import random

import numpy as np
import pytest

import ttml
from tests.compiler.test_guards import compare, data
from ttml.device import settings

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
    lambda a, b: a.T * 2,
    lambda a, b: a + b.T,
    lambda a, b: (a.float() @ b.float()) * 0.1,
    lambda a, b: ttml.cat([a[:, :2] * 2, a[:, 2:] + 1], 1),
    lambda a, b: ttml.ones_like(a) * 3 + b,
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
            yield step(data(number, side, side)), weight.grad

    compare(program, replays=True)


@pytest.mark.skipif(not settings.has_llvmlite(), reason="the llvm engine needs the [jit] extra")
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
