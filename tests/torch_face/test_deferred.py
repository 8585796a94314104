"""A package is imported without some of its parts, which are whole when they are used."""

import importlib
import sys

import pytest

from ttml.torch._deferred import import_deferring


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """A package `outer` whose part `heavy` is deferred. Gives a list that grows when that is loaded."""
    (tmp_path / "outer/heavy").mkdir(parents=True)
    (tmp_path / "outer/__init__.py").write_text("runs = []\nfrom outer import heavy\n")
    (tmp_path / "outer/heavy/__init__.py").write_text("from .inner import VALUE\n")
    (tmp_path / "outer/heavy/inner.py").write_text("import outer\nouter.runs.append('inner')\nVALUE = 3\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    calls = []
    import_deferring("outer", {"outer.heavy": lambda: calls.append("heavy")})
    yield calls
    for name in "outer", "outer.heavy", "outer.heavy.inner":
        sys.modules.pop(name, None)


@pytest.mark.parametrize("use", [lambda outer: outer.heavy, lambda _: importlib.import_module("outer.heavy.inner")])
def test_a_part_is_loaded_once_at_its_first_use(opened, use):
    outer = sys.modules["outer"]
    assert (outer.runs, opened) == ([], []) and "heavy" in dir(outer) and not hasattr(outer, "other")
    assert use(outer).VALUE == outer.heavy.VALUE == 3
    assert (outer.runs, opened) == (["inner"], ["heavy"])


def test_a_star_import_has_the_parts(opened):
    exec("from outer import *", names := {})
    assert names["heavy"].VALUE == 3 and names["runs"] == ["inner"]
