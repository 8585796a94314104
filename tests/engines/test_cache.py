"""Compiled code is kept on disk, and no state of that folder changes a result."""

import os

import pytest

pytest.importorskip("llvmlite", reason="the llvm engine needs the [jit] extra")

from tests.engines.scripts import run_script
from ttml.device.engines.llvm import target

two_targets = pytest.mark.skipif(
    target._target("native") == target._target("baseline"), reason="LLVM knows of nothing above this CPU's baseline"
)

SCRIPT = """
import ttml
from ttml.device.engines.llvm import cache, target
compiled, lower = [], target.lower
target.lower = lambda *arguments: compiled.append(1) or lower(*arguments)
cache.FILES_KEPT = {kept}
assert (ttml.ones(300, 300) * 3 + 1).sum().item() == 360000
print(len(compiled))
"""


def compilations(folder, kept=100, **variables):
    result = run_script(SCRIPT.format(kept=kept), TTML_CACHE=str(folder), **variables)
    assert result.returncode == 0, result.stderr
    return int(result.stdout)


@pytest.fixture
def files(tmp_path):
    count = compilations(tmp_path)
    found = sorted((tmp_path / "ttml" / "code").iterdir())
    assert len(found) == count >= 4
    return found


@two_targets
def test_a_second_process_compiles_nothing_unless_its_cpu_differs(tmp_path, files):
    assert compilations(tmp_path) == 0
    assert compilations(tmp_path, TTML_CPU="baseline") == len(files)


def test_damaged_files_are_replaced(tmp_path, files):
    whole = files[1].read_bytes()
    files[0].write_bytes(b"")
    files[1].write_bytes(whole[:-100])
    files[2].write_bytes(whole)  # sound, but another function's
    assert [compilations(tmp_path), compilations(tmp_path)] == [3, 0]


@pytest.mark.skipif(os.name != "posix", reason="uses permission bits")
def test_a_folder_that_others_can_write_to_is_not_used(tmp_path, files):
    files[0].parent.chmod(0o777)
    assert compilations(tmp_path) == len(files)


def test_off_or_a_place_that_cannot_be_a_folder(tmp_path):
    (tmp_path / "file").touch()
    assert compilations(tmp_path / "file") == compilations("OFF", XDG_CACHE_HOME=str(tmp_path)) > 0
    assert os.listdir(tmp_path) == ["file"]


@two_targets
def test_old_files_make_room(tmp_path, files):
    compilations(tmp_path, kept=1, TTML_CPU="baseline")
    assert not any(each.exists() for each in files)
