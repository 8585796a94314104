import runpy
from pathlib import Path


def test_the_network_finds_the_known_solution(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pinn.py"), run_name="__main__")
    *words, error = capsys.readouterr().out.splitlines()[-1].split()
    assert words == ["largest", "error"]
    assert float(error) < 1e-2
