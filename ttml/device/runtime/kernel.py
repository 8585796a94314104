"""Turns a NumPy function over a block of rows into a device op."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ttml.device.kernels.forms import Form
from ttml.device.kernels.lower import Definition, Index, plan_kernel
from ttml.device.kernels.tracing import Block
from ttml.device.numerics.dtypes import DataType
from ttml.device.runtime.launch import launch
from ttml.device.tensor import Tensor

__all__ = ["COLUMN", "ELEMENT", "ROW", "Index", "Kernel"]

ROW, COLUMN, ELEMENT = Index(-2), Index(-1), Index(None)
LAUNCH_KEYWORDS = frozenset(("dtype", "out", "shape", "groups"))
_UNAMBIGUOUS = frozenset((int, bool, str, type(None), DataType, Tensor))  # two of these that are equal are the same


class Kernel:
    """Use as a decorator. The function stays available as `.function`, for other kernels to call.

    Positional operands are tensors (broadcast against one another), numbers (read at each launch), an `Index`, or None.
    Keywords are constants that reach the function and get code of their own, except for these:

    dtype   of the outputs, or a tuple with one for each. By default floats take the operands' promoted dtype.
    out     a new tensor, or a view of one, to write into; or a tuple of them.
    shape   to run over, where the operands do not span it.
    groups  how many leading axes a reduction across rows keeps apart.

    With `in_place`, the card writes the results over the first operand and the last ones: a weight, and then the
    optimizer's state. A call still makes new tensors on the host; `foreach.overwrite` does not.
    `hardware` is its form on the card, which `hardware` numerics run in its place.
    """

    def __init__(
        self,
        function: Callable[..., Block],
        name: str | None = None,
        flush_denormals: bool = False,
        in_place: bool = False,
        hardware: Form | None = None,
    ) -> None:
        self.function = function
        name = name or function.__name__.strip("_")
        self.definition = Definition(function, name, flush_denormals, in_place, hardware)
        functools.update_wrapper(self, function)

    def __call__(self, *operands: Any, **keywords: Any) -> Tensor:
        (result,) = self.launch(operands, keywords)
        return result

    def several(self, *operands: Any, **keywords: Any) -> Sequence[Tensor]:
        """Launch a kernel that returns a tuple."""
        return self.launch(operands, keywords)

    def binary(self, x: Any, y: Any) -> Tensor:
        """`kernel(x, y)`, a fifth faster."""
        first = x.spec if type(x) is Tensor else x if type(x) is Index else type(x)
        second = y.spec if type(y) is Tensor else y if type(y) is Index else type(y)
        return launch(plan_kernel(self.definition, first, second), (x, y))[0]

    def launch(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Sequence[Tensor]:
        key: list[Any] = [self.definition]
        for each in operands:
            kind = type(each)
            key.append(each.spec if kind is Tensor else each if kind is Index else kind)
        if not keywords:
            return launch(plan_kernel(*key), operands)
        if not LAUNCH_KEYWORDS.issuperset(keywords) and not _UNAMBIGUOUS.issuperset(map(type, keywords.values())):
            constants = [value for name, value in keywords.items() if name not in LAUNCH_KEYWORDS]
            keywords = {**keywords, "_spelling": repr(constants)}
        out = keywords.get("out")
        if out is not None:
            specs = (out.spec,) if type(out) is Tensor else tuple([each.spec for each in out])
            keywords, out = {**keywords, "out": specs}, (out,) if type(out) is Tensor else out
        return launch(plan_kernel(*key, **keywords), operands, out)
