import json
import sys

import pytest

from benchmarks.outside import __main__ as outside
from benchmarks.outside.program import TTML_RUN, Program
from benchmarks.outside.pytorch import TorchProgram

LEARNS = "for loss in 3, 2, 1: print('loss', loss)"


@pytest.mark.parametrize(
    ("source", "verdict", "note"),
    [
        (LEARNS, "ran", ""),
        ("print('loss 1\\nloss 2')", "FAILED", "the loss did not fall"),
        ("pass", "FAILED", "the loss did not fall"),
        (f"{LEARNS}\nundefined", "excused", "its own"),
        (f"{LEARNS}\n1 / 0", "FAILED", "ZeroDivisionError: division by zero"),
        ("print('FAILED other\\nFAILED undefined'); exit(1)", "FAILED", "FAILED other"),
    ],
)
def test_verdicts(tmp_path, source, verdict, note):
    cells = [{"cell_type": "markdown", "source": ["Not Python"]}, {"cell_type": "code", "source": ["%magic\n", source]}]
    (tmp_path / "it.ipynb").write_text(json.dumps({"cells": cells}))
    program = Program("it", "clone", ".", ["it.ipynb"], loss=r"loss (\d)", excuses={"undefined": "its own"})
    result = program.run(tmp_path, [sys.executable], {}, 60)
    assert (result.verdict, result.note) == (verdict, note)


def test_a_clone_is_run_in_a_copy_and_an_absent_one_is_skipped(tmp_path, monkeypatch, capsys):
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "it.py").write_text(f"import ttnn\nopen('made', 'w')\n{LEARNS}")
    programs = [Program(clone, clone, ".", ["it.py"], loss=r"loss (\d)") for clone in ("here", "gone")]
    monkeypatch.setattr(outside, "LISTS", [lambda _: programs])
    assert outside.main([str(tmp_path), "--logs", str(tmp_path / "logs")]) == 0
    printed = capsys.readouterr().out
    assert "| here | ran | 3 to 1 |" in printed and "skipped: gone." in printed
    assert not (tmp_path / "here" / "made").exists()


def test_a_step_is_timed_apart_from_start_up_and_the_script_is_stopped(tmp_path):
    step = "time.sleep(0.05); torch.ones(1, requires_grad=True).sum().backward()"
    (tmp_path / "it.py").write_text(f"import time, torch\nwhile True: {step}")
    cost = TorchProgram("it", "clone", ".", ["it.py"], passes=2).cost(tmp_path, [*TTML_RUN, "--torch"], {}, 60)
    assert cost.step >= 0.1 and cost.start_up >= 0.3 and cost.memory > 10e6
