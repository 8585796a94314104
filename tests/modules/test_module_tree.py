import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttml
from ttml import init
from ttml.modules import (
    AbstractModuleBase,
    Buffer,
    Embedding,
    LinearLayer,
    ModuleBase,
    ModuleDict,
    ModuleList,
    Parameter,
    RunMode,
)


def ones():
    return init.ones()((1, 1, 1, 2))


class Net(AbstractModuleBase):
    def __init__(self):
        super().__init__()
        self.gain, self.bare, self.mean = Parameter(ones()), ones().requires_grad_(), Buffer(ones())
        self.layers = ModuleList([LinearLayer(2, 2, has_bias=False)])
        self.heads = ModuleDict({"out": LinearLayer(2, 1)})


def test_names():
    net = Net()
    dotted = ["gain", "bare", "heads.out.weight", "heads.out.bias", "layers.0.weight"]
    assert isinstance(net.parameters(), ttml.NamedParameters)
    assert list(net.parameters()) == ["Net/" + name.replace(".", "/") for name in dotted]
    assert [name for name, _ in net.named_parameters("top")] == [f"top.{name}" for name in dotted]
    assert set(net.state_dict()) == {*dotted, "mean"}
    assert [name for name, _ in net.named_modules()] == ["", "layers", "layers.0", "heads", "heads.out"]
    assert dict(net.named_children()) == {"layers": net.layers, "heads": net.heads}
    assert list(net.children()) == [net.layers, net.heads] and list(dict(net.named_buffers())) == ["mean"]
    assert all(each.requires_grad for each in net.parameters().values()) and not next(net.buffers()).requires_grad
    assert "  heads: ModuleDict(\n    out: LinearLayer(\n      weight: Parameter(shape=" in repr(net)


def test_members_leave_when_replaced_or_deleted():
    net = Net()
    net.gain, net.layers = None, Parameter(ones())
    del net.bare
    net.heads.pop("out")
    assert list(net.parameters()) == ["Net/layers"]


def test_a_shared_tensor_takes_the_shallowest_then_the_first_sorted_name():
    net = Net()
    net.layers[0].weight = net.gain
    net.z, net.a = LinearLayer(2, 2, False), LinearLayer(2, 2, False)
    net.a.weight = net.z.weight
    assert {"gain", "a.weight"} <= set(net.state_dict())
    assert not {"layers.0.weight", "z.weight"} & set(net.state_dict())


def test_registering_by_hand():
    root, first, second = ModuleBase(), ones(), ones()
    root.create_name("root")
    root.register_tensor(first, "w")
    root.register_module(Net(), "child")
    root.override_tensor(second, "w")
    root.override_module(LinearLayer(1, 1, False), "child")
    assert root.get_name() == "root" and root.parameters()["root/w"] is second
    assert list(root.parameters()) == ["root/w", "root/child/weight"]
    with pytest.raises(RuntimeError, match="already has a member 'w'"):
        root.register_tensor(first, "w")
    with pytest.raises(RuntimeError, match="no member 'other'"):
        root.override_module(Net(), "other")


def test_overriding_reaches_the_attribute():
    layer, new = LinearLayer(2, 1), ones()
    layer.override_tensor(new, "weight")
    assert layer.weight.tensor is new


def test_run_mode_reaches_every_child():
    net = Net()
    assert net.get_run_mode() is RunMode.TRAIN and net.eval() is None
    assert {module.get_run_mode() for module in net.modules()} == {RunMode.EVAL}
    net.train()
    net.layers.set_run_mode(RunMode.EVAL)
    assert net.heads["out"].training and not net.layers[0].training


def test_to_converts_in_place():
    net = Net()
    net.steps = Buffer(ttml.tensor([1]))
    gain = net.gain.tensor
    (gain * 3).backward()
    assert net.to(ttml.float32) is net and net.gain.tensor is gain and gain.grad.dtype is ttml.float32
    assert [name for name, each in net.state_dict().items() if each.dtype is not ttml.float32] == ["steps"]
    with pytest.raises(TypeError, match="weight_dtype"):
        net.to(ttml.bfloat8_b)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"mean": None}, "lacks mean"), ({"other": (1,)}, "has extra other"), ({"mean": (3,)}, "mean has shape")],
)
def test_loading_is_strict_and_changes_nothing_if_it_fails(change, message):
    net = Net()
    shapes = {name: tensor.shape for name, tensor in net.state_dict().items()} | change
    with pytest.raises(ValueError, match=message):
        net.load_state_dict({name: init.zeros()(shape) for name, shape in shapes.items() if shape})
    assert net.gain.tensor.to_numpy().all()


@given(st.lists(st.tuples(st.sampled_from(["append", "insert", "pop", "replace", "extend"]), st.integers(-3, 3))))
def test_a_module_list_behaves_as_a_list(edits):
    modules, plain = ModuleList(), []
    for edit, index in edits:
        layer = LinearLayer(1, 1, False)
        for each in modules, plain:
            if edit in ("pop", "replace") and -len(each) <= index < len(each):
                each.pop(index) if edit == "pop" else each.__setitem__(index, layer)
            elif edit == "insert":
                each.insert(index, layer)
            elif edit == "append":
                each.append(layer)
            else:
                each += [layer]
    assert list(modules) == plain and list(modules[1::2]) == plain[1::2] and all(each in modules for each in plain)
    expected = {f"{number}.weight": id(layer.weight.tensor) for number, layer in enumerate(plain)}
    assert {name: id(tensor) for name, tensor in modules.named_parameters()} == expected


def test_a_module_dict_behaves_as_a_dict():
    a, b = Net(), Net()
    modules = ModuleDict([("a", a)])
    modules.update({"b": b})
    assert list(modules.items()) == [("a", a), ("b", b)] and modules.get("c") is None and modules in {modules}
    modules.clear()
    assert not modules.parameters()


def test_mistakes():
    with pytest.raises(NotImplementedError, match="Net has no forward"):
        Net()(ones())
    with pytest.raises(TypeError, match="int is not a module"):
        ModuleList([1])
    with pytest.raises(TypeError, match="ndarray"):
        Parameter(np.ones(2))
    with pytest.raises(ValueError, match="0 inputs"):
        LinearLayer(0, 2)


def test_linear_layer(rng):
    layer, x = pickle.loads(pickle.dumps(LinearLayer(16, 3))).to(ttml.float32), rng.normal(size=(2, 1, 5, 16))
    weight, bias = (each.to_numpy() for each in layer.parameters().values())
    assert (weight.shape, bias.shape) == ((1, 1, 3, 16), (1, 1, 1, 3)) and 0.15 < abs(weight).max() <= 0.25
    np.testing.assert_allclose(layer(ttml.tensor(x)).to_numpy(), x @ weight[0, 0].T + bias, atol=1e-5)


def test_embedding():
    layer = Embedding(50, 40)
    table = layer.weight.tensor.to_numpy()
    assert table.std() == pytest.approx(0.02, rel=0.1)
    np.testing.assert_array_equal(layer(ttml.tensor([[[[7, 0]]]])).to_numpy(), table[:, :, [7, 0]])


@pytest.mark.parametrize("trained", [True, False])
def test_a_parameter_given_a_new_tensor_trains_as_it_did(trained):
    layer = ttml.modules.LinearLayer(2, 1)
    layer.weight.tensor.set_requires_grad(trained)
    layer.weight.tensor = ttml.ones(1, 1, 1, 2)
    layer(ttml.ones(1, 1, 1, 2)).backward()
    assert layer.parameters()["LinearLayer/weight"].is_grad_initialized() == trained
    with pytest.raises(TypeError, match="got a list"):
        layer.weight.tensor = [1.0, 1.0]
