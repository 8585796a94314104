import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from examples import train_nanogpt

ROOT = Path(__file__).parents[2]
STRICTLY = ("-m", "ttml", "run", "--strict")


def last_lines(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [line.split() for line in done.stdout.splitlines()[-2:]]


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text("être ou ne pas être, telle est la question. " * 60, "utf-8")
    return str(path)


@pytest.mark.parametrize(
    "command", [("-m", "examples.train_nanogpt"), (*STRICTLY, "examples/train_llama.py")], ids=["nanogpt", "llama"]
)
def test_language_models_beat_a_uniform_guess(command, corpus):
    *words, loss = last_lines(*command, "--data", corpus, "--steps", "15")[-1]
    assert words == ["val", "loss"] and float(loss) < math.log(17)


def test_linear_regression_finds_the_line():
    slopes, intercept = last_lines(*STRICTLY, "examples/linear_regression.py")
    assert list(map(float, slopes[1:] + intercept[1:])) == pytest.approx([2, -3, 0.5, 1, 1.5], abs=0.05)


@pytest.mark.parametrize("length", [2, 65, 1000])
def test_validation_weighs_every_held_out_character_once(length):
    ids = np.arange(length) ** 2.0
    assert train_nanogpt.validation_loss(ids, lambda _, targets: targets.mean()) == pytest.approx(ids[1:].mean())


def test_a_short_corpus_is_refused(tmp_path):
    (tmp_path / "short.txt").write_text("x" * 72)
    with pytest.raises(ValueError, match="only 72 characters"):
        train_nanogpt.load(tmp_path / "short.txt")
