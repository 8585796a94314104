"""The names and paths that the docs' prose puts in backticks exist."""

import functools
import pkgutil
import re
from pathlib import Path

import pytest

from ttml.runner.names import resolve

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = {each.name for each in pkgutil.iter_modules([str(ROOT / "ttml")])} - {"torch"}  # which is PyTorch's own
SOURCES = [
    path
    for folder in ("ttml", "tests", "examples", "benchmarks")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".py", ".yaml") and path != Path(__file__)
]
# Other projects' names, and those that the docs say ttml lacks.
FOREIGN = {"data_formats", "matrix_engine", "tensor_layouts"}
FOREIGN |= {"_orig_mod", "padding_mode", "return_indices", "scale_grad_by_freq", "size_average"}
NAME = re.compile(r"(?<![\w./-])[A-Za-z_]\w*(?:\.\w+)*")
FILE = re.compile(r"[\w/]+\.py|(?:ttml|tests|docs|examples|benchmarks)/[\w/]*(?:/|\.\w+)")


@functools.cache
def words():
    return {word for path in SOURCES for word in re.findall(r"\w+", path.read_text("utf-8"))}


def resolves(path):
    try:
        resolve(path)
    except (AttributeError, ImportError):
        return False
    return True


def is_name(name):
    """A name that starts at a package must resolve. Of any other, the source must at least know each word."""
    name = re.sub(r"\.(FAMILY|NAME)\b.*", "", name)
    first, *rest = name.split(".")
    if name in FOREIGN or name.isupper():  # environment variables are put together, or are other programs'
        return True
    if rest and first in ("ttml", "ttnn"):
        return resolves(name)
    if rest and first in PACKAGES:
        return resolves(f"ttml.{name}")
    return all(word in words() for word in rest or [first] if "_" in word or re.search("[a-z][A-Z]", word))


def is_file(path):
    return (ROOT / path).exists() or any(each.as_posix().endswith(f"/{path}") for each in SOURCES)


def unknown(text):
    prose = re.sub(r"```.*?```|^Left out: .*?\n\n", "", text, flags=re.DOTALL | re.MULTILINE)
    spans, variables = re.findall(r"`([^`]+)`", prose), re.findall(r"^(\w+) = ", text, re.MULTILINE)
    files = [span for span in spans if FILE.fullmatch(span)]
    names = [name for span in spans if span not in files for name in NAME.findall(span) if name not in variables]
    return [path for path in files if "/" in path and not is_file(path)] + [n for n in names if not is_name(n)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_prose_names_only_what_exists(page):
    assert unknown(page.read_text("utf-8")) == []


def test_a_wrong_name_is_noticed():
    wrong = ["ops/nowhere.py", "device.zeros_unlike", "ttml.ops.binary.relu", "x.never_written"]
    right = ["ttml/ops/", "device.profile()", "ttml.ops.FAMILY.NAME", "x.requires_grad_()"]
    assert unknown(" ".join(f"`{each}`" for each in wrong + right)) == wrong
