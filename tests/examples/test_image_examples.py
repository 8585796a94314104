import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["train_mlp.py", "train_cnn.py"])
def test_classifiers_learn_the_generated_images(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--epochs", "1"])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    *words, accuracy = capsys.readouterr().out.splitlines()[-1].split()
    assert words == ["test", "accuracy"]
    assert float(accuracy) > 0.9
