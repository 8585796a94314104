import random

import numpy as np
import pytest

import ttml
from ttml.common import data, performance, utils
from ttml.common.config import DeviceConfig, TrainingConfig
from ttml.common.model_factory import TransformerModelFactory

SIZES = {"num_blocks": 1, "num_heads": 2, "num_groups": 1, "embedding_dim": 64, "vocab_size": 68}


def test_set_seed_reaches_every_generator():
    def draws(seed):
        utils.set_seed(seed)
        seeds = ttml.autograd.AutoContext.get_instance().next_seed()
        return random.random(), np.random.rand(), seeds, ttml.init.normal()((8,)).to_numpy().tolist()

    assert draws(1) == draws(1)
    assert all(one != other for one, other in zip(draws(1), draws(2), strict=True))


def test_masks_and_tiles():
    assert [utils.round_up_to_tile(size) for size in (0, 1, 32, 68)] == [0, 32, 32, 96]
    assert utils.build_causal_mask(2).tolist() == [[[[1, 0], [1, 1]]]]
    assert utils.build_causal_mask(2, device=True).dtype is ttml.bfloat16
    assert utils.build_logits_mask(2, 3, ttml.float32).to_numpy().tolist() == [[[[0, 0, 1e4]]]]


def test_no_grad_decorates():
    x = ttml.tensor([1.0], requires_grad=True)
    assert not utils.no_grad()(lambda: x * 2)().requires_grad


@pytest.mark.parametrize(
    "config",
    [{"lr": "5e-1"}, {"training_config": {"optimizer": {"lr": 0.5}}}, {"training_config": {"learning_rate": 0.5}}],
)
def test_create_optimizer_takes_a_block_a_config_or_flat_keys(config):
    optimizer = utils.create_optimizer(ttml.modules.LinearLayer(2, 2), config)
    assert (optimizer.get_name(), optimizer.get_lr()) == ("AdamW", 0.5)


def test_summary_lists_and_counts(capsys):
    utils.summary(ttml.modules.LinearLayer(100, 20))
    *names, total = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in names] == ["LinearLayer/bias", "LinearLayer/weight"]
    assert total == "2,020 parameters, 2,020 trainable"


def test_initialize_device_opens_the_mesh():
    config = {"device_config": {"mesh_shape": [1, 2], "enable_ddp": True}}
    one_chip = performance.get_available_device_memory_in_bytes()
    utils.initialize_device(config)
    try:
        assert ttml.mesh() == utils.build_mesh(DeviceConfig(config))
        loss = ttml.Tensor.from_numpy(np.array([1, 4], np.float32), mapper=ttml.mesh().axis_mapper("dp", 0))
        assert utils.get_loss_over_devices(loss) == 2.5
        assert performance.get_available_device_memory_in_bytes() == 2 * one_chip
    finally:
        ttml.close_device_mesh()
    assert one_chip == pytest.approx(12 * 2**30, rel=0.01)


@pytest.mark.parametrize(("kind", "name", "tied"), [("gpt2", "NanoGPT", False), ("llama", "Llama", True)])
def test_the_factory_builds_the_one_model_of_each_kind(kind, name, tied):
    model = TransformerModelFactory({"transformer_config": {"model_type": kind, **SIZES}}).create_model()
    assert (type(model).__name__, model.fc.weight.tensor.shape) == (name, (1, 1, 96, 64))
    assert (model.tok_emb.weight.tensor is model.fc.weight.tensor) == tied


def test_data_is_found_under_the_runtime_root_and_split_nine_to_one(tmp_path, monkeypatch):
    monkeypatch.setenv("TT_METAL_RUNTIME_ROOT", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="char-rnn"):
        data.load_shakespeare_text()
    (tmp_path / "tt-train/data").mkdir(parents=True)
    (tmp_path / "tt-train/data/shakespeare.txt").write_text("abcdefghijklmnopqrst")
    train, validation, vocab_size, decode = data.prepare_data({})
    assert (len(train), decode(validation), vocab_size) == (18, "st", 32)
    inputs, targets = data.get_batch(train, 17, 2)
    assert (inputs.dtype, inputs.tolist(), targets.tolist()) == (
        np.uint32,
        [[*range(1, 18)]] * 2,
        [[*range(2, 19)]] * 2,
    )


@pytest.mark.parametrize(("card", "tflops"), [("n150", 64), ("p150", 148.5)])
def test_peak_tflops(card, tflops):
    with ttml.device.configure(card=card):
        assert performance.get_device_peak_tflops_bf16() == pytest.approx(tflops)


def test_the_meter_counts_the_steps_between_its_times(monkeypatch):
    monkeypatch.setattr(performance.time, "perf_counter", iter([0, 10, 12, 14]).__next__)
    meter = performance.PerformanceMeter(TrainingConfig({}), window_size=2)
    for _ in range(4):
        meter.step()
    monkeypatch.undo()
    assert meter.get_metrics() == (32, 32 * 128)
