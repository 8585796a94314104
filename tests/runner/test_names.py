"""Holds ttml to the written list of tt-train's names."""

import ast
import inspect
import re
from enum import Enum
from inspect import Parameter
from pathlib import Path

import pytest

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
        own = actual[place] if wanted.kind in POSITIONAL else unmatched[wanted.name]
        del unmatched[own.name]
        if wanted.kind in POSITIONAL:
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


def test_every_name_is_used_by_a_test_of_behaviour():
    here = Path(__file__)
    sources = [path.read_text("utf-8") for path in here.parents[1].rglob("*.py") if path != here]
    words = set(re.findall(r"\w+", " ".join(sources)))
    assert [path for path in NAMES if not path.endswith("__") and path.rpartition(".")[2] not in words] == []
