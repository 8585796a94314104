"""Holds ttml to the written list of tt-train's names."""

import ast
import inspect
from enum import Enum
from inspect import Parameter
from pathlib import Path

import pytest

from tests.ops.table import TABLE
from ttml.runner.names import resolve, supported

NAMES = {f"{home}.{name}": signature for home, members in supported().items() for name, signature in members.items()}
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
DECIDED_BY_THE_NUMERICS = {
    ("ttml.autograd.Tensor.get_value", "precision"),
    ("ttml.optimizers.AdamWConfig.make", "stochastic_rounding"),
}
ENUMS = {
    "ttml.autograd.GradMode": "ENABLED DISABLED",
    "ttml.autograd.PreferredPrecision": "HALF FULL NATIVE",
    "ttml.ops.ReduceType": "NONE MEAN SUM",
    "ttml.modules.RunMode": "TRAIN EVAL",
    "ttml.models.RunnerType": "Default MemoryEfficient",
    "ttml.models.WeightTyingType": "Disabled Enabled",
    "ttnn.Layout": "ROW_MAJOR TILE",
    "ttnn.GeluVariant": "Accurate Tanh FastLut",
}


def is_default(actual, written):
    """`written` is a literal, an enum member's name, or `...` for any default."""
    if written == "..." or actual is Parameter.empty:
        return actual is not Parameter.empty
    return actual.name == written if isinstance(actual, Enum) else actual == ast.literal_eval(written)


@pytest.mark.parametrize("path", NAMES)
def test_the_name_exists_and_takes_tt_trains_arguments(path):
    found, expected = resolve(path), NAMES[path]
    if expected is None:
        return
    actual = list(inspect.signature(found).parameters.values())
    unmatched = {each.name: each for each in actual}
    for place, wanted in enumerate(expected.parameters.values()):
        if wanted.kind in VARIADIC:
            assert wanted.kind in [each.kind for each in actual]
            continue
        by_place = wanted.kind in POSITIONAL and actual[place].kind is not Parameter.VAR_POSITIONAL
        own = actual[place] if by_place else unmatched[wanted.name]  # `backward` sorts its own positional arguments
        del unmatched[own.name]
        if by_place:
            assert own.kind in POSITIONAL
        if wanted.kind is not Parameter.POSITIONAL_ONLY and wanted.name != "self":
            assert (own.name, own.kind is Parameter.POSITIONAL_ONLY) == (wanted.name, False)
        if wanted.default is not Parameter.empty:
            written = "None" if (path, wanted.name) in DECIDED_BY_THE_NUMERICS else wanted.default
            assert is_default(own.default, written), f"{own} should default to {written}"
    assert [each for each in unmatched.values() if each.default is Parameter.empty and each.kind not in VARIADIC] == []


@pytest.mark.parametrize("path", ENUMS)
def test_enums_have_tt_trains_members(path):
    assert list(resolve(path).__members__) == ENUMS[path].split()


def used_and_imported(path):
    """The names in a file's code, so not those in its comments and strings, and the words of its imports."""
    nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used |= {node.id for node in nodes if isinstance(node, ast.Name)}
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    return used, set(" ".join(imports).replace(".", " ").replace(",", " ").split())


def test_every_name_has_a_row_in_the_op_table_or_is_used_through_its_own_module():
    here = Path(__file__)
    files = [used_and_imported(path) for path in here.parents[1].rglob("*.py") if path != here]
    rows = {f"ttml.{row.name}" for row in TABLE}

    def is_used(path):
        *_, home, name = path.split(".")
        is_member = home[0].isupper()  # which class an object has cannot be read from the source
        return any(name in used and (is_member or home in used | imported) for used, imported in files)

    def identity(path):
        """A re-export is the same object under the same name."""
        return path.rpartition(".")[2], id(found[path])

    found = {path: resolve(path) for path in NAMES}
    covered = {identity(path) for path in NAMES if path.endswith("__") or path in rows or is_used(path)}
    assert [path for path in NAMES if identity(path) not in covered] == []
