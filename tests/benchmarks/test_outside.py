import json
import sys

import pytest

from benchmarks.outside import __main__ as outside
from benchmarks.outside.program import Program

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
