import runpy
from pathlib import Path

import numpy as np
import pytest

import ttml
from tests.autograd.support import leaf, raw, values
from ttml import device
from ttml.autograd import Function, Tensor, gradcheck


@ttml.kernel
def centre(x, scale, *, shift=0.0):
    mean = x.mean(axis=-1, keepdims=True)
    return (x - mean) * scale + shift, mean


@centre.gradient
def centre_backward(grad, mean_grad, x, scale, *, shift=0.0):
    return (grad - grad.mean(axis=-1, keepdims=True)) * scale + mean_grad / x.shape[-1]


@ttml.kernel
def cube(x):
    return x * x * x


def test_several_results_come_from_one_program(engine, rng):
    array = rng.normal(size=(3, 33)).astype(np.float32)
    x = leaf(array)
    with device.profile() as profile:
        centred, mean = centre(x, 2.0, shift=1.0)
    assert [program.name for program in profile.programs] == ["centre"]
    expected = array.mean(-1, keepdims=True)
    np.testing.assert_allclose(mean.to_numpy(), expected, atol=1e-6, strict=True)
    np.testing.assert_allclose(centred.to_numpy(), (array - expected) * 2 + 1, atol=1e-5)
    assert gradcheck(lambda x: centre(x, 2.0, shift=1.0), [x])


def test_results_are_raw_only_if_the_operands_are():
    assert isinstance(cube(raw([2.0])), device.Tensor)
    result = cube(Tensor(raw([2.0])), dtype=device.bfloat16)
    assert (type(result), result.dtype, values(result)) == (Tensor, device.bfloat16, [8])
    numbered = ttml.kernel(lambda place: place * 2)(device.COLUMN, shape=(3,))
    assert (type(numbered), values(numbered)) == (Tensor, [0, 2, 4])


def test_a_kernel_needs_no_gradient(engine):
    x = leaf([2.0])
    y = cube(x)
    with device.profile() as profile:
        y.backward(gradient=Tensor(x.value))
    assert (values(x.grad), [program.name for program in profile.programs]) == ([24], ["cube_backward"])


def test_a_function_supplies_its_kernels_gradient():
    class Cube(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.get_value()
            return cube(x)

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.x * ctx.x * 3

    assert gradcheck(Cube, [leaf([2.0, -1.0])])


@pytest.mark.parametrize(
    ("function", "named"),
    [(lambda x: np.sort(x), "sort"), (lambda x: np.arctan(x), "arctan"), (lambda x: x.cumsum(), "cumsum")],
)
def test_leaving_the_vocabulary_names_the_call(engine, function, named):
    with pytest.raises(device.KernelError, match=named):
        ttml.kernel(function)(leaf([1.0, 2.0]))


def test_the_example_checks_its_gradients(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "custom_op.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "snake launches ['snake']",
        "snake's gradient is right: True",
        "Gram's gradient is right: True",
    ]
