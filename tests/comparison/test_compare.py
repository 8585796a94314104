import numpy as np
import pytest

import ttml
from tests.comparison.small_gpt import model_and_step
from tests.device.bits import BFLOAT16, upload
from ttml import device


@pytest.fixture(autouse=True)
def without_compiling():
    with device.configure(engine="numpy"):
        yield


class Apply(ttml.modules.AbstractModuleBase):
    def __init__(self, function, inner=None):
        self.function, self.inner = function, inner

    def forward(self, x):
        return self.function(x if self.inner is None else self.inner(x))


def test_a_report_on_a_model_which_is_left_as_it_was():
    model, step = model_and_step(dropout=0.2)
    report = ttml.compare(step)
    names = set(model.parameters())
    assert set(report.rounded_away) == {name for name in names if name.endswith("gamma")}
    for errors in report["default"], report["hardware"]:
        assert set(errors.gradients) == names
        assert errors.modules.pop("NanoGPT/tok_emb") == 0  # a lookup rounds nothing
        assert all(0 < error < 0.05 for error in (errors.result, *errors.modules.values(), *errors.gradients.values()))
        assert {"NanoGPT", "NanoGPT/blocks/0", "NanoGPT/blocks/0/mlp/fc1"} <= set(errors.modules)
        assert errors.first_non_finite is None
    assert ["NanoGPT/ln_f_gamma", "100%"] in [line.split() for line in str(report).splitlines()]
    assert all(tensor.grad is None for tensor in model.parameters().values())
    losses = [step().item() for _ in range(3)]
    _, untouched = model_and_step(dropout=0.2)
    assert losses == [untouched().item() for _ in range(3)]


def test_a_step_may_build_its_own_model():
    report = ttml.compare(lambda: model_and_step()[1]())
    assert "NanoGPT/ln_f_gamma" in report.rounded_away
    assert max(report["hardware"].gradients.values()) < 0.05


def test_errors_are_relative_to_float64():
    weight = ttml.Tensor(upload([1, 2.0**-10]), requires_grad=True)

    def step():
        y = weight / 3
        y.backward()
        with ttml.no_grad():
            weight.assign(weight - weight.grad * 1e-3)
        weight.grad = None
        return y

    errors = ttml.compare(step, ["hardware"])["hardware"]
    assert errors.result == pytest.approx(171 / 512 * 3 - 1)
    assert errors.gradients == {"tensor (2,)": pytest.approx(171 / 512 * 3 - 1)}
    assert errors.unchanged == {"tensor (2,)": 0.5}


def test_the_first_nan_is_placed_in_its_module():
    model, x = Apply(lambda x: x * 2, Apply(lambda x: x.log())), ttml.Tensor(upload([-1, 1]))
    report = ttml.compare(lambda: model(x))
    assert str(report["default"].first_non_finite) == "NaN from log in Apply/inner"
    assert str(report["hardware"].first_non_finite) == "infinity from log in Apply/inner"


def test_an_overflow_in_the_backward_pass_is_not_hidden_by_a_mask():
    x = ttml.Tensor(upload([0, 1]), requires_grad=True)

    def step():
        (x + ttml.Tensor(upload([0, -np.inf], BFLOAT16))).exp()
        Apply(lambda x: x.sqrt())(x).backward()

    found = ttml.compare(step, "default")["default"].first_non_finite
    assert (found.module, found.is_backward, found.value) == ("Apply", True, "infinity")


def test_a_failing_step_leaves_nothing_changed():
    x = ttml.Tensor(upload([1]))

    def step():
        x.assign(x * 2)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        ttml.compare(step)
    assert x.item() == 1


def test_bad_calls():
    with pytest.raises(TypeError, match="give a function"):
        ttml.compare(1.0)
    with pytest.raises(ValueError, match="unknown numerics 'card'"):
        ttml.compare(lambda: None, ["card"])
    with device.dry_run(), pytest.raises(RuntimeError, match="outside a dry run"):
        ttml.compare(lambda: None)


def test_a_model_that_the_step_drops_after_backward_is_still_reported():
    def step():
        layer = ttml.modules.LinearLayer(2, 3)
        layer(ttml.Tensor(upload([[1, 2]]))).backward()

    assert set(ttml.compare(step)["default"].gradients) == {"LinearLayer/weight", "LinearLayer/bias"}


@pytest.mark.parametrize("form", [ttml.Tensor.item, ttml.Tensor.to_numpy, lambda y: y.value, lambda y: (y, "more")])
def test_a_step_may_return_its_result_in_other_forms(form):
    one = ttml.Tensor(upload([1]))
    assert ttml.compare(lambda: form(one / 3))["hardware"].result == pytest.approx(171 / 512 * 3 - 1)
