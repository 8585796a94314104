"""Runs a kernel block by block."""

import functools
import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device import settings
from ttml.device.engines.loops import merged_kernel
from ttml.device.engines.numpy.pending import stored, wait_for
from ttml.device.engines.numpy.rewrites import quickest_graph
from ttml.device.engines.numpy.steps import Steps
from ttml.device.engines.numpy.workers import BLOCK_ELEMENTS, parallel_for
from ttml.device.kernels.graph import identity
from ttml.device.kernels.jobs import Executable, KernelJob, Source
from ttml.device.kernels.tracing import Graph, Node
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div, round_up
from ttml.device.tensor.strides import Sizes

THREADED_SIZE = 1_000_000  # elements: on fewer, threads lose more to the GIL and to each other's caches than they gain
THREADED_LOOKUP = 250_000  # the same for a kernel with a lookup, which is one long call
LONE_BLOCK = 1 << 17  # elements: one thread need not queue for the GIL, so its blocks can fit a nearer cache
LONG_KERNEL = 1 << 16  # elements: from here on it repays waking a worker to make a pending product meanwhile
MOST_THREADS = 4  # more would only queue for the GIL

Window = tuple[slice, ...]


def compile_kernel(job: KernelJob) -> Executable:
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


class BlockViews(NamedTuple):
    shape: Sizes
    cuts: list[Window]  # of each tensor that is read or written
    totals: list[Window]
    indices: list[tuple[Array, Array]]  # each one's offsets within the block, and where the block starts


class BlockedKernel:
    """Its steps take the numbers, the width, the indices, the tensors, the outputs by row, and then the totals."""

    def __init__(self, job: KernelJob, most_threads: int = MOST_THREADS) -> None:
        self.job = job
        graph = quickest_graph(job)
        numbers, indices, tensors = (
            [node for node in graph.find("input") if job.sources[node.detail] is source]
            for source in (Source.SCALAR, Source.INDEX, Source.MEMORY)
        )
        specs: list[Any] = [spec and spec.compact() for spec in job.operands]
        self.numbers = [(node.detail, node.dtype) for node in numbers]
        self.widths = [np.asarray(job.shape[-1], node.dtype) for node in graph.find("width")]
        self.indices = [(specs[node.detail], node.dtype) for node in indices]
        self.tensors = [(node.detail, specs[node.detail]) for node in tensors]
        self.direct, self.final = (
            [
                (number, job.outputs[number].compact())
                for number, node in enumerate(graph.outputs)
                if node.total is total
            ]
            for total in (False, True)
        )
        kept = job.shape[: job.groups] + (1,) * (len(job.shape) - job.groups - 1)
        self.totals = {node: (*kept, job.shape[-1] if node.wide else 1) for node in graph.find("reduce_column")}
        uniform = [*numbers, *graph.find("width")]
        by_row, finished = ([graph.outputs[number] for number, _ in each] for each in (self.direct, self.final))
        self.each_block = _Stage(Graph((*by_row, *self.totals)), job.groups, [*uniform, *indices, *tensors])
        self.at_the_end = _Stage(Graph(tuple(finished)), job.groups, [*uniform, *self.totals])
        self.size = math.prod(job.shape)
        is_large = self.size >= (THREADED_LOOKUP if graph.find("lookup") else THREADED_SIZE)
        self.threads = min(settings.thread_count(), most_threads) if is_large else 1
        self.blocks = list(map(self._block, windows(job.shape, bool(graph.find("reduce_row")), self.threads)))

    def _block(self, window: Window) -> BlockViews:
        shape, indices = tuple(cut.stop - cut.start for cut in window), []
        for spec, dtype in self.indices:
            start = sum(cut.start * stride for cut, stride in zip(window, spec.strides, strict=True))
            offsets = _offsets(spec.view(shape, spec.strides).compact().shape, spec.strides, dtype)
            indices.append((offsets, np.asarray(start).astype(dtype)))
        cuts = [_clip(window, spec.shape) for _, spec in self.tensors + self.direct]
        return BlockViews(shape, cuts, [_clip(window, each) for each in self.totals.values()], indices)

    def _run_block(self, uniform: list[Array], arrays: list[Array], block: BlockViews, partials: Any = ()) -> None:
        indices = [offsets + start if start else offsets for offsets, start in block.indices]
        parts = [array[cut] for array, cut in zip(arrays, block.cuts, strict=True)]
        self.each_block.run(block.shape, [*uniform, *indices, *parts, *partials])

    def _totals(self, uniform: list[Array], arrays: list[Array]) -> list[Array]:
        """Each block fills totals of its own, which are combined in order, whichever thread made them."""
        totals = [np.full(shape, identity(node)) for node, shape in self.totals.items()]
        shares = [[total[cut] for total, cut in zip(totals, block.totals, strict=True)] for block in self.blocks]
        partials = [list(map(np.empty_like, each)) for each in shares]
        parts = list(zip(self.blocks, partials, strict=True))
        parallel_for(lambda part: self._run_block(uniform, arrays, *part), parts, self.threads)
        for running, new in zip(shares, partials, strict=True):
            for node, total, partial in zip(self.totals, running, new, strict=True):
                getattr(np, node.detail)(total, partial, out=total)
        return totals

    def arrays(self, operands: Sequence[Any], outputs: Sequence[Tensor]) -> list[Array]:
        arrays = [stored(operands[number], spec) for number, spec in self.tensors]
        for number, spec in self.direct:
            arrays.append(stored(outputs[number], spec))
        return arrays

    def run_blocks(self, uniform: list[Array], arrays: list[Array]) -> None:
        if len(self.blocks) == 1 and not self.indices:
            self.each_block.run(self.job.shape, uniform + arrays)
        else:
            parallel_for(functools.partial(self._run_block, uniform, arrays), self.blocks, self.threads)

    @np.errstate(all="ignore")
    def run(self, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        wait_for(operands, outputs, self.size >= LONG_KERNEL)
        uniform, arrays = [], self.arrays(operands, outputs)
        for number, dtype in self.numbers:
            uniform.append(np.asarray(operands[number], dtype))
        uniform += self.widths
        if self.totals:
            finished = [stored(outputs[number], spec) for number, spec in self.final]
            self.at_the_end.run((), [*uniform, *self._totals(uniform, arrays), *finished])
        else:
            self.run_blocks(uniform, arrays)


class _Stage(threading.local):
    """A graph's steps for each shape of block. They hold their thread's registers."""

    def __init__(self, graph: Graph, groups: int, given: Sequence[Node]) -> None:
        self.graph, self.groups, self.given = graph, groups, given
        self.steps: dict[Sizes, Steps] = {}

    def run(self, block: Sizes, arrays: list[Array]) -> None:
        steps = self.steps.get(block)
        if steps is None:
            steps = self.steps[block] = Steps(self.graph, block, self.groups, self.given, arrays)
        steps.run(arrays)
