import subprocess
import sys

import pytest

from ttml import cli, runner


@pytest.fixture
def script(tmp_path):
    def write(source, name="script.py"):
        (tmp_path / name).write_text(source, "utf-8")
        return str(tmp_path / name)

    return write


def test_a_script_gets_ttnn_its_arguments_and_its_neighbours(script, capsys):
    script("ANSWER = 42", "neighbour_of_the_script.py")
    path = script(
        "import sys, ttnn, ttnn.device, ttml, neighbour_of_the_script as neighbour\n"
        "from ttnn.experimental import concat_heads\n"
        "print(__name__, ttnn is ttml.device, neighbour.ANSWER, *sys.argv[1:])\n"
    )
    before = sys.argv[:], sys.path[:]
    assert cli.main(["run", path, "--card", "x", "-m", "--help", "--", "a"]) == 0
    assert capsys.readouterr().out == "__main__ True 42 --card x -m --help -- a\n"
    assert (sys.argv, sys.path) == before
    assert "ttnn" not in sys.modules


def test_a_module_runs_from_the_working_folder_and_its_status_is_the_commands(script, tmp_path, monkeypatch):
    script("import sys, ttnn\nprint(ttnn.get_arch_name(), *sys.argv[1:])\nsys.exit(3)", "tool.py")
    monkeypatch.setenv("PYTHONPATH", runner.__path__[0] + "/../..")
    command = [sys.executable, "-P", "-m", "ttml", "run", "--card", "P150", "-m", "tool", "--strict"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, "blackhole --strict\n", "")


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [("raise SystemExit", 0, ""), ("raise SystemExit('no data')", 1, "no data"), ("def", 1, "SyntaxError")],
)
def test_exit_status(script, capsys, source, status, message):
    assert cli.main(["run", script(source)]) == status
    assert message in capsys.readouterr().err


def test_a_scripts_error_keeps_its_own_traceback(script, capsys):
    path = script("x = 1\nraise ValueError('mine')")
    assert runner.run(path).status == 1
    lines = capsys.readouterr().err.splitlines()
    assert (lines[1], lines[-1]) == (f'  File "{path}", line 2, in <module>', "ValueError: mine")


@pytest.mark.parametrize(
    ("words", "message"), [([], "name a script"), (["absent.py"], "absent.py: No such"), (["-m", "absent"], "absent")]
)
def test_a_missing_program_gets_one_line(capsys, words, message):
    assert cli.main(["run", *words]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_numerics_and_profile(script, capsys):
    path = script("import ttml\nx = ttml.tensor([1.0])\nprint((x * x).dtype.name)")
    assert cli.main(["run", "--numerics", "hardware", "--profile", path]) == 0
    printed = capsys.readouterr()
    assert (printed.out, "multiply" in printed.err) == ("BFLOAT16\n", True)


def test_strict_names_the_file_and_line_and_fails(script, capsys):
    path = script("import ttml\nfor _ in range(3):\n    x = ttml.tensor([1.0])\nprint('ran')")
    assert cli.main(["run", "--strict", path]) == 1
    printed = capsys.readouterr()
    assert (printed.out, printed.err.splitlines()[:-1]) == ("ran\n", [f"{path}:3: ttml.tensor is not in tt-train"])
    assert cli.main(["run", path]) == 0


def test_no_top_level_ttnn_is_installed():
    with pytest.raises(ModuleNotFoundError):
        import ttnn  # noqa: F401
