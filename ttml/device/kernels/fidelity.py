"""Fidelity below HiFi4 under default numerics: the operands lose the bits that the card would not multiply."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ttml.device.kernels.jobs import Engine, Executable, KernelJob, MatmulJob, Source, scratch
from ttml.device.kernels.tracing import Block, Graph, Input, trace
from ttml.device.numerics.compute import MathFidelity
from ttml.device.numerics.dtypes import BFLOAT16, FLOAT32
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec

REAL = np.dtype(np.float32)

Bits = tuple[int | None, int]
"""The fraction bits after the first number, up to the second. None starts from the leading one."""

# The products that a fidelity adds up, as the bits of the left operand and of the right.
TERMS: dict[MathFidelity, list[tuple[Bits, Bits]]] = {
    MathFidelity.LoFi: [((None, 6), (None, 4))],
    MathFidelity.HiFi2: [((None, 6), (None, 9))],
    MathFidelity.HiFi3: [((None, 6), (None, 9)), ((6, 10), (None, 4))],
}


def _cut(x: Block, bits: int) -> Block:
    return (x.view(np.int32) & -(1 << 23 - bits)).view(np.float32)


@functools.cache
def _masking_graph(terms: tuple[Bits, ...]) -> Graph:
    def masked(x: Block) -> list[Block]:
        parts = [_cut(x, last) if first is None else _cut(x, last) - _cut(x, first) for first, last in terms]
        # Infinity and NaN go whole into the first term.
        return [np.where(np.isfinite(x), part, 0 if number else x) for number, part in enumerate(parts)]

    return trace(masked, [Input(REAL)], REAL)


class _Masker:
    """Writes the terms of one operand side by side along K, so that one product adds them all."""

    def __init__(self, engine: Engine, operand: Spec, axis: int, terms: tuple[Bits, ...]) -> None:
        source = operand.compact_batch()
        shape = list(source.shape)
        shape[axis] *= len(terms)
        self.whole = make_spec(tuple(shape), FLOAT32 if source.dtype is FLOAT32 else BFLOAT16)
        self.expanded = self.whole.expanded((*operand.shape[:-2], *shape[-2:]))
        self.part = self.whole.view(source.shape, self.whole.strides)
        self.offsets = [number * source.shape[axis] * self.whole.byte_strides[axis] for number in range(len(terms))]
        job = KernelJob(_masking_graph(terms), source.shape, (Source.MEMORY,), (source,), (self.part,) * len(terms))
        self.run = engine.compile_kernel(job)

    def __call__(self, operand: Tensor) -> Tensor:
        masked = scratch(self.whole)
        self.run((operand,), [Tensor(self.part, masked.buffer, offset) for offset in self.offsets])
        return masked


class MaskedMatmulJob(MatmulJob):
    def compile_product(self, engine: Engine) -> Executable:
        left_terms, right_terms = zip(*TERMS[self.config.math_fidelity], strict=True)
        left, right = _Masker(engine, self.a, -1, left_terms), _Masker(engine, self.b, -2, right_terms)
        multiply = engine.compile_matmul(replace(self, a=left.expanded, b=right.expanded))

        def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            a, b, bias = operands
            multiply((left(a), right(b), bias), outputs)

        return run
