import numpy as np
import pytest

import ttml
from tests.optimizers.single import Single
from ttml import optimizers
from ttml.optimizers import SGD, AdamW, AdamWConfig, OptimizerBase, SGDConfig, create_optimizer


@pytest.fixture
def parameters():
    tensors = ttml.NamedParameters({name: ttml.ones(2, requires_grad=True) for name in "abc"})
    for tensor in tensors.values():
        tensor.grad = ttml.ones(2)
    return tensors


def firsts(parameters):
    return [tensor.to_numpy()[0] for tensor in parameters.values()]


def test_groups(parameters):
    groups = [{"params": ["b"], "lr": 0.25}, {"params": ["c"], "weight_decay": 1.0}]
    optimizer = SGD(parameters, SGDConfig.make(0.5, 0, 0, 0, False), groups)
    optimizer.step()
    assert firsts(parameters) == [0.5, 0.75, 0]
    assert [group["params"] for group in optimizer.get_param_groups()] == [["a"], ["b"], ["c"]]
    assert optimizer.get_initial_group_lrs() == optimizer.get_group_lrs() == [0.5, 0.25, 0.5]
    for lr in 0, 1:
        optimizer.set_lr(lr)
        assert optimizer.get_group_lrs() == [lr, lr / 2, lr]
    optimizer.set_group_options("weight_decay", [0, 0, 2])
    optimizer.set_param_group_option(1, "weight_decay", 3)
    assert optimizer.get_group_options("weight_decay") == [0, 3, 2]
    assert optimizer.get_initial_lr() == optimizer.get_defaults()["lr"] == 0.5


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (optimizers.MorehAdamW, AdamWConfig.make(0.25, 0.9, 0.99, 1e-8, 0)),
        (optimizers.AdamWFullPrecision, optimizers.AdamWFullPrecisionConfig.make(0.25, 0.9, 0.99, 1e-8, 0)),
        (optimizers.MuonComposite, optimizers.MuonConfig.make(lr=0.25 * 2**0.5, ns_steps=0)),
    ],
)
def test_a_first_step_has_the_size_of_the_rate(parameters, kind, config):
    kind(parameters, config).step()
    assert firsts(parameters) == pytest.approx([0.75] * 3)
    with pytest.raises(TypeError, match=type(config).__name__):
        kind(parameters, SGDConfig())


def test_momentum_can_be_turned_on_later():
    single = Single(0.0, ttml.float32, type="SGD", lr=1)
    single.step(1)
    single.optimizer.set_param_group_option(0, "momentum", 0.5)
    assert single.step(1, times=2) == -3.5


def test_a_step_skips_missing_gradients_and_updates_a_shared_tensor_once(parameters):
    parameters["b"].grad, parameters["again"] = None, parameters["a"]
    optimizer = SGD(parameters, SGDConfig(lr=0.5))
    optimizer.step()
    optimizer.zero_grad()
    assert firsts(parameters) == [0.5, 1, 0.5, 0.5]
    assert not any(tensor.is_grad_initialized() for tensor in parameters.values())


def test_adamws_state(parameters):
    parameters["c"].requires_grad = False
    state = AdamW(parameters, AdamWConfig.make(1e-3, 0.9, 0.999, 1e-8, 0.01, amsgrad=True)).get_state_dict()
    moments = ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"]
    numbers = ["steps", "lr", "beta1", "beta2", "epsilon", "weight_decay"]
    assert list(state) == [*numbers, "amsgrad", "stochastic_rounding", *moments]
    assert state["lr"] == float(np.float32(1e-3))
    assert all(isinstance(state[key], ttml.NamedParameters) and list(state[key]) == ["a", "b"] for key in moments)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: state.pop("beta1"), "lacks beta1"),
        (lambda state: state["exp_avg"].pop("a"), "lacks exp_avg/a"),
        (lambda state: state["exp_avg"].update(z=ttml.ones(2)), "extra exp_avg/z"),
        (lambda state: state["exp_avg_sq"].update(c=ttml.ones(3)), "exp_avg_sq/c has shape"),
        (lambda state: state.update(param_groups=[{}]), "2 parameter groups"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(parameters, spoil, message):
    optimizer = AdamW(parameters, AdamWConfig())
    state = optimizer.get_state_dict() | {"steps": 7}
    spoil(state)
    with pytest.raises(ValueError, match=message):
        optimizer.set_state_dict(state)
    assert optimizer.get_steps() == 0


def test_create_optimizer(parameters):
    default = create_optimizer({"weight_decay": "1e-1", "kahan_summation": False}, parameters)
    assert (default.get_name(), default.get_lr()) == ("AdamW", pytest.approx(3e-4))
    assert default.get_defaults()["weight_decay"] == pytest.approx(0.1)
    assert type(create_optimizer({"type": "sgdcomposite"}, parameters)) is SGD


@pytest.mark.parametrize(
    ("config", "error", "message"),
    [
        ({"type": "Adagrad"}, ValueError, "unknown type 'Adagrad'"),
        ({"weight_decy": 0}, ValueError, "did you mean 'weight_decay'"),
        ({"kahan_summation": True}, ValueError, "no option 'kahan_summation'"),
        ({"lr": "fast"}, TypeError, "lr is 'fast'"),
        ({"amsgrad": "no"}, TypeError, "True or False"),
        ({"lr": float("nan")}, ValueError, "lr is nan"),
        ({"beta2": 1}, ValueError, "beta2 is 1"),
        ({"param_groups": [{"params": ["aa"]}]}, ValueError, "'aa'"),
        ({"param_groups": [{"params": ["a"]}, {"params": ["a"]}]}, ValueError, "two groups"),
    ],
)
def test_bad_configs(parameters, config, error, message):
    with pytest.raises(error, match=message):
        create_optimizer(config, parameters)


def test_block_float_parameters_are_refused():
    with pytest.raises(TypeError, match="weight_dtype"):
        Single([[1.0]], ttml.bfloat8_b)


def test_no_op(parameters, capsys):
    optimizer, resumed = create_optimizer({"type": "NoOp"}, parameters), optimizers.NoOp(parameters)
    optimizer.step()
    resumed.set_state_dict(optimizer.get_state_dict())
    resumed.print_stats()
    assert firsts(parameters) == [1, 1, 1] and resumed.get_state_dict() == {"steps": 1}
    assert "NoOp: 6 parameters" in capsys.readouterr().out


def test_an_optimizer_of_ones_own(parameters, monkeypatch):
    class Plain(OptimizerBase):
        def __init__(self, config, params):
            super().__init__(params)
            self.params = params
            self.set_lr(config["lr"])

        def step(self):
            for tensor in self.params.values():
                tensor.set_value(tensor.get_value() - tensor.get_grad() * self.get_lr())

    monkeypatch.setattr(optimizers.registry, "_creators", {})
    optimizers.register_optimizer("Plain", Plain)
    create_optimizer({"type": "Plain", "lr": 0.5}, parameters).clip_and_step(6**0.5 / 2)
    assert firsts(parameters) == pytest.approx([0.75] * 3)


def test_sgd_s_state_has_tt_train_s_name_for_the_coefficient():
    optimizer = create_optimizer({"type": "SGD"}, {"w": ttml.ones(1, requires_grad=True)})
    optimizer.set_state_dict(optimizer.get_state_dict() | {"momentum_factor": 0.75})
    assert optimizer.get_group_options("momentum") == [0.75]


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
def test_a_state_answers_to_flat_keys_too(parameters, kind):
    optimizer = create_optimizer({"type": kind, "lr": 0.5, "param_groups": [{"params": ["b"], "lr": 2}]}, parameters)
    state = optimizer.get_state_dict()
    assert (state["param_groups.0.lr"], state.get("param_groups.1.initial_lr")) == (0.5, 2)
    assert "param_groups.1.weight_decay" in state and "param_groups.2.lr" not in state
    state["param_groups.0.initial_lr"] = 4
    state["param_groups.0.lr"] = 0.25
    optimizer.set_state_dict(state | {"param_groups.1.lr": 1})
    assert (optimizer.get_group_lrs(), optimizer.get_initial_group_lrs()) == ([0.25, 1], [4, 2])
    assert state["param_groups.1.lr"] == 2
