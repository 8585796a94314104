"""Runs a program as `python` would, with ttml's device standing in for ttnn."""

import importlib.util
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ttml import device
from ttml.device.profiler import Profile
from ttml.runner import portability, stand_in, torch_redirect


@dataclass
class Outcome:
    status: int = 0  # the program's exit status
    findings: list[portability.Finding] = field(default_factory=list)
    profile: Profile | None = None


def run(
    program: str | os.PathLike[str],
    arguments: Sequence[str] = (),
    *,
    module: bool = False,
    torch: bool = False,
    card: str | None = None,
    numerics: str | None = None,
    profile: bool = False,
    strict: bool = False,
) -> Outcome:
    """Run the script at `program`, or with `module` the module of that name, as `__main__` in this process.

    `import ttnn` gives `ttml.device` meanwhile, in child processes too. With `torch`, `import torch` in the user's
    own files gives `ttml.torch`. An uncaught exception prints its traceback and gives status 1.
    `profile` records the programs launched, and `strict` what would not work on tt-train.
    """
    program, outcome = os.fspath(program), Outcome()
    if not module:
        Path(program).stat()  # a missing script is the caller's mistake, not the program's failure
    changes = {name: value for name, value in {"card": card, "numerics": numerics}.items() if value is not None}
    with ExitStack() as stack:
        stack.enter_context(device.configure(**changes))
        stack.enter_context(stand_in.installed(changes))
        if torch:
            stack.enter_context(torch_redirect.installed())
        stack.enter_context(_as_main([program, *arguments], Path.cwd() if module else Path(program).resolve().parent))
        if module and importlib.util.find_spec(program.partition(".")[0]) is None:
            raise ModuleNotFoundError(f"no module named {program}")
        if profile:
            outcome.profile = stack.enter_context(device.profile())
        if strict:
            outcome.findings = stack.enter_context(portability.strict())
        # As under `python`, `__file__` is absolute: scripts look for their data at `Path(__file__).parent.parent`.
        target = program if module else os.path.abspath(program)
        outcome.status = _execute(target, module)
    outcome.findings = [each._replace(file=program) if each.file == target else each for each in outcome.findings]
    return outcome


@contextmanager
def _as_main(argv: list[str], folder: Path) -> Iterator[None]:
    before = sys.argv, sys.path[:]
    sys.argv = argv
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.argv, sys.path[:] = before


def _execute(program: str, module: bool) -> int:
    try:
        if module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program, run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        if frames is None and isinstance(error, ImportError):  # there was nothing to run
            raise
        stand_in.explain(error)
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0
