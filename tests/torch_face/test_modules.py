"""`nn.Module`, and ttml's tools on a model made of it."""

import copy

import pytest

import ttml
import ttml.torch as torch
from ttml import checkpointing, device
from ttml.datasets import Batch
from ttml.torch import nn
from ttml.trainers import SFTConfig, SFTTrainer


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4))
        self.frozen = nn.Parameter(torch.ones(4), requires_grad=False)
        self.plain = torch.ones(4)
        self.register_buffer("later", None)
        self.register_buffer("scratch", torch.zeros(1), persistent=False)
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh())
        self.head = nn.Linear(4, 4, bias=False)
        self.head.weight = self.body[0].weight

    def forward(self, x):
        return self.head(self.body(x * self.scale * self.frozen))


def test_only_parameters_buffers_and_modules_register():
    net = Net()
    net.later = torch.zeros(2)
    assert [name for name, _ in net.named_parameters()][:3] == ["scale", "frozen", "body.0.weight"]
    assert [name for name, _ in net.named_buffers(recurse=False)] == ["scratch", "later"]
    assert {"later", "head.weight"} <= net.state_dict().keys() and "scratch" not in net.state_dict()
    assert type(net.scale) is torch.Tensor and not net.frozen.requires_grad
    assert isinstance(net.scale, nn.Parameter) and not isinstance(net.scale.detach(), nn.Parameter)
    with pytest.raises(TypeError, match="must be a Parameter"):
        net.scale = net.scale * 2
    net._modules["head"] = nn.Identity()
    del net.scale
    assert isinstance(net.head, nn.Identity) and next(net.parameters()) is net.frozen


def test_a_deep_copy_is_independent_and_keeps_its_ties():
    net = Net()
    twin, state = copy.deepcopy(net), copy.deepcopy(net.state_dict())
    nn.init.zeros_(net.head.weight)
    assert twin.head.weight is twin.body[0].weight and isinstance(twin.scale, nn.Parameter)
    assert twin.head.weight.any() and not net.state_dict()["body.0.weight"].any()
    net.load_state_dict(state)
    assert torch.equal(net.head.weight, twin.head.weight)


def test_a_state_that_does_not_fit_changes_nothing():
    net = Net()
    with pytest.raises(RuntimeError, match=r"(?s)size mismatch for frozen.*Missing key.*Unexpected key\(s\): extra"):
        net.load_state_dict({"scale": torch.zeros(4), "frozen": torch.zeros(5), "extra": torch.zeros(1)})
    assert net.scale.all()
    assert "frozen" in net.load_state_dict({"scale": torch.zeros(4)}, strict=False).missing_keys
    assert not net.scale.any()


def test_a_users_own_optimizer_trains_under_a_schedule():
    class SignDescent(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @torch.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                for each in group["params"]:
                    self.state[each]["moved"] = each.grad.sign()
                    each.add_(self.state[each]["moved"], alpha=-group["lr"])

    weight = nn.Parameter(torch.tensor([4.0, -4.0]))
    optimizer = SignDescent([weight], 1)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for _ in range(3):
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()
        schedule.step()
    assert weight.tolist() == [2.25, -2.25]
    assert optimizer.state_dict()["state"][0]["moved"].tolist() == [1, -1]


def test_small_updates_of_bfloat16_weights_add_up():
    weight = nn.Parameter(torch.ones(4096).bfloat16())
    optimizer = torch.optim.SGD([weight], 1e-4)
    for _ in range(100):
        weight.grad = torch.ones_like(weight)
        optimizer.step()
    assert weight.float().mean().item() == pytest.approx(0.99, abs=1e-3)


def training_step(net):
    optimizer, x = torch.optim.Adam(net.parameters()), torch.randn(8, 4)

    def step():
        optimizer.zero_grad()
        loss = (net(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def test_a_profile_names_the_modules():
    with device.profile() as profile:
        training_step(Net())()
    assert {"Net/body/1", "Net/head", "optimizer"} <= {each.module for each in profile.programs}


def test_a_dry_run_and_compare_leave_the_model_as_it_was():
    net, twin = (torch.manual_seed(0) and Net() for _ in range(2))
    step, twins_step = (torch.manual_seed(0) and training_step(each) for each in (net, twin))
    step(), twins_step()
    with device.dry_run():
        step()
    assert ttml.compare(step)["default"].gradients["Net/scale"] < 1e-4
    step(), twins_step()
    assert all(map(torch.equal, net.state_dict().values(), twin.state_dict().values()))


def test_gradcheck_takes_a_model():
    assert ttml.autograd.gradcheck(Net(), [torch.randn(5, 4)])


def test_a_checkpoint_holds_parameters_and_buffers(tmp_path):
    net, other = Net(), Net()
    training_step(net)()
    checkpointing.save_checkpoint(tmp_path / "net", model_params=net.parameters())
    checkpointing.load_checkpoint(tmp_path / "net", other.parameters())
    assert all(map(torch.equal, net.state_dict().values(), other.state_dict().values()))


def test_the_trainer_takes_a_model(tmp_path):
    net, x = Net(), torch.randn(16, 4)
    before = nn.functional.mse_loss(net(x), x).item()
    config = SFTConfig(20, learning_rate=0.03, checkpoint_dir=str(tmp_path), disable_progress_bar=True)
    SFTTrainer(net, [Batch(x, x)], None, config, compute_loss_func=lambda y, batch: (y - x).square().mean()).train()
    assert nn.functional.mse_loss(net(x), x).item() < before / 2
