"""One outside program: how to run it, and how to read what it printed."""

import json
import os
import re
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

REPORT = re.compile(r"^((?:\S+:\d+: .*\n)+)ttml run: \d+ of", re.MULTILINE)  # of `--strict`
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled", "MPLBACKEND": "agg"}
LOOPBACK = dict.fromkeys(["HYDRA_IFACE", "FI_TCP_IFACE", "UCX_NET_DEVICES"], "lo") if sys.platform == "linux" else {}


@dataclass
class Result:
    verdict: str  # "ran", "excused" or "FAILED"
    note: str = ""
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)
    findings: set[str] = field(default_factory=set)
    output: str = ""

    def first_and_last(self) -> tuple[float, float]:
        """The mean loss over the first third of the run, and over the last."""
        third = max(len(self.losses) // 3, 1)
        return statistics.fmean(self.losses[:third]), statistics.fmean(self.losses[-third:])


@dataclass(frozen=True)
class Program:
    """`commands` run in turn in `folder`, inside a scratch copy of the clone. `{root}` in one stands for that copy."""

    name: str
    clone: str  # its folder among the clones
    folder: str
    commands: Sequence[str]  # what would follow `python`; a notebook's code cells run as one script
    prepare: Callable[[Path], Mapping[str, str] | None] | None = None  # given the copy, once; may return variables
    options: Sequence[str] = ()  # of `ttml run`
    ranks: int = 1
    loss: str | None = None  # a pattern whose group is a loss, which must fall
    excuses: Mapping[str, str] = field(default_factory=dict)  # from an error of the program's own to its reason

    def run(self, root: Path, launcher: Sequence[str], variables: Mapping[str, str], patience: float) -> Result:
        result, started = Result("ran"), time.perf_counter()
        mpiexec = ["mpiexec", "-n", str(self.ranks)] if self.ranks > 1 else []
        if mpiexec and not shutil.which("mpiexec"):
            return Result("excused", "there is no mpiexec")
        for command in self.commands:
            script, *arguments = (word.replace("{root}", str(root)) for word in shlex.split(command))
            script = as_script(root / self.folder / script) if script.endswith(".ipynb") else script
            status, output = _execute(
                [*mpiexec, *launcher, script, *arguments], root / self.folder, variables, patience
            )
            result.output += f"$ {command}\n{output}"
            result.findings |= set("".join(REPORT.findall(output)).replace(f"{root}/", "").splitlines())
            errors = re.findall(r"^(?:[\w.]*(?:Error|Exception)\b|FAILED |Timed out).*", output, re.MULTILINE)
            if status and (errors or not result.findings):
                failed_tests = [each for each in errors if each.startswith("FAILED ")]
                result.verdict, result.note = self._judged(failed_tests or errors[-1:] or [f"exit status {status}"])
                break
        result.seconds = time.perf_counter() - started
        result.losses = [float(each) for each in re.findall(self.loss, result.output)] if self.loss else []
        if self.loss and result.verdict == "ran":
            first, last = result.first_and_last() if result.losses else (0, 0)
            if not last < first:
                result.verdict, result.note = "FAILED", "the loss did not fall"
        return result

    def _judged(self, errors: Sequence[str]) -> tuple[str, str]:
        reasons = [next((reason for sign, reason in self.excuses.items() if sign in each), None) for each in errors]
        return ("FAILED", errors[reasons.index(None)]) if None in reasons else ("excused", "; ".join(reasons))


def as_script(notebook: Path) -> str:
    cells = [cell for cell in json.loads(notebook.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]
    lines = "\n".join("".join(cell["source"]) for cell in cells).splitlines()
    script = notebook.with_name(f"{notebook.stem}_cells.py")
    script.write_text("\n".join(line for line in lines if not line.startswith(("%", "!"))), "utf-8")
    return script.name


def _execute(command: list[str], folder: Path, variables: Mapping[str, str], patience: float) -> tuple[int, str]:
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])]))
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**os.environ, **OFFLINE, **LOOPBACK, "PYTHONPATH": path, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,  # so that its workers and ranks can be stopped with it
    ) as process:
        try:
            output = process.communicate(timeout=patience)[0]
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(stop, KeyboardInterrupt):
                raise
            output = f"{process.communicate()[0]}\nTimed out after {patience:g} s"
    return process.returncode, output


TTML_RUN = (sys.executable, "-m", "ttml", "run")
