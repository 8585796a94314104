from pathlib import Path

import pytest

from ttml import runner

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "arguments", "printed"),
    [("linear_regression.py", [], "slopes 2.00 -3.00 0.50 1.00"), ("train_llama.py", ["--steps", "2"], "loss")],
)
def test_tt_train_style_examples_use_only_what_tt_train_has(capsys, name, arguments, printed):
    imports = [line for line in (EXAMPLES / name).read_text("utf-8").splitlines() if line.startswith("import")]
    assert imports[0].startswith("import ttnn")
    outcome = runner.run(EXAMPLES / name, arguments, strict=True)
    assert (outcome.status, outcome.findings) == (0, [])
    assert printed in capsys.readouterr().out
