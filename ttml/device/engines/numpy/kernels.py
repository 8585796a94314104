"""Runs a kernel block by block."""

import functools
import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.dtypes import Array
from ttml.device.engines.loops import merged_kernel
from ttml.device.engines.numpy.steps import BLOCK_ELEMENTS, Steps
from ttml.device.jobs import KernelJob, Runner, Source
from ttml.device.layout import ceil_div
from ttml.device.spec import Spec
from ttml.device.strides import Sizes
from ttml.device.tensor import Tensor
from ttml.device.tracing import Graph, Node
from ttml.device.tracing.graph import identity

Window = tuple[slice, ...]


def compile_kernel(job: KernelJob) -> Runner:
    return BlockedKernel(merged_kernel(job)).run


def windows(shape: Sizes, whole_rows: bool) -> list[Window]:
    """Cut `shape` into blocks that fit in cache."""
    last = len(shape) - (2 if whole_rows else 1)
    axis = next((axis for axis in range(last) if math.prod(shape[axis + 1 :]) <= BLOCK_ELEMENTS), last)
    most = max(BLOCK_ELEMENTS // max(math.prod(shape[axis + 1 :]), 1), 1)
    step = ceil_div(shape[axis], ceil_div(shape[axis], most) or 1) or 1
    cuts = [[slice(at, at + 1) for at in range(size)] for size in shape[:axis]]
    cuts.append([slice(at, min(at + step, shape[axis])) for at in range(0, shape[axis], step)])
    return list(itertools.product(*cuts, *([slice(0, size)] for size in shape[axis + 1 :])))


def _clip(window: Window, shape: Sizes) -> Window:
    return tuple(cut if size != 1 else slice(None) for cut, size in zip(window, shape, strict=True))


@functools.lru_cache(64)
def _offsets(shape: Sizes, strides: Sizes, dtype: np.dtype[Any]) -> Array:
    steps = (grid * stride for grid, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
    return np.asarray(sum(steps)).astype(dtype)


class BlockedKernel:
    def __init__(self, job: KernelJob) -> None:
        self.job = job
        graph = job.graph
        self.inputs = graph.find("input")
        self.width = {node: np.asarray(job.shape[-1]) for node in graph.find("width")}
        self.operands = [spec and spec.compact() for spec in (job.operands[node.detail] for node in self.inputs)]
        self.outputs = [spec.compact() for spec in job.outputs]
        self.direct = [number for number, node in enumerate(graph.outputs) if not node.total]
        self.final = [number for number, node in enumerate(graph.outputs) if node.total]
        kept = job.shape[: job.groups] + (1,) * (len(job.shape) - job.groups - 1)
        self.totals = {node: (*kept, job.shape[-1] if node.wide else 1) for node in graph.find("across")}
        self.blocks = [self._block(window) for window in windows(job.shape, bool(graph.find("along")))]
        self.steps: dict[tuple[int, Sizes | None], Steps] = {}

    def _block(self, window: Window) -> tuple[Sizes, list[Any], list[Window]]:
        """A block's shape, how to get each input's part of it, and the part of each result that it fills."""
        shape = tuple(cut.stop - cut.start for cut in window)
        parts: list[Any] = []
        for node, spec in zip(self.inputs, self.operands, strict=True):
            if spec and self.job.sources[node.detail] is Source.INDEX:
                start = sum(cut.start * stride for cut, stride in zip(window, spec.strides, strict=True))
                parts.append(
                    (
                        spec.view(shape, spec.strides).compact().shape,
                        spec.strides,
                        np.asarray(start).astype(spec.storage),
                    )
                )
            else:
                parts.append(_clip(window, spec.shape) if spec else ...)
        results = [self.outputs[number].shape for number in self.direct] + list(self.totals.values())
        return shape, parts, [_clip(window, each) for each in results]

    def _steps(self, block: Sizes | None, given: Sequence[Node], results: Sequence[Node], arrays: list[Any]) -> Steps:
        key = (threading.get_ident(), block)
        if key not in self.steps:
            shapes = [array.shape for array in arrays]
            known = dict(zip(given, shapes, strict=False))
            self.steps[key] = Steps(Graph(tuple(results)), block or (), self.job.groups, known, shapes[len(given) :])
        return self.steps[key]

    def _load(self, node: Node, spec: Spec | None, operand: Any) -> Array | None:
        if spec is None:
            return np.asarray(operand, node.dtype)
        return operand.stored(spec) if self.job.sources[node.detail] is Source.MEMORY else None

    @np.errstate(all="ignore")
    def run(self, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        graph = self.job.graph
        sources = [self._load(n, spec, operands[n.detail]) for n, spec in zip(self.inputs, self.operands, strict=True)]
        stored = [output.stored(spec) for output, spec in zip(outputs, self.outputs, strict=True)]
        # An output that was allocated for another engine may be stored in a dtype that the steps do not compute in.
        results = [
            array if array.dtype == node.dtype else np.empty(array.shape, node.dtype)
            for array, node in zip(stored, graph.outputs, strict=True)
        ]
        totals = [np.full(shape, identity(node)) for node, shape in self.totals.items()]
        filled = [results[number] for number in self.direct] + totals
        given = [*self.inputs, *self.width]
        computed = [*(graph.outputs[number] for number in self.direct), *self.totals]
        for shape, parts, cuts in self.blocks:
            arrays = [
                _offsets(*part[:2], node.dtype) + part[2]
                if source is None
                else source[part].astype(node.dtype, copy=False)
                for node, source, part in zip(self.inputs, sources, parts, strict=True)
            ]
            targets = [array[cut] for array, cut in zip(filled, cuts, strict=True)]
            running = targets[len(self.direct) :]
            partials = [np.empty_like(total) for total in running]
            arrays += [*self.width.values(), *targets[: len(self.direct)], *partials]
            self._steps(shape, given, computed, arrays).run(arrays)
            for node, total, partial in zip(self.totals, running, partials, strict=True):
                getattr(np, node.detail)(total, partial, out=total)
        if self.final:
            scalars = {
                node: source for node, source in zip(self.inputs, sources, strict=True) if node.weak
            } | self.width
            arrays = [*scalars.values(), *totals, *(results[number] for number in self.final)]
            finished = [graph.outputs[number] for number in self.final]
            self._steps(None, [*scalars, *self.totals], finished, arrays).run(arrays)
        for array, result in zip(stored, results, strict=True):
            if array is not result:
                np.copyto(array, result, casting="unsafe")
