"""Runs a kernel block by block."""

import functools
import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device import settings
from ttml.device.dtypes import BFLOAT16, Array
from ttml.device.engines.loops import merged_kernel
from ttml.device.engines.numpy.steps import BLOCK_ELEMENTS, Steps
from ttml.device.engines.numpy.tables import with_lookups
from ttml.device.engines.numpy.workers import spread
from ttml.device.jobs import KernelJob, Runner, Source
from ttml.device.layout import ceil_div, round_up
from ttml.device.spec import Spec
from ttml.device.strides import Sizes
from ttml.device.tensor import Tensor
from ttml.device.tracing import Graph, Node
from ttml.device.tracing.graph import identity

THREADED_WORK = 10_000_000  # elements times steps: on less, threads lose more to the GIL than they gain
LONE_BLOCK = 1 << 16  # elements: one thread need not queue for the GIL, so its blocks can fit a nearer cache
MOST_THREADS = 4  # more would only queue for the GIL
SMALLEST_LOOKUP = 4096  # elements: fewer do not repay making a table

Window = tuple[slice, ...]


def compile_kernel(job: KernelJob) -> Runner:
    return BlockedKernel(merged_kernel(job)).run


def windows(shape: Sizes, whole_rows: bool, threads: int) -> list[Window]:
    """Cut `shape` into blocks that fit in cache, and that `threads` can share evenly."""
    last = len(shape) - (2 if whole_rows else 1)
    largest = BLOCK_ELEMENTS if threads > 1 else LONE_BLOCK
    limit = min(largest, max(math.prod(shape) // threads, 1))
    axis = next((axis for axis in range(last) if math.prod(shape[axis + 1 :]) <= limit), last)
    most = max(largest // max(math.prod(shape[axis + 1 :]), 1), 1)
    parts = round_up(ceil_div(shape[axis], most), threads if math.prod(shape[:axis]) == 1 else 1)
    step = ceil_div(shape[axis], parts or 1) or 1
    cuts = [[slice(at, at + 1) for at in range(size)] for size in shape[:axis]]
    cuts.append([slice(at, min(at + step, shape[axis])) for at in range(0, shape[axis], step)])
    return list(itertools.product(*cuts, *([slice(0, size)] for size in shape[axis + 1 :])))


def _clip(window: Window, shape: Sizes) -> Window:
    return tuple(cut if size != 1 else slice(None) for cut, size in zip(window, shape, strict=True))


@functools.lru_cache(64)
def _offsets(shape: Sizes, strides: Sizes, dtype: np.dtype[Any]) -> Array:
    steps = (grid * stride for grid, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
    return np.asarray(sum(steps)).astype(dtype)


class Block(NamedTuple):
    number: int
    shape: Sizes
    inputs: list[Any]  # each one's window; for an index, the offsets within the block and where the block starts
    outputs: list[Window]
    totals: list[Window]


class BlockedKernel:
    def __init__(self, job: KernelJob, most_threads: int = MOST_THREADS) -> None:
        self.job = job
        self.graph = graph = with_lookups(job.graph, _bfloat16_operands(job))
        self.inputs = graph.find("input")
        self.width = {node: np.asarray(job.shape[-1]) for node in graph.find("width")}
        self.operands = [spec and spec.compact() for spec in (job.operands[node.detail] for node in self.inputs)]
        self.outputs = [spec.compact() for spec in job.outputs]
        self.direct = [number for number, node in enumerate(graph.outputs) if not node.total]
        self.final = [number for number, node in enumerate(graph.outputs) if node.total]
        kept = job.shape[: job.groups] + (1,) * (len(job.shape) - job.groups - 1)
        self.totals = {node: (*kept, job.shape[-1] if node.wide else 1) for node in graph.find("across")}
        work = math.prod(job.shape) * len(graph.nodes)
        self.threads = min(settings.thread_count(), most_threads) if work >= THREADED_WORK else 1
        cuts = windows(job.shape, bool(graph.find("along")), self.threads)
        self.blocks = list(itertools.starmap(self._block, enumerate(cuts)))
        self.steps = threading.local()  # they hold their thread's registers

    def _block(self, number: int, window: Window) -> Block:
        shape = tuple(cut.stop - cut.start for cut in window)
        inputs: list[Any] = []
        for node, spec in zip(self.inputs, self.operands, strict=True):
            if spec and self.job.sources[node.detail] is Source.INDEX:
                start = sum(cut.start * stride for cut, stride in zip(window, spec.strides, strict=True))
                offsets = _offsets(spec.view(shape, spec.strides).compact().shape, spec.strides, node.dtype)
                inputs.append((offsets, np.asarray(start).astype(node.dtype)))
            else:
                inputs.append(_clip(window, spec.shape) if spec else ...)
        outputs = [_clip(window, self.outputs[each].shape) for each in self.direct]
        return Block(number, shape, inputs, outputs, [_clip(window, each) for each in self.totals.values()])

    def _load(self, node: Node, spec: Spec | None, operand: Any) -> Array | None:
        if spec is None:
            return np.asarray(operand, node.dtype)
        return operand.stored(spec) if self.job.sources[node.detail] is Source.MEMORY else None

    def _new_steps(self, block: Sizes, given: Sequence[Node], results: Sequence[Node], arrays: list[Any]) -> Steps:
        shapes = [array.shape for array in arrays]
        known = dict(zip(given, shapes, strict=False))
        return Steps(Graph(tuple(results)), block, self.job.groups, known, shapes[len(given) :])

    def _run_block(self, sources: list[Any], results: list[Array], partials: list[Any], block: Block) -> None:
        arrays = [
            part[0] + part[1] if source is None else source[part].astype(node.dtype, copy=False)
            for node, source, part in zip(self.inputs, sources, block.inputs, strict=True)
        ]
        arrays += self.width.values()
        arrays += [results[number][cut] for number, cut in zip(self.direct, block.outputs, strict=True)]
        arrays += partials[block.number]
        steps = self.steps.__dict__.setdefault("by_shape", {})
        if block.shape not in steps:
            computed = [*(self.graph.outputs[number] for number in self.direct), *self.totals]
            steps[block.shape] = self._new_steps(block.shape, [*self.inputs, *self.width], computed, arrays)
        steps[block.shape].run(arrays)

    def _run_with_totals(self, sources: list[Any], results: list[Array]) -> None:
        """Each block fills totals of its own, which are combined in order, whichever thread made them."""
        totals = [np.full(shape, identity(node)) for node, shape in self.totals.items()]
        shares = [[total[cut] for total, cut in zip(totals, block.totals, strict=True)] for block in self.blocks]
        partials = [list(map(np.empty_like, each)) for each in shares]
        spread(functools.partial(self._run_block, sources, results, partials), self.blocks, self.threads)
        for running, new in zip(shares, partials, strict=True):
            for node, total, partial in zip(self.totals, running, new, strict=True):
                getattr(np, node.detail)(total, partial, out=total)
        numbers = {node: source for node, source in zip(self.inputs, sources, strict=True) if node.weak} | self.width
        arrays = [*numbers.values(), *totals, *(results[number] for number in self.final)]
        if not hasattr(self.steps, "final"):
            finished = [self.graph.outputs[number] for number in self.final]
            self.steps.final = self._new_steps((), [*numbers, *self.totals], finished, arrays)
        self.steps.final.run(arrays)

    @np.errstate(all="ignore")
    def run(self, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        sources = [self._load(n, spec, operands[n.detail]) for n, spec in zip(self.inputs, self.operands, strict=True)]
        stored = [output.stored(spec) for output, spec in zip(outputs, self.outputs, strict=True)]
        # An output that was allocated for another engine may be stored in a dtype that the steps do not compute in.
        results = [
            array if array.dtype == node.dtype else np.empty(array.shape, node.dtype)
            for array, node in zip(stored, self.graph.outputs, strict=True)
        ]
        if self.totals:
            self._run_with_totals(sources, results)
        else:
            no_totals = [()] * len(self.blocks)
            spread(functools.partial(self._run_block, sources, results, no_totals), self.blocks, self.threads)
        for array, result in zip(stored, results, strict=True):
            if array is not result:
                np.copyto(array, result, casting="unsafe")


def _bfloat16_operands(job: KernelJob) -> frozenset[int]:
    if math.prod(job.shape) < SMALLEST_LOOKUP:
        return frozenset()
    exact = (spec and spec.dtype is BFLOAT16 and spec.storage != np.float64 for spec in job.operands)
    return frozenset(number for number, is_exact in enumerate(exact) if is_exact)
