"""Tiny runs, shared by the tests of the trainer, the checkpoints and the commands."""

import pytest
from safetensors.numpy import load_file

from ttml.trainers import read_metrics
from ttml.trainers.app.metrics import Plotter

TEXT = "".join(f"Ligne {n}: le café est {'chaud' if n % 3 else 'très froid'}.\n" for n in range(60))


def tiny(corpus, model_type="gpt2", dropout=0.1, **training):
    """A config whose steps take milliseconds. Its schedule does not depend on `max_steps`."""
    return {
        "training_config": {
            "data_path": str(corpus),
            "batch_size": 8,
            "max_steps": 8,
            "eval_every": 4,
            "scheduler_type": "warmup_cosine",
            "warmup_steps": 2,
            "lr_schedule_steps": 100,
            "use_clip_grad_norm": True,
            "validation_tokens": 256,
            "optimizer": {"lr": 3e-3},
            **training,
        },
        "transformer_config": {
            "model_type": model_type,
            "num_blocks": 1,
            "num_heads": 4,
            "num_groups": 4,
            "embedding_dim": 32,
            "intermediate_dim": 64,
            "max_sequence_length": 32,
            "dropout_prob": dropout,
        },
        "eval_config": {"sample_tokens": 0},
    }


def losses(folder):
    return [record["loss"] for record in read_metrics(folder)]


def saved_bits(folder):
    """Every weight and optimizer moment."""
    return {name: array.tobytes() for name, array in load_file(folder / "model.safetensors").items()}


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """A text file, with the test in a folder of its own and the slow plotting libraries off."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Plotter, "is_available", staticmethod(lambda: False))
    path = tmp_path / "my corpus.txt"
    path.write_text(TEXT, "utf-8")
    return path
