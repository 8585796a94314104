"""An op's form on the card: how `hardware` numerics compute it, in place of its kernel.

    exp = Kernel(lambda x: np.exp(x), "exp", hardware=Form(functions.exp))

The choice is made when the op is planned, so it costs a launch nothing. The cost model goes on seeing the kernel.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ttml.device import settings
from ttml.device.kernels.jobs import Job, Plan
from ttml.device.kernels.tracing import Block, Graph
from ttml.device.numerics.dtypes import BFLOAT16, FLOATS
from ttml.device.numerics.hardware import Arch, elementwise


class Form(NamedTuple):
    """`function` takes the kernel's operands and constants, and the keyword `arch` if it names that.

    It may return None, for a case that the card has no rule for. `gradients` is likewise the form of the kernel's
    derived gradient, with a result for each operand. A rule that takes several passes gives a `job` instead, which is
    made from the op's plan.
    """

    function: Callable[..., Block] | None = None
    gradients: Callable[..., Block] | None = None
    job: Callable[[Plan], Job] | None = None
    any_dtype: bool = False  # otherwise it is for bfloat16 operands and results alone

    def applies(self, plan: Plan) -> bool:
        if settings.current().numerics != "hardware" or not plan.inputs:
            return False
        floats = {spec.dtype for spec in (*plan.inputs, *plan.outputs)} & set(FLOATS)
        return self.any_dtype or (floats == {BFLOAT16} and plan.inputs[0].dtype is plan.outputs[0].dtype is BFLOAT16)

    def derivative(self, wanted: Sequence[bool]) -> "Form | None":
        if not (gradients := self.gradients):
            return None

        def selected(*operands: Block, arch: Arch) -> Block:
            results = _for_chip(gradients, arch)(*operands)
            return tuple(itertools.compress(results if isinstance(results, tuple) else [results], wanted))

        return Form(selected)


def _for_chip(function: Callable[..., Block], arch: Arch) -> Callable[..., Block]:
    return functools.partial(function, arch=arch) if "arch" in inspect.signature(function).parameters else function


@functools.lru_cache(settings.PLANS_KEPT)
def bound(form: Callable[..., Block], otherwise: Callable[..., Block], arch: Arch) -> Callable[..., Block]:
    """A form's function, as one that stands in for the kernel `otherwise` on this chip."""

    def function(*operands: Block, **constants: Any) -> Block:
        results = _for_chip(form, arch)(*operands, **constants)
        return otherwise(*operands, **constants) if results is None else results

    return function


def with_job(plan: Plan, form: Form) -> Plan:
    """`plan`, computed by the form's job if that applies."""
    return replace(plan, job=form.job(plan), costed=plan.job) if form.job and form.applies(plan) else plan


def arithmetic(graph: Graph) -> Form | None:
    """The form of a kernel that names none, if all it does is add, subtract, multiply or divide its two operands."""
    result, *others = graph.outputs
    operands = [arg.args[0] if arg.op == "cast" and arg.args[0].weak else arg for arg in result.args]
    if others or [(each.op, each.detail) for each in operands] != [("input", 0), ("input", 1)]:
        return None
    has_number = any(each.weak for each in operands)
    function = elementwise.form_of(result.op, has_number, settings.current().compute)
    return function and Form(function)
