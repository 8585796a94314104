"""The table in docs/ops.md, and the stub of Tensor's pointwise methods, list every op as it is.

`python -m tests.ops.test_docs` rewrites both.
"""

import enum
import functools
import inspect
import re
from pathlib import Path

import ttml
from tests.ops.test_table import public_ops
from ttml.ops import pointwise
from ttml.torch._methods import ADDED_NAMES

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
STUB = Path(ttml.autograd.__file__).with_name("pointwise_methods.py")


def entries():
    return sorted(public_ops(), key=lambda name: (name.startswith("ops."), name))


def shown(parameter):
    default = parameter.default
    if isinstance(default, enum.Enum):
        return f"{parameter.name}={default.name}"
    if default is parameter.empty or isinstance(default, int | float | str | tuple | None):
        return str(parameter.replace(annotation=parameter.empty))
    return f"{parameter.name}=..."


def listed_row(name):
    op = functools.reduce(getattr, name.split("."), ttml)
    arguments = []
    for parameter in inspect.signature(op).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(each.startswith("*") for each in arguments):
            arguments.append("*")
        arguments.append(shown(parameter))
    methods = set(dir(ttml.Tensor)) - ADDED_NAMES
    method = "yes, and in place" if f"{name}_" in methods else "yes" if name in methods else ""
    summary = " ".join((inspect.getdoc(op) or "").split("\n\n")[0].split()).replace("|", "\\|")
    return f"| `{name}` | `{', '.join(arguments)}` | {method * (name != 'tensor')} | {summary} |"


def test_the_table_has_each_ops_arguments_and_summary():
    table = PAGE.read_text(encoding="utf-8").partition("## All ops")[2]
    assert [line for line in table.splitlines() if line.startswith("| `")] == [listed_row(name) for name in entries()]


def test_every_op_has_a_summary():
    assert [name for name in entries() if listed_row(name).endswith("|  |")] == []


def stub_line(op, suffix):
    first, *others = inspect.signature(op).parameters.values()
    typed = [each.replace(annotation="Any" if each.default is each.empty else "float") for each in others]
    signature = str(inspect.Signature([first.replace(name="self", annotation=first.empty), *typed])).replace("'", "")
    return f"        def {op.__name__}{suffix}{re.sub(r'= [^,)]+', '= ...', signature)} -> Tensor: ...\n"


def stub():
    head, rule, _ = STUB.read_text(encoding="utf-8").partition("    if TYPE_CHECKING:\n\n")
    ops = sorted(pointwise.DECLARED, key=lambda op: op.__name__)
    return head + rule + "".join(stub_line(op, suffix) for op in ops for suffix in ("", "_"))


def test_the_stub_has_the_type_of_each_pointwise_method():
    assert STUB.read_text(encoding="utf-8") == stub()


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")
    head, rule, _ = PAGE.read_text(encoding="utf-8").rpartition("|---|---|---|---|\n")
    PAGE.write_text(head + rule + "".join(f"{listed_row(name)}\n" for name in entries()), encoding="utf-8")
