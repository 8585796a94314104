import functools
import math
import os
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import ANY

import numpy as np
import pytest

import ttml
from ttml.common.data import get_batch
from ttml.common.utils import set_seed
from ttml.datasets import FixedWindows, InMemoryDataloader, RandomWindows, causal_lm_collate_fn, sft_collate_fn
from ttml.datasets.dataloader import token_batch
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig
from ttml.modules import AbstractModuleBase, LoraConfig, Parameter
from ttml.trainers import SFTConfig, SFTTrainer, TrainerCallback

IDS = np.arange(400) % 7


class Line(AbstractModuleBase):
    """Its loss is `weight * x`, so its gradient is `x`."""

    def __init__(self):
        self.weight = Parameter(ttml.tensor([[0.0]], requires_grad=True))

    def forward(self, x):
        return self.weight.tensor * x


def line_trainer(inputs, optimizer, trainer_options=None, **config):
    batches = [ttml.datasets.Batch(ttml.tensor([[x]]), ttml.tensor([[0]])) for x in inputs]
    config = SFTConfig(**{"save_interval": 0, "log_interval": 0, **config})
    return SFTTrainer(
        Line(), batches, batches, config, optimizer, compute_loss_func=lambda y, batch: y, **trainer_options or {}
    )


def gpt_trainer(loader=None, dropout=0.0, trainer_options=None, **config):
    set_seed(1)
    model = NanoGPT(NanoGPTConfig(vocab_size=32, block_size=32, n_embd=32, n_layer=1, n_head=4, dropout=dropout))
    config = SFTConfig(**{"save_interval": 0, "log_interval": 0, "learning_rate": 1e-2, **config})
    return SFTTrainer(model, loader or RandomWindows(IDS, 32, 8, seed=0), None, config, **trainer_options or {})


def weights(trainer):
    return {name: tensor.to_numpy().tobytes() for name, tensor in trainer.parameters.items()}


class Log(TrainerCallback):
    def __init__(self):
        self.calls = []
        for hook in (name for name in dir(TrainerCallback) if name.startswith("on_")):
            setattr(self, hook, lambda trainer, *details, hook=hook: self.calls.append((hook, *details)))

    def rates(self):
        return [call[3] for call in self.calls if call[0] == "on_step_end"]


def test_the_first_step_uses_the_warm_up_rate():
    trainer = line_trainer([1.0], {"type": "SGD"}, max_steps=1, warmup_steps=4, learning_rate=1.0)
    trainer.train()
    assert trainer.model.weight.tensor.item() == -0.25


def test_accumulated_gradients_are_averaged_and_then_clipped_once():
    for inputs, expected in ([8.0, -7.0], -0.5), ([8.0, -2.0], -1.0):  # clipping each batch would give 0
        trainer = line_trainer(
            inputs, {"type": "SGD", "lr": 1.0}, max_steps=1, gradient_accumulation_steps=2, max_grad_norm=1.0
        )
        trainer.train()
        assert trainer.model.weight.tensor.item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0.5, 0.5]), ({"lr_lambda": lambda t: t + 1}, [0.5, 1.0]), ({"lr_schedule": lambda t: t / 4}, [0, 0.25])],
)
def test_schedules(options, expected):
    log = Log()
    line_trainer([1.0], {"type": "SGD", "lr": 0.5}, {"callbacks": [log], **options}, max_steps=2).train()
    assert log.rates() == expected


def test_callbacks_hear_of_everything_in_order(tmp_path):
    log, intervals = Log(), {"eval_interval": 2, "save_interval": 2, "checkpoint_dir": str(tmp_path)}
    line_trainer([2.0], {"type": "SGD", "lr": 1.0}, {"callbacks": [log]}, max_steps=2, **intervals).train()
    assert log.calls == [
        ("on_train_begin",),
        ("on_after_forward", ANY, 0.0),
        ("on_after_backward", ANY),
        ("on_before_optimizer_step",),
        ("on_step_end", 1, 0.0, 1.0),
        ("on_after_forward", ANY, -4.0),
        ("on_after_backward", ANY),
        ("on_before_optimizer_step",),
        ("on_step_end", 2, -4.0, 1.0),
        ("on_eval_end", 2, -8.0),
        ("on_save", 2, str(tmp_path / "step_2.safetensors")),
        ("on_train_end",),
    ]


def test_a_loss_that_is_not_finite_stops_before_the_update():
    trainer = line_trainer([1.0, math.nan], {"type": "SGD", "lr": 1.0}, max_steps=5)
    with pytest.raises(FloatingPointError, match="nan at step 2"):
        trainer.train()
    assert trainer.model.weight.tensor.item() == -1


def test_an_empty_loader_is_an_error_and_not_a_hang():
    with pytest.raises(ValueError, match="gave no batches"):
        line_trainer([], None).train()


def test_a_model_learns_and_its_norm_gains_move():
    trainer = gpt_trainer(max_steps=30)
    trainer.train()
    assert trainer.metrics["loss"] < 0.5 * math.log(7)
    assert all((tensor.to_numpy() != 1).any() for name, tensor in trainer.parameters.items() if "gamma" in name)


def test_validation_is_the_mean_over_tokens_without_dropout():
    trainer = gpt_trainer(dropout=0.5)
    uneven, whole = (trainer.evaluate(FixedWindows(IDS, 32, rows)) for rows in (8, 12))
    assert uneven == pytest.approx(whole, rel=1e-5)
    assert trainer.model.training


def test_only_unmasked_tokens_count():
    trainer = gpt_trainer()
    examples = [{"input_ids": [1, 2, 3], "labels": [-100, 3, 4]}, {"input_ids": [5], "labels": [6]}]
    loader = InMemoryDataloader(examples, functools.partial(sft_collate_fn, max_seq_len=32, pad_token_id=0), 2)
    logits = trainer.model(next(iter(loader)).input_ids).to_numpy()[:, 0].astype(np.float64)
    surprise = np.log(np.exp(logits).sum(-1, keepdims=True)) - logits
    assert trainer.evaluate(loader) == pytest.approx(surprise[[0, 0, 1], [1, 2, 0], [3, 4, 6]].mean(), rel=1e-5)


def test_gradient_checkpointing_changes_no_bit():
    trainers = [
        functools.partial(gpt_trainer, dropout=0.2, max_steps=2, gradient_checkpointing=on) for on in (False, True)
    ]
    results = []
    for make in trainers:
        trainer = make()
        with ttml.device.profile() as profile:
            trainer.train()
        results.append((weights(trainer), len(profile.programs)))
    assert results[0][0] == results[1][0]
    assert results[0][1] < results[1][1]


def test_lora_trains_only_the_adapters():
    trainer = gpt_trainer(trainer_options={"peft_config": LoraConfig(target_modules=["qkv"])}, max_steps=2)
    before = weights(trainer)
    trainer.train()
    assert {name.rpartition("/")[2] for name, bits in weights(trainer).items() if bits != before[name]} == {
        "lora_A",
        "lora_B",
    }


def test_precision_makes_float32_weights():
    trainer = gpt_trainer(trainer_options={"precision": {"master_dtype": "float32"}})
    assert {tensor.dtype for tensor in trainer.parameters.values()} == {ttml.float32}


def test_a_plain_generator_of_random_batches_resumes_exactly(tmp_path):
    def trainer(steps):
        endless = (token_batch(*get_batch(IDS, 32, 8)) for _ in iter(int, 1))
        return gpt_trainer(endless, dropout=0.2, max_steps=steps, save_interval=5, checkpoint_dir=str(tmp_path))

    straight = trainer(10)
    straight.train()
    resumed = trainer(10)
    resumed.load_checkpoint(tmp_path / "step_5.safetensors")
    resumed.train()
    assert weights(resumed) == weights(straight)


def test_progress_is_plain_lines_off_a_terminal_and_a_bar_on_one(capsys, monkeypatch):
    line_trainer([1.0], None, max_steps=4, log_interval=2, eval_interval=0).train()
    assert [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()] == ["step 2/4", "step 4/4"]
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    line_trainer([1.0], None, max_steps=4, log_interval=2).train()
    printed = capsys.readouterr()
    assert not printed.out
    assert "4/4" in printed.err
    assert "val loss" in printed.err


def sft_loader(examples, batch_size, max_seq_len=32, **options):
    collate = functools.partial(sft_collate_fn, max_seq_len=max_seq_len, pad_token_id=0)
    return InMemoryDataloader(examples, collate, batch_size, **options)


@pytest.mark.parametrize("own_loss", [False, True])
def test_accumulating_examples_of_2_and_30_labels_gives_one_batch_s_gradient(engine, own_loss):
    def mean_over_labels(logits, batch):
        each = ttml.ops.loss.cross_entropy_loss(logits, batch.labels, ttml.ops.ReduceType.NONE)
        return (each * batch.loss_mask).sum() / batch.loss_mask.sum()

    def gradient(batch_size):
        options = {"precision": {"master_dtype": "float32"}, "compute_loss_func": own_loss and mean_over_labels}
        trainer = gpt_trainer(trainer_options=options)
        examples = [{"input_ids": IDS[:length], "labels": IDS[1 : length + 1]} for length in (2, 30)]
        trainer.compute_gradients(list(sft_loader(examples, batch_size)))
        return np.concatenate([each.grad.to_numpy().ravel() for each in trainer.parameters.values()])

    np.testing.assert_allclose(gradient(1), gradient(2), atol=1e-5)


LONG_PROMPT = {"input_ids": [1, 2, 3, 4, 5], "labels": [-100, -100, -100, 5, 6]}


@pytest.mark.filterwarnings("ignore:.*lost every label")
def test_examples_that_lose_their_labels_are_counted_and_make_no_step(capsys):
    short = {"input_ids": [1, 2], "labels": [2, 3]}
    mixed, clean = (gpt_trainer(sft_loader(each, 1, 3), max_steps=3) for each in ([LONG_PROMPT, short] * 2, [short]))
    mixed.train()
    assert "2 examples lost every label" in capsys.readouterr().err
    clean.train()
    assert (mixed.metrics, weights(mixed)) == (clean.metrics, weights(clean))
    with pytest.raises(ValueError, match="all 3 examples of train_dataloader lost every label"):
        gpt_trainer(sft_loader([LONG_PROMPT] * 3, 1, 3)).train()
    with pytest.raises(ValueError, match="all 3 examples of eval_dataloader lost every label"):
        clean.evaluate(sft_loader([LONG_PROMPT] * 3, 1, 3))


class Shuffled:
    def __iter__(self):
        return (token_batch(IDS[None, at : at + 8], IDS[None, at + 1 : at + 9]) for at in np.random.permutation(7))


@pytest.mark.parametrize(
    "loader",
    [
        Shuffled,
        lambda: InMemoryDataloader([{"input_ids": [n, n + 1]} for n in range(7)], causal_lm_collate_fn, 1, True),
    ],
)
def test_a_loader_that_shuffles_without_a_seed_resumes_exactly(tmp_path, loader):
    def trainer(seed):
        np.random.seed(seed)
        return gpt_trainer(loader(), max_steps=9, save_interval=3, checkpoint_dir=str(tmp_path))

    (straight := trainer(0)).train()
    (resumed := trainer(1)).load_checkpoint(tmp_path / "step_3.safetensors")
    resumed.train()
    assert weights(resumed) == weights(straight)


def test_the_clock_saves_between_intervals_and_keeps_only_its_latest(tmp_path, monkeypatch):
    seen = []

    class Slow(TrainerCallback):
        def on_step_end(self, trainer, step, loss, lr):
            seen.append(sorted(path.stem for path in tmp_path.glob("*.safetensors")))

    trainer = line_trainer([1.0], None, {"callbacks": [Slow()]}, max_steps=8, save_interval=500, checkpoint_dir="~")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("ttml.trainers.sft_trainer.time", SimpleNamespace(monotonic=lambda: 31.0 * trainer.step))
    trainer.train()
    assert seen == [[]] * 3 + [["step_3"]] * 3 + [["step_6"]] * 2
    assert sorted(os.listdir(tmp_path)) == ["step_8.pkl", "step_8.safetensors"]


def test_a_subclass_s_overrides_are_used():
    class Own(SFTTrainer):
        def _compute_loss(self, batch):
            return super()._compute_loss(batch) * 2

        def _lr_schedule(self, step):
            return 0.25

        def _eval(self):
            return 7.0

        def _save_checkpoint(self):
            self.saved = self._optimizer.get_lr()

    class Once:
        calls = 0

        def on_step_end(self, trainer, *_):
            self.calls += 1
            trainer.remove_callback(self)

    plain, once = line_trainer([1.0], None), [Once(), Once()]
    config, loader = SFTConfig(max_steps=2, disable_progress_bar=True), plain.train_dataloader
    trainer = Own(Line(), loader, loader, config, {"type": "SGD"}, None, None, once, plain.compute_loss_func)
    trainer.train()
    assert (trainer.model.weight.tensor.item(), trainer.metrics["val_loss"], trainer.saved) == (-1, 7, 0.25)
    assert [each.calls for each in once] == [1, 1]


def test_a_script_may_save_and_load_in_its_own_way(tmp_path):
    options = {
        "checkpoint_saver": lambda trainer, path: Path(path).write_text(str(trainer.step)),
        "checkpoint_loader": lambda trainer, path: int(Path(path).read_text()),
    }
    config = {"save_interval": 1, "checkpoint_dir": str(tmp_path / "new"), "checkpoint_prefix": "a"}
    line_trainer([1.0], None, options, max_steps=1, **config).train()
    resumed = line_trainer([1.0, 5.0], {"type": "SGD", "lr": 1.0}, options, max_steps=2)
    assert resumed.load_checkpoint(tmp_path / "new" / "a_step_1.pkl") == 1
    resumed.train()
    assert resumed.model.weight.tensor.item() == -5


def test_a_subclass_may_have_batches_of_its_own_kind():
    class OnPairs(SFTTrainer):
        def _compute_loss(self, batch):
            return self.model(batch["chosen"] - batch["rejected"])

    pairs = [{"chosen": ttml.tensor([[3.0]]), "rejected": ttml.tensor([[1.0]])}]
    trainer = OnPairs(Line(), pairs, pairs, SFTConfig(max_steps=1, save_interval=0), {"type": "SGD", "lr": 1.0})
    trainer.train()
    assert trainer.metrics["val_loss"] == -4
