import json
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

import ttml
from tests.pretrained.tiny import write_tokenizer
from ttml import trainers
from ttml.common.data import CharTokenizer
from ttml.pretrained import load_tokenizer
from ttml.trainers import grpo_trainer

ROWS = [{"prompt": "01"[row % 2], "wanted": "32"[row % 2]} for row in range(64)]
CONFIG = trainers.GRPOConfig(0.2, 8, 1, 2, 1, "", False, 1, 4, 1.0, 2, 4, 0)


class Table(grpo_trainer.GRPOCompleter):
    """Draws one or two tokens from the row of logits that the prompt names."""

    model = None
    tokenizer = SimpleNamespace(
        encode=lambda text: list(map(int, text)),
        decode=lambda ids, skip_special_tokens=False: "".join(map(str, ids)),
        save_pretrained=lambda folder: Path(folder, "tokenizer.json").touch(),
        eos_token_id=0,
        pad_token_id=None,
    )

    def __init__(self, mapper=None):
        self.model = ttml.modules.Embedding(2, 4, ttml.init.zeros()).to(ttml.float32)
        self.rng, self.mapper = np.random.default_rng(0), mapper

    def chances(self):
        powers = np.exp(self.model.weight.tensor.to_numpy()[0, 0].astype(np.float64))
        return powers / powers.sum(1, keepdims=True)

    def generate(self, prompts):
        self.made = [
            self.rng.choice(4, 1 + n % 2, p=self.chances()[row]).tolist() for (row,) in prompts for n in range(4)
        ]
        return self.made

    def generate_str(self, prompt_strs):
        raise NotImplementedError

    def compute_nlog_probs(self, prompts, completions):
        def upload(rows, dtype):
            return ttml.Tensor.from_numpy(np.array(rows, dtype), mapper=self.mapper)

        logits = self.model(upload([[[each * 2]] for each in prompts], np.uint32))
        targets = upload([(each * 2)[:2] for each in completions], np.uint32)
        losses = ttml.ops.loss.cross_entropy_loss(logits, targets, ttml.ops.ReduceType.NONE)
        return losses.reshape(-1, 2), upload([[1, len(each) - 1] for each in completions], np.float32)


def reward(completions, wanted):
    return [text.count(token) / len(text) for text, token in zip(completions, wanted, strict=True)]


def train(completer, callbacks=(), **changes):
    optimizer = {"type": "SGD", "lr": 4.0}
    trainers.GRPOTrainer(completer, ROWS, replace(CONFIG, **changes), reward, optimizer, callbacks).train()
    return completer


@pytest.mark.parametrize("chips", [1, 2])
def test_two_steps_on_a_round_follow_the_clipped_objective(chips):
    mapper = ttml.open_device_mesh(ttml.Mesh((chips, 1))).axis_mapper("dp", 0)
    try:
        completer = train(Table(mapper), num_iterations=2, per_device_train_batch_size=8 // chips)
        actual = completer.model.weight.tensor.to_numpy()[0, 0]
    finally:
        ttml.close_device_mesh()
    texts = map(Table.tokenizer.decode, completer.made)
    rewards = np.reshape(reward(texts, [row["wanted"] for row in ROWS[:4] for _ in range(4)]), (4, 4))
    logits, clipped = np.zeros((2, 4)), 0
    for _ in range(2):
        chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        for n, advantage in enumerate((rewards - rewards.mean(1, keepdims=True)).ravel()):
            row, tokens = n // 4 % 2, completer.made[n]
            for token in tokens:
                if ((ratio := chances[row, token] / 0.25) - 1) * np.sign(advantage) > 0.2:
                    clipped += 1
                else:
                    logits[row] += 4.0 * advantage * ratio * (np.eye(4)[token] - chances[row]) / len(tokens) / 16
    assert clipped
    np.testing.assert_allclose(actual, logits, atol=1e-5)


def test_the_reward_rises_and_steps_are_reported_and_saved(tmp_path):
    steps, saved = [], []
    watcher = SimpleNamespace(
        on_step_end=lambda trainer, step, **metrics: steps.append(metrics),
        on_save=lambda trainer, step, path: saved.append(Path(path)),
    )
    changes = {"prompts_to_train": 999, "warmup_steps": 2, "checkpointing": True, "checkpoint_interval": 8}
    completer = train(Table(), [watcher], output_dir=str(tmp_path), **changes)
    assert [each["lr"] for each in steps] == [2, *[4] * 15] and steps[0]["mean_completion_len"] == 1.5
    assert steps[-1]["reward_mean"] > 0.7 > steps[0]["reward_mean"]
    assert saved == [tmp_path / "checkpoints" / f"grpo_step_{step}" for step in (8, 16)]
    assert json.loads((saved[1] / "trainer_state.json").read_text())["global_step"] == 16
    (weights,) = load_file(saved[1] / "model.safetensors").values()
    np.testing.assert_array_equal(weights, completer.model.weight.tensor.to_numpy())


def test_several_ranks_are_refused(monkeypatch):
    monkeypatch.setattr(grpo_trainer.mpi, "world", lambda: grpo_trainer.mpi.World(size=2))
    with pytest.raises(RuntimeError, match="2 MPI ranks"):
        train(Table())


def test_configs():
    section = {key.replace("per_device_train", "micro"): value for key, value in asdict(CONFIG).items()}
    assert trainers.get_grpo_config({"training_config": {"grpo_config": section}}) == CONFIG
    with pytest.raises(ValueError, match="no grpo_config"):
        trainers.get_grpo_config({})
    for changes, message in [
        ({"num_generations": 3}, "multiple of num_generations, 3"),
        ({"prompts_to_train": 6}, "multiple of 4"),
        ({"num_generations": 2, "prompts_to_train": 8}, "32 completions, not 2 for each of 8"),
        ({"num_iterations": 0}, "num_iterations is 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(Table(), **changes)


@pytest.mark.parametrize("kind", ["characters", "pretrained"])
def test_ttmls_own_tokenizers_serve_and_are_saved(tmp_path, kind):
    completer, texts = Table(), []
    if kind == "characters":
        completer.tokenizer, load = CharTokenizer("abc"), CharTokenizer.load
    else:
        completer.tokenizer, load = load_tokenizer(write_tokenizer(tmp_path)), load_tokenizer
    completer.generate = lambda prompts: [[0, 3]] * 16  # a special token, and a character
    completer.tokenizer.encode = lambda text: [int(text)]

    def keep(completions):
        texts.extend(completions)
        return [0.0] * len(completions)

    config = replace(CONFIG, checkpointing=True, output_dir=str(tmp_path))
    trainers.GRPOTrainer(completer, ROWS, config, keep, {"type": "SGD"}).train()
    assert set(texts) == {load(tmp_path / "checkpoints" / "grpo_step_1").decode([3])}


def test_completions_are_drawn_without_dropout():
    completer, modes = Table(), []
    generate = completer.generate
    completer.generate = lambda prompts: modes.append(completer.model.training) or generate(prompts)
    train(completer, prompts_to_train=8)
    assert modes == [False, False]
