"""Runs the code in the README and the docs: each page's blocks in order, in one folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# A long run is cut short by a later --steps, which wins.
FEWER_STEPS = (
    'ttml() { if [ "$1" = train ] && [[ "$*" != *--steps* ]]; then set -- "$@" --steps 5; fi; command ttml "$@"; }\n'
)


def as_python(language, code):
    if language == "python":
        return code
    return f"__import__('subprocess').run(['bash', '-euo', 'pipefail', '-c', {FEWER_STEPS + code!r}], check=True)\n"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_every_block_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(as_python(*block) for block in BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:|#)([^)#]+)", re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []
