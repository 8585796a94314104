"""The card's sums, as jobs: each adds in the card's own order, so it takes a kernel launch for every step."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ttml.device import settings
from ttml.device.kernels.exact_matmul import ExactMatmulJob
from ttml.device.kernels.forms import Form
from ttml.device.kernels.jobs import Engine, Executable, Plan, scratch
from ttml.device.kernels.lower import Definition, plan_kernel
from ttml.device.kernels.tracing import Block
from ttml.device.numerics import rounding
from ttml.device.numerics.compute import TT_TRAIN_SOFTMAX, ComputeKernelConfig
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32, as_float32, store_exactly
from ttml.device.numerics.hardware import Arch, elementwise, functions
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import matrix_shape
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes


def _compile(engine: Engine, kernel: Definition, *operands: Spec, out: Spec, **constants: Any) -> Executable:
    return plan_kernel(kernel, *operands, out=(out,), **constants).job.compile(engine)


@dataclass(frozen=True)
class ExactSumJob:
    """A sum along `axis`, -1 or -2, as the matrix engine's product with a vector of ones.

    The second operand is None, or a divisor whose reciprocal, cut to bfloat16, takes the place of the ones.
    """

    x: Spec
    out: Spec  # with a size of one along `axis`
    axis: int
    config: ComputeKernelConfig

    def compile(self, engine: Engine) -> Executable:
        x, out = (spec.expanded(matrix_shape(spec.shape)) for spec in (self.x, self.out))
        number = make_spec((), FLOAT32)
        column = number.expanded((*x.shape[:-2], x.shape[self.axis], 1))
        left, right = (x, column) if self.axis == -1 else (column.transposed(), x)
        config = replace(self.config, packer_l1_acc=False)
        job = ExactMatmulJob(left, right, None, out, rounding.as_the_card_packs, np.dtype(np.float32), config)
        multiply = job.compile(engine)

        @np.errstate(divide="ignore")
        def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            (terms, divisor), factor = operands, scratch(number)
            factor.stored()[...] = 1 if divisor is None else rounding.toward_zero(1 / np.float32(divisor))
            multiply((terms, factor, None) if self.axis == -1 else (factor, terms, None), outputs)

        return run


@dataclass(frozen=True)
class _BiasGradientJob:
    """A sum over the rows of every batch, taken as one tall matrix."""

    plan: Plan

    def compile(self, engine: Engine) -> Executable:
        (x,), (out,) = self.plan.inputs, self.plan.outputs
        rows = make_spec((math.prod(x.shape[:-1]), x.shape[-1]), x.dtype)
        total = out.view((1, x.shape[-1]), (0, out.strides[-1]))
        add_up = ExactSumJob(rows, total, -2, settings.current().compute).compile(engine)

        def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            tall = scratch(rows)
            tall.stored().reshape(x.shape)[...] = operands[0].stored(x)
            add_up((tall, None), outputs)

        return run


def sum_form(shape: Sizes, axes: Sizes, is_gradient: bool) -> Form:
    """The matrix engine sums along one of the last two axes. The card takes other sums in float32, as the host does."""
    rank = len(shape)
    if not axes or 0 in shape:
        return Form()
    if is_gradient and rank - 1 not in axes and all(shape[axis] == 1 or axis in axes for axis in range(rank - 1)):
        return Form(job=_BiasGradientJob)
    if len(axes) > 1 or axes[0] < rank - 2:
        return Form()

    def job(plan: Plan) -> ExactSumJob:
        (x,), (out,), (axis,) = plan.inputs, plan.outputs, axes
        if len(out.shape) < rank:
            out = out.view((*out.shape[:axis], 1, *out.shape[axis:]), (*out.strides[:axis], 0, *out.strides[axis:]))
        return ExactSumJob(x, out, axis - rank, settings.current().compute)

    return Form(job=job)


def _powers(x: Block, *, arch: Arch) -> Block:
    return functions.exp(elementwise.subtract(x, x.max(axis=-1, keepdims=True)), arch=arch)


def _shares(powers: Block, total: Block, *, arch: Arch) -> Block:
    return elementwise.fast_multiply(powers, rounding.as_the_card_packs(functions.reciprocal(total, arch=arch)))


def _add_and_cut(row: Block, term: Block) -> Block:
    return rounding.toward_zero(rounding.without_nan(rounding.flushed(row) + rounding.flushed(term)))


_POWERS, _SHARES, _ADD_AND_CUT = (Definition(each, each.__name__) for each in (_powers, _shares, _add_and_cut))


@dataclass(frozen=True)
class ExactSoftmaxJob:
    """Softmax along the last axis, as tt-train asks ttnn for it. Each stage gives a bfloat16."""

    plan: Plan

    def compile(self, engine: Engine) -> Executable:
        (x,), (out,), arch = self.plan.inputs, self.plan.outputs, settings.current().chip.arch
        shape = matrix_shape(x.shape)
        x, out = x.expanded(shape), out.expanded(shape)
        powers, totals = make_spec(shape, BFLOAT16), make_spec((*shape[:-1], 1), BFLOAT16)
        raise_up = _compile(engine, _POWERS, x, out=powers, arch=arch)
        add_up = ExactSumJob(powers, totals, -1, TT_TRAIN_SOFTMAX).compile(engine)
        divide = _compile(engine, _SHARES, powers, totals, out=out, arch=arch)

        def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            raised, summed = scratch(powers), scratch(totals)
            raise_up(operands, (raised,))
            add_up((raised, None), (summed,))
            divide((raised, summed), outputs)

        return run


@dataclass(frozen=True)
class ExactEmbeddingBackwardJob:
    """Adds each token's gradient to its row of the table, in order, and cuts the row to bfloat16 after every one.

    Rows do not affect one another, so round n adds the nth occurrence of every token at once.
    """

    plan: Plan

    def compile(self, engine: Engine) -> Executable:
        (grad, ids), (out,) = self.plan.inputs, self.plan.outputs

        @functools.cache
        def adder(height: int) -> tuple[Spec, Executable]:
            spec = make_spec((height, out.shape[-1]), BFLOAT16)
            return spec, _compile(engine, _ADD_AND_CUT, spec, spec, out=spec)

        def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            terms, tokens = as_float32(operands[0].stored(grad)), operands[1].stored(ids).ravel()
            order = np.argsort(tokens, kind="stable")
            rows, starts, counts = np.unique(tokens[order], return_index=True, return_counts=True)
            by_count = np.argsort(-counts)  # so that the rows still adding are the first ones
            rows, starts, counts = rows[by_count], starts[by_count], counts[by_count]
            sums, active = np.zeros((len(rows), out.shape[-1]), np.float32), len(rows)
            for number in range(counts.max(initial=0)):
                while counts[active - 1] <= number:
                    active -= 1
                spec, add = adder(1 << (active - 1).bit_length())  # few heights, and so few kernels to compile
                before, term, after = scratch(spec), scratch(spec), scratch(spec)
                for tensor, values in (before, sums[:active]), (term, terms[order[starts[:active] + number]]):
                    store_exactly(tensor.stored()[:active], values)
                add((before, term), (after,))
                sums[:active] = as_float32(after.stored()[:active])
            table = np.zeros(out.shape, np.float32)
            table[rows] = sums
            store_exactly(outputs[0].stored(out), table)

        return run
