import gc
import types

import numpy as np
import pytest

import ttml
from tests.device import training
from ttml import device
from ttml.device.runtime import dry
from ttml.device.runtime.context import current_device
from ttml.device.tensor.pool import pool


def in_use():
    return current_device.ledger.allocator().arenas[device.BufferType.DRAM].allocated


def profile_of_two_steps(build):
    gc.collect()
    model = build()
    optimizer = training.adamw(model)
    with device.profile() as profile:
        for _ in range(2):
            training.step(model, optimizer)
    return profile


@pytest.mark.parametrize("build", [training.nanogpt, training.llama])
def test_a_dry_run_has_the_real_runs_programs_and_peak(build):
    real = profile_of_two_steps(build)
    with device.dry_run():
        sized = profile_of_two_steps(build)
    assert sized.peak_dram_bytes == real.peak_dram_bytes > 0
    assert sized.programs == real.programs


def test_a_billion_parameters_take_no_host_memory():
    held = pool.held
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "vocab_size": 32000}
    with device.dry_run(), device.profile() as profile:
        model = training.llama(**sizes, num_attention_heads=32, max_position_embeddings=256)
        training.step(model, training.adamw(model), batch=1, context=256)
    count = sum(np.prod(each.shape) for each in model.parameters().values())
    assert count > 10**9
    assert 4 * 2 * count < profile.peak_dram_bytes < 5 * 2 * count  # weights, gradients and two moments
    assert pool.held <= held


def test_a_real_model_comes_out_of_a_dry_run_untouched():
    def weights_after(interlude):
        ttml.manual_seed(1)
        model = training.nanogpt()
        optimizer = training.adamw(model)
        training.step(model, optimizer)
        interlude(model, optimizer)
        training.step(model, optimizer)
        return {name: each.to_numpy() for name, each in model.parameters().items()}

    def dry_step(model, optimizer):
        with pytest.raises(RuntimeError, match="no values"), device.dry_run():
            training.step(model, optimizer)[0].item()

    np.testing.assert_equal(weights_after(dry_step), weights_after(lambda *_: None))


def test_a_real_model_is_counted_once_in_a_dry_run():
    model = training.nanogpt()
    optimizer = training.adamw(model)
    with device.profile():
        training.step(model, optimizer)
    gc.collect()
    before = in_use()
    with device.dry_run(), device.profile() as sized:
        training.step(model, optimizer)
    assert in_use() == before
    with device.profile() as real:
        training.step(model, optimizer)
    assert sized.peak_dram_bytes == real.peak_dram_bytes


def test_a_valueless_tensor_is_refused_afterwards(engine):
    real = device.from_numpy(np.ones((64, 64), np.float32))
    with device.dry_run(), device.dry_run():
        valueless = real + real
    assert not dry.active()
    assert valueless.shape == (64, 64)
    for use in (
        valueless.to_numpy,
        valueless.to_bytes,
        lambda: valueless + real,
        lambda: device.matmul(real, valueless),
    ):
        with pytest.raises(RuntimeError, match="made in a dry run"):
            use()
    assert (real + real).to_numpy().min() == 2


def test_a_frozen_model_keeps_its_weights():
    model = training.nanogpt()
    optimizer = training.adamw(model)
    before = {name: each.to_numpy() for name, each in model.parameters().items()}
    gc.freeze()
    try:
        with device.dry_run():
            training.step(model, optimizer)
        assert ttml.compare(lambda: training.step(model, optimizer), "default")["default"].gradients.keys() == {*before}
    finally:
        gc.unfreeze()
    np.testing.assert_equal({name: each.to_numpy() for name, each in model.parameters().items()}, before)


def test_a_table_that_a_module_builds_in_a_dry_run_is_built_again():
    class Shifted(ttml.modules.AbstractModuleBase):
        def __init__(self):
            super().__init__()
            self.table, self.by_length = None, {}

        def forward(self, x):
            if self.table is None:
                self.table = ttml.modules.Buffer(ttml.arange(3.0))
            return x + self.table.tensor + self.by_length.setdefault(3, ttml.ones(3))

    module, x = Shifted(), ttml.ones(3)
    with device.dry_run():
        module(x)
    assert module(x).tolist() == [2, 3, 4]


def test_a_table_on_a_plain_object_is_built_again():
    class Tables:
        def __init__(self):
            self.length, self.made = 0, []

        def get(self, length):
            if length > self.length:
                self.length = length
                self.made.append(ttml.arange(float(length)) * 2)
            return self.made[-1]

    module, counter = ttml.modules.ModuleBase(), types.SimpleNamespace(calls=0)
    module.parts = types.SimpleNamespace(tables=Tables(), counter=counter)
    with device.dry_run():
        module.parts.tables.get(3)
        counter.calls += 1
    assert (module.parts.tables.get(3).tolist(), counter.calls) == ([0, 2, 4], 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda x, loss: x.requires_grad_(False),
        lambda x, loss: x.register_hook(lambda grad: grad * 0),
        lambda x, loss: x.set_value(x.to(ttml.bfloat16).value),
        lambda x, loss: loss.backward(),
        lambda x, loss: ttml.autograd.AutoContext.get_instance().reset_graph(),
    ],
    ids=["freeze", "hook", "cast", "backward", "reset_graph"],
)
def test_a_real_graph_comes_out_of_a_dry_run_untouched(change):
    x = ttml.tensor([1.0, 2.0], requires_grad=True)
    loss = (x * x).sum()
    with device.dry_run():
        change(x, loss)
    loss.backward()
    assert (x.grad.dtype, x.grad.tolist()) == (ttml.float32, [2, 4])


def test_pytorchs_scheduler_comes_out_of_a_dry_run_untouched():
    from ttml.torch import optim

    schedule = optim.lr_scheduler.StepLR(optim.SGD([ttml.ones(1, requires_grad=True)], lr=1.0), 1)
    with device.dry_run():
        schedule.step()
    assert (schedule.last_epoch, schedule.get_last_lr()) == (0, [1.0])


def test_ctrl_c_does_not_cut_the_rollback_short(monkeypatch):
    x, undo, interrupts = ttml.ones(2), dry.Rollback.undo, [KeyboardInterrupt]

    def interrupted(rollback):
        if interrupts:
            raise interrupts.pop()
        undo(rollback)

    monkeypatch.setattr(dry.Rollback, "undo", interrupted)
    with pytest.raises(KeyboardInterrupt), device.dry_run():
        x += 1
    assert x.tolist() == [1, 1]
