import numpy as np
import pytest

import ttml
from tests.autograd.support import Scale, leaf, raw, values
from ttml import device
from ttml.autograd import AutoContext, GradcheckError, Tensor, gradcheck


def test_a_right_gradient_passes_even_from_bfloat16(engine, rng):
    a, b = leaf(rng.normal(size=(3, 33)), device.bfloat16), leaf(rng.uniform(1, 2, 33))
    assert gradcheck(lambda a, b: (a * a / b, a.argmax(), b - a), [a, b]) is True
    assert gradcheck(Scale, [leaf(2.0), 3.0, 3.0])


def test_a_gradient_wrong_by_a_tenth_of_a_percent_is_caught(engine):
    with pytest.raises(GradcheckError, match=r"input 1, element \(\d,\): backward gives .* finite differences give"):
        gradcheck(lambda a, b: a + Scale.apply(b, 3.0, 3.003), [leaf([1.0, 2.0]), leaf([1.0, 2.0])])


def test_one_wrong_element_of_many_is_found(rng):
    slopes = np.ones((40, 50))
    slopes[17, 31] = 1.5
    with pytest.raises(GradcheckError, match=r"element \(17, 31\)"):
        gradcheck(Scale, [leaf(rng.normal(size=(40, 50))), 1.0, raw(slopes)])


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: x.detach() * 2.0,
        lambda x: Scale.apply(x, 1.0, float("nan")),
        lambda x: Scale.apply(x.softmax(dim=-1), 1.0, 0.0),  # right, if the upstream gradient were all ones
    ],
)
def test_missing_and_nan_gradients_are_caught(wrong):
    with pytest.raises(GradcheckError):
        gradcheck(wrong, [Tensor(raw([0.5, 1.0, 2.0]))])


def test_a_modules_parameters_are_checked(rng):
    class Wrong(ttml.modules.AbstractModuleBase):
        def __init__(self):
            super().__init__()
            self.gain = ttml.modules.Parameter(leaf([1.0]))

        def forward(self, x):
            return x * Scale.apply(self.gain.tensor, 1.0, 2.0)

    x = leaf(rng.normal(size=(1, 1, 2, 3)))
    assert gradcheck(ttml.modules.LinearLayer(3, 2), [x])
    with pytest.raises(GradcheckError, match="parameter gain"):
        gradcheck(Wrong(), [x])


def test_dropout_is_repeated_and_nothing_is_left_changed():
    x, captured = leaf([1.0, 2.0, 3.0, 4.0]), leaf([2.0])
    pending, value, state = x * x, x.value, AutoContext.get_instance().get_generator_state()
    with ttml.no_grad():
        assert gradcheck(lambda x: ttml.ops.dropout.dropout(x, 0.5) * captured, [x])
    assert (x.value is value, x.grad, captured.grad) == (True, None, None)
    assert AutoContext.get_instance().get_generator_state() == state
    pending.backward()
    assert values(x.grad) == [2, 4, 6, 8]


def test_a_check_of_nothing_is_refused():
    with pytest.raises(ValueError, match="needs a float Tensor"):
        gradcheck(lambda x: x, [Tensor(raw([1], device.int32))])
    with pytest.raises(TypeError, match="no float Tensor"):
        gradcheck(lambda x: x.item(), [leaf([1.0])])
