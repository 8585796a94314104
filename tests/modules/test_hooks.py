import copy

import pytest

import ttml
from ttml.autograd import grad
from ttml.modules import AbstractModuleBase


class Scaled(AbstractModuleBase):
    def forward(self, x, y=None, *, by=2.0):
        return x * by if y is None else (x * y, "a note", x * by)


def leaf(*values):
    return ttml.tensor(values, requires_grad=True)


def listed(grads):
    return [None if each is None else each.tolist() for each in grads]


def test_forward_hooks_change_arguments_and_results_until_removed():
    module, x = Scaled(), leaf(1.0)
    with module.register_forward_pre_hook(lambda _, args: args[0] + 1):
        after = module.register_forward_hook(lambda _, args, output: output + args[0] * 100)
        module.register_forward_hook(lambda *call: call[-1] * 10, prepend=True)
        assert module(x).item() == 240
    after.remove()
    assert module(x).item() == copy.deepcopy(module)(x).item() == 20
    assert Scaled()(x).item() == 2


def test_hooks_with_keywords_and_after_an_error():
    module, seen = Scaled(), []
    module.register_forward_pre_hook(lambda _, args, kwargs: (args, {"by": kwargs["by"] * 2}), with_kwargs=True)
    module.register_forward_hook(lambda *call: seen.append(call[2]), with_kwargs=True, always_call=True)
    module.register_forward_hook(lambda *call: seen.append("skipped after an error"))
    assert module(leaf(1.0), by=3.0).item() == 6
    with pytest.raises(TypeError):
        module(leaf(1.0), by="x")
    assert seen == [{"by": 6}, "skipped after an error", {"by": "xx"}]


def test_backward_hooks_see_and_change_the_gradients():
    module, x, y, seen = Scaled(), leaf(3.0), ttml.tensor([5.0]), []
    module.register_full_backward_pre_hook(lambda _, outputs: (outputs[0] * 10, None, None))
    module.register_full_backward_hook(lambda _, inputs, outputs: seen.extend(map(listed, (inputs, outputs))))
    module.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] + 1, None))
    module(x, y)[0].backward()
    assert seen == [[[50], [0]], [[10], None, None]]
    assert x.grad.item() == 51


def test_a_backward_hook_runs_though_no_argument_needs_a_gradient():
    module, seen = Scaled(), []
    module.register_full_backward_hook(lambda _, inputs, outputs: seen.extend(map(listed, (inputs, outputs))))
    module(ttml.ones(1), by=leaf(2.0)).backward()
    assert seen == [[None], [[1]]]


def test_what_a_backward_hook_does_is_differentiable():
    module, x = Scaled(), leaf(3.0)
    with module.register_full_backward_hook(lambda _, inputs, outputs: (inputs[0] * x,)):
        (slope,) = grad(module(x), x, create_graph=True)
    assert (slope.item(), grad(slope, x)[0].item()) == (6, 2)


def test_a_backward_hook_must_return_gradients_that_fit():
    module = Scaled()
    module.register_full_backward_hook(lambda _, inputs, outputs: (ttml.ones(2),))
    with pytest.raises(ValueError, match=r"hook of Scaled returned shape \(2,\)"):
        module(leaf(1.0)).backward()
