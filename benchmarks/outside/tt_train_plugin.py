"""A pytest plugin in place of tt-train's conftest, which skips every test that wants a card."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

import ttml

ORACLE = "ttml.models.deepseek.torch_baseline"  # the tests' own reference, which tt-train keeps inside its package


def pytest_configure(config: pytest.Config) -> None:
    for marker in "requires_device", "slow":
        config.addinivalue_line("markers", marker)
    tree, files = Path(os.environ["TT_METAL_HOME"], "tt-train", "sources"), " ".join(config.args)
    if "test_deepseek.py" in files:
        found = importlib.util.spec_from_file_location(ORACLE, tree / "ttml" / f"{ORACLE.replace('.', '/')}.py")
        sys.modules[ORACLE] = importlib.util.module_from_spec(found)
        found.loader.exec_module(sys.modules[ORACLE])
    if "test_grpo" in files:
        sys.path.insert(0, str(tree / "examples" / "grpo"))
    if "test_ccl" in files:  # it skips itself unless it can count four chips
        ttml.open_device_mesh((2, 2))


@pytest.fixture
def expect_error():
    return lambda kind, message: pytest.raises(kind, match=message)
