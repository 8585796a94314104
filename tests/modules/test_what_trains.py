import copy
import pickle

import numpy as np
import pytest

import ttml
from ttml import checkpointing, init
from ttml.modules import AbstractModuleBase, BatchNorm2d, Buffer, Conv2d, LinearLayer, Parameter
from ttml.optimizers import create_optimizer


def step(layer, optimizer):
    optimizer.zero_grad()
    layer(ttml.ones(1, 1, 1, 4)).backward()
    optimizer.step()


def test_a_parameter_acts_on_its_tensor(engine):
    layer = LinearLayer(4, 2)
    weight, bias = layer.weight.tensor, layer.bias.tensor
    optimizer, before = create_optimizer({"type": "SGD", "lr": 0.5}, layer.parameters()), weight.tolist()
    layer.weight.requires_grad = False
    layer.bias.data = ttml.zeros_like(bias)
    step(layer, optimizer)
    assert weight.tolist() == before and bias.flatten().tolist() == [-0.5, -0.5]
    assert layer.bias.grad.flatten().tolist() == [1, 1]
    layer.bias.grad = None
    with ttml.no_grad():
        layer.bias *= 4
        layer.bias[..., 0] = 7
    assert bias.grad is None and layer.bias.tensor is bias and layer.bias[0, 0, 0].tolist() == [7, -2]


def test_a_buffer_acts_on_its_tensor_and_its_copies_on_theirs(engine):
    buffer = Buffer(ttml.zeros(2))
    copies = copy.deepcopy(buffer), pickle.loads(pickle.dumps(buffer))
    buffer.data = ttml.ones(2)
    buffer.add_(1)
    assert buffer and [each.tensor.tolist() for each in (buffer, *copies)] == [[2, 2], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    "make", [lambda: ttml.tril(ttml.ones(4, 4)), lambda: ttml.arange(3), lambda: ttml.ones(2, requires_grad=True) * 2]
)
def test_a_bare_tensor_that_is_no_parameter_is_refused_and_left_as_it_was(engine, make):
    module, tensor = AbstractModuleBase(), make()
    required = tensor.requires_grad
    with pytest.raises(TypeError, match=r"mask.*Parameter.*Buffer"):
        module.mask = tensor
    assert tensor.requires_grad == required and not module.state_dict() and not hasattr(module, "mask")


def test_a_buffer_stays_one_when_it_is_replaced(engine):
    module = AbstractModuleBase()
    module.mean, module.count = Buffer(ttml.zeros(2)), Buffer(ttml.zeros(1))
    module.mean = module.mean.tensor + 1
    module.override_tensor(ttml.ones(1), "count")
    assert not module.parameters() and not any(each.requires_grad for each in module.buffers())
    assert [each.tolist() for each in module.buffers()] == [module.mean.tensor.tolist(), [1]] == [[1, 1], [1]]


def test_an_optimizer_refuses_to_go_on_with_a_tensor_that_was_swapped_out(engine):
    layer = LinearLayer(4, 2)
    optimizer = create_optimizer({}, layer.parameters())
    layer.weight.tensor = init.ones()((1, 1, 2, 4))
    with pytest.raises(RuntimeError, match=r"LinearLayer/weight.*assign"):
        step(layer, optimizer)
    step(layer, create_optimizer({}, layer.parameters()))


@pytest.mark.parametrize(
    ("make", "fan_in", "fan_out"),
    [
        (lambda: Conv2d(512, 1, 1).weight, 512, 1),
        (lambda: Conv2d(64, 1, 5).weight, 1600, 25),
        (lambda: Conv2d(1, 1, 32).weight, 1024, 1024),
        (lambda: copy.deepcopy(Conv2d(1, 1, 32).to(ttml.float32)).weight, 1024, 1024),
        (lambda: Conv2d(1, 64, 5).weight, 25, 1600),
        (lambda: LinearLayer(1024, 1).weight, 1024, 1),
        (lambda: Parameter(ttml.zeros(1, 256, 4)), 1024, 4),
        (lambda: ttml.zeros(1, 16, 4, 4, 4), 1024, 64),
    ],
)
def test_fans_of_every_kind_of_weight(engine, make, fan_in, fan_out):
    ttml.manual_seed(0)
    for mode, fan in ("fan_in", fan_in), ("fan_out", fan_out):
        weight = init.kaiming_normal_(make(), mode=mode)
        assert weight.tensor.to_numpy().std() == pytest.approx((2 / fan) ** 0.5, rel=0.1)


def test_batch_norm_statistics_of_a_bfloat16_model_load_as_they_were_saved(engine, tmp_path):
    saved, loaded = (BatchNorm2d(2).to(ttml.bfloat16) for _ in range(2))
    saved(ttml.randn(4, 2, 3, 3))
    checkpointing.save_checkpoint(tmp_path / "norm", model_params=saved.state_dict())
    checkpointing.load_checkpoint(tmp_path / "norm", loaded.state_dict())
    assert loaded.running_var.tensor.tolist() == saved.running_var.tensor.tolist()


def test_batch_norm_updates_statistics_that_are_views(engine):
    statistics = ttml.ones(2, 1, dtype=ttml.bfloat16)
    for _ in range(100):
        ttml.batch_norm(ttml.zeros(2, 1), statistics[0], statistics[1], training=True, momentum=0.001)
    np.testing.assert_allclose(statistics.to_numpy(), 0.999**100, rtol=2**-8)


@pytest.mark.parametrize("route", ["data", "lazy"])
def test_one_filter_has_its_fans_however_it_is_reached(route):
    with init.lazy_init(route == "lazy"):
        layer = Conv2d(1, 1, 40)
        layer.weight.requires_grad = False
    ttml.materialize_module(layer)
    init.kaiming_normal_(layer.weight.data if route == "data" else layer.weight)
    assert layer.weight.to_numpy().std() == pytest.approx(2**0.5 / 40, rel=0.1)


@pytest.mark.parametrize("held", [lambda layer: layer, lambda layer: {"a": (layer,)}, lambda layer: layer.weight])
def test_weights_in_a_plain_list_are_not_left_untrained(held):
    model, layer = AbstractModuleBase(), LinearLayer(2, 2)
    model.head, model.layers = LinearLayer(2, 2), []
    model.layers.append(held(layer))
    with pytest.raises(TypeError, match=r"layers is a plain list.*ModuleList"):
        create_optimizer({"lr": 0.1}, model.parameters())
    model.also, model._teacher = layer, [LinearLayer(2, 2)]
    create_optimizer({"lr": 0.1}, model.parameters())
