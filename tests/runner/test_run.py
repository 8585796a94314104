import os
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
    ("words", "message"),
    [
        ([], "name a script"),
        (["absent.py"], "absent.py: No such"),
        (["-m", "absent"], "absent"),
        (["-m", "email"], "'email' is a package"),
        (["-m", "email.absent"], "email.absent"),
    ],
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


def test_child_processes_get_ttnn_and_the_same_card(script, capfd, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", runner.__path__[0] + "/../..")
    path = script(
        "import ttnn, multiprocessing, subprocess, sys\n"
        "def work(): print(ttnn.get_arch_name())\n"
        "if __name__ == '__main__':\n"
        "    worker = multiprocessing.get_context('spawn').Process(target=work)\n"
        "    worker.start(), worker.join()\n"
        "    subprocess.run([sys.executable, '-c', 'import ttnn.device as d; print(d.is_blackhole())'])\n"
    )
    before = dict(os.environ), sys.meta_path[:]
    assert runner.run(path, card="p150").status == 0
    assert capfd.readouterr().out.split() == ["blackhole", "True"]
    assert (dict(os.environ), sys.meta_path) == before


def test_a_script_finds_its_own_folder_and_is_reported_as_it_was_named(script, tmp_path, monkeypatch, capsys):
    script("import os, ttml\nos.chdir('..')\nprint(__file__)\nttml.autograd.Tensor().shape")
    monkeypatch.chdir(tmp_path)
    (finding,) = runner.run("script.py", strict=True).findings
    assert (finding.file, finding.line) == ("script.py", 4)
    assert capsys.readouterr().out == f"{tmp_path / 'script.py'}\n"


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import ttnn; ttnn.conv3d", "ttnn.conv3d"),
        ("from ttnn import conv3d", "ttnn.conv3d"),
        ("from ttnn.experimental import rotary", "ttnn.experimental.rotary"),
        ("import ttnn.operations", "ttnn.operations"),
        ("import ttnn.profiler", "ttnn.profiler"),
    ],
)
def test_a_ttnn_name_that_ttml_lacks_says_so(script, capsys, source, name):
    assert runner.run(script(source)).status == 1
    assert f"{name} is not available" in capsys.readouterr().err.splitlines()[-1]
