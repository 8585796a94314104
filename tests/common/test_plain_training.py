from types import SimpleNamespace

import numpy as np
import pytest

import ttml
from ttml.common import muon_optimizer, profiler_utils, schedulers, trainer
from ttml.datasets.dataloader import token_batch
from ttml.models.llama import Llama, LlamaConfig
from ttml.trainers import SFTConfig, SFTTrainer

IDS = np.arange(400, dtype=np.uint32) % 7
MUON = {"type": "MuonWithAdamW", "muon": {"lr": 0.01}, "adamw": {"lr": "3e-3"}}


def llama(**changes):
    ttml.common.utils.set_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 32}
    return Llama(LlamaConfig(**sizes, **changes)).to(ttml.float32)


def train(model, optimizer, steps=5, **flags):
    cfg = SimpleNamespace(steps=steps, seq_len=8, batch_size=4, gradient_accumulation_steps=2, eval_every=2)
    return trainer.train(cfg, model, optimizer, IDS, **flags)


@pytest.mark.parametrize("shape", [(2, 1), (2, 2)])
def test_the_plain_loop_learns_alike_on_a_mesh(shape):
    def losses(use_tp=False, **flags):
        model = llama(use_tp=use_tp)
        return train(model, ttml.optimizers.create_optimizer({"lr": 0.01}, model.parameters()), use_tp=use_tp, **flags)

    alone, sampled = losses()
    assert alone[-1] < alone[0] - 0.5 and sampled == [alone[0], alone[1], alone[3]]
    ttml.open_device_mesh(ttml.Mesh(shape))
    try:
        assert trainer.get_batch_ttml(IDS, 8, 4, use_ddp=True)[0].shape == (2, 1, 1, 8)
        np.testing.assert_allclose(losses(use_tp=shape[1] > 1, use_ddp=True)[0], alone, 1e-4)
    finally:
        ttml.close_device_mesh()


def test_muon_takes_the_hidden_matrices_and_resumes_with_adamw(capsys):
    muon_optimizer.register()
    model = llama()
    optimizer = ttml.optimizers.create_optimizer(MUON, model.parameters())
    names = optimizer.muon_optimizer().get_param_groups()[0]["params"]
    assert {name.split("/")[-2] for name in names} == {"q_linear", "out_linear", "w1", "w2", "w3"}
    assert "kv_linear" in muon_optimizer.DEFAULT_ADAMW_MODULES
    optimizer.print_param_groups()
    assert "tok_emb" in capsys.readouterr().out.partition("MuonComposite")[2]
    optimizer.set_adamw_lr(2 * optimizer.adamw_optimizer().get_lr())
    optimizer.set_lr(0.02)
    assert (optimizer.get_lr(), optimizer.get_adamw_lr()) == pytest.approx((0.02, 0.006))
    train(model, optimizer, steps=2)

    twin = llama()
    twin.load_state_dict(model.state_dict())
    resumed = muon_optimizer.MuonWithAdamW(MUON, twin.parameters())
    resumed.set_state_dict(optimizer.get_state_dict())
    runs = []
    for pair in (model, optimizer), (twin, resumed):
        np.random.seed(1)
        runs.append(train(*pair)[0])
    assert runs[0] == runs[1] and runs[0][-1] < runs[0][0]
    with pytest.raises(ValueError, match="put lr in"):
        muon_optimizer.MuonWithAdamW({"lr": 0.1}, twin.parameters())


def test_a_schedule_moves_the_rates_of_muon_and_of_adamw():
    model = llama()
    optimizer = muon_optimizer.MuonWithAdamW(MUON, model.parameters())
    batch = token_batch(IDS[None, :8], IDS[None, 1:9])
    SFTTrainer(model, [batch], None, SFTConfig(max_steps=1, warmup_steps=4, save_interval=0), optimizer).train()
    assert (optimizer.get_lr(), optimizer.get_adamw_lr(), optimizer.get_steps()) == pytest.approx((0.0025, 7.5e-4, 1))

    resumed = muon_optimizer.MuonWithAdamW({}, model.parameters())
    resumed.set_state_dict(optimizer.get_state_dict())
    schedulers.StepScheduler(resumed, 1, 0.5).step()
    assert [group["lr"] for group in resumed.get_param_groups()] == pytest.approx([0.005, 0.0015])
    with pytest.raises(ValueError, match="1 values of lr for 2 groups"):
        resumed.set_group_lrs([0.1])


def test_markers_pass_their_operand_on():
    x = ttml.tensor([1.0])
    for marker in profiler_utils.profiler_marker_start, profiler_utils.profiler_marker_end:
        assert marker(x, "name", dump_results=True) is x and profiler_utils.profiler_marker(None, "name") is None
