"""Runs a kernel block by block."""

import functools
import itertools
import math
import operator
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttml.device import settings
from ttml.device.engines.loops import merged_kernel, permuted_kernel
from ttml.device.engines.numpy.functions import SHORT_RUN
from ttml.device.engines.numpy.pending import Place, stored, wait_for
from ttml.device.engines.numpy.rewrites import quickest_graph
from ttml.device.engines.numpy.steps import NO_WARNINGS, Steps
from ttml.device.engines.numpy.workers import BLOCK_ELEMENTS, parallel_for
from ttml.device.kernels.graph import identity
from ttml.device.kernels.jobs import Executable, KernelJob, Source
from ttml.device.kernels.tracing import Graph, Node
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import ceil_div, round_up
from ttml.device.tensor.strides import Sizes

THREADED_SIZE = 500_000  # elements: on fewer, threads lose more to the GIL and to each other's caches than they gain
THREADED_SLOW_SIZE = 250_000  # the same for a kernel with long calls: a lookup, or moves of short runs
LONE_BLOCK = 1 << 17  # elements: one thread need not queue for the GIL, so its blocks can fit a nearer cache
LONG_KERNEL = 1 << 16  # elements: from here on it repays waking a worker to make a pending product meanwhile
SHORT_AXIS = 4  # such as a pooling window's
MOST_THREADS = 4  # more would only queue for the GIL

Window = tuple[slice, ...]


def compile_kernel(job: KernelJob) -> Executable:
    return BlockedKernel(merged_kernel(job)).run


def windows(shape: Sizes, whole_rows: bool, threads: int, largest: int) -> list[Window]:
    """Cut `shape` into blocks of about `largest` elements or fewer, that `threads` can share evenly."""
    last = len(shape) - (2 if whole_rows else 1)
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
    indices: list[tuple[Array, Array | None]]  # each one's offsets within the block, and where the block starts


class BlockedKernel:
    """Its steps take the numbers, the width, the indices, the tensors, the outputs by row, and then the totals."""

    def __init__(self, job: KernelJob, most_threads: int = MOST_THREADS, block_size: int = LONE_BLOCK) -> None:
        self.job = job = _short_axes_first(job)
        graph = quickest_graph(job)
        numbers, indices, tensors = (
            [node for node in graph.find("input") if job.sources[node.detail] is source]
            for source in (Source.SCALAR, Source.INDEX, Source.MEMORY)
        )
        specs: list[Any] = [spec and spec.compact() for spec in (*job.operands, *job.outputs)]
        self.numbers = [node.detail for node in numbers]
        self.number_dtypes = [node.dtype for node in numbers]
        self.widths = [np.asarray(job.shape[-1], node.dtype) for node in graph.find("width")]
        self.last_numbers: tuple[list[Any], list[Array]] = [None] * len(numbers), self.widths
        self.indices = [(specs[node.detail], node.dtype) for node in indices]
        outputs = dict(enumerate(graph.outputs, len(job.operands)))
        by_row, final = ({n: node for n, node in outputs.items() if node.total is total} for total in (False, True))
        self.places = [Place.of(number, specs[number]) for number in (*(node.detail for node in tensors), *by_row)]
        self.final_places = [Place.of(number, specs[number]) for number in final]
        kept = job.shape[: job.groups] + (1,) * (len(job.shape) - job.groups - 1)
        self.totals = {node: (*kept, job.shape[-1] if node.wide else 1) for node in graph.find("reduce_column")}
        uniform = [*numbers, *graph.find("width")]
        self.each_block = _Stage(Graph((*by_row.values(), *self.totals)), job.groups, [*uniform, *indices, *tensors])
        self.at_the_end = _Stage(Graph(tuple(final.values())), job.groups, [*uniform, *self.totals])
        size = math.prod(job.shape)
        has_slow_passes = graph.find("lookup") or (len(job.shape) > 2 and job.shape[-1] < SHORT_RUN)
        is_large = size >= (THREADED_SLOW_SIZE if has_slow_passes else THREADED_SIZE)
        self.threads, self.is_long = min(settings.thread_count(), most_threads) if is_large else 1, size >= LONG_KERNEL
        largest = BLOCK_ELEMENTS if self.threads > 1 else block_size
        self.blocks = list(map(self._block, windows(job.shape, bool(graph.find("reduce_row")), self.threads, largest)))
        # What the steps take before the tensors, if those need not be cut.
        self.whole = [offsets for offsets, _ in self.blocks[0].indices] if len(self.blocks) == 1 else None

    def _block(self, window: Window) -> BlockViews:
        shape, indices = tuple(cut.stop - cut.start for cut in window), []
        for spec, dtype in self.indices:
            start = sum(cut.start * stride for cut, stride in zip(window, spec.strides, strict=True))
            offsets = _offsets(spec.view(shape, spec.strides).compact().shape, spec.strides, dtype)
            indices.append((offsets, np.asarray(start).astype(dtype) if start else None))
        cuts = [_clip(window, place.shape) for place in self.places]
        return BlockViews(shape, cuts, [_clip(window, each) for each in self.totals.values()], indices)

    def _run_block(self, numbers: list[Array], arrays: list[Array], block: BlockViews, partials: Any = ()) -> None:
        indices = [offsets if start is None else offsets + start for offsets, start in block.indices]
        parts = [array[cut] for array, cut in zip(arrays, block.cuts, strict=True)]
        self.each_block.run(block.shape, numbers, [*indices, *parts, *partials])

    def _totals(self, numbers: list[Array], arrays: list[Array]) -> list[Array]:
        """Each block fills totals of its own, which are combined in order, whichever thread made them."""
        if self.whole is not None:
            totals = [np.empty(shape, node.dtype) for node, shape in self.totals.items()]
            self.each_block.run(self.job.shape, numbers, self.whole + arrays + totals)
            return totals
        totals = [np.full(shape, identity(node)) for node, shape in self.totals.items()]
        shares = [[total[cut] for total, cut in zip(totals, block.totals, strict=True)] for block in self.blocks]
        partials = [list(map(np.empty_like, each)) for each in shares]
        parts = list(zip(self.blocks, partials, strict=True))
        parallel_for(lambda part: self._run_block(numbers, arrays, *part), parts, self.threads)
        with np.errstate(all="ignore"):
            for running, new in zip(shares, partials, strict=True):
                for node, total, partial in zip(self.totals, running, new, strict=True):
                    getattr(np, node.detail)(total, partial, out=total)
        return totals

    def _numbers(self, operands: Sequence[Any]) -> list[Array]:
        """The same list as last time if they are the same, and the steps then keep what they made of them."""
        given, (last, numbers) = [operands[number] for number in self.numbers], self.last_numbers
        if any(map(operator.is_not, given, last)):
            numbers = NO_WARNINGS.copy().run(list, map(np.asarray, given, self.number_dtypes)) + self.widths
            self.last_numbers = given, numbers
        return numbers

    def run_blocks(self, numbers: list[Array], arrays: list[Array]) -> None:
        if self.whole is None:
            parallel_for(functools.partial(self._run_block, numbers, arrays), self.blocks, self.threads)
        else:
            self.each_block.run(self.job.shape, numbers, self.whole + arrays)

    def run(self, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        wait_for(operands, outputs, self.is_long)
        self.compute((*operands, *outputs))

    def compute(self, tensors: Sequence[Any]) -> None:
        """`run` on its operands and then its outputs, once they are ready."""
        numbers = self._numbers(tensors) if self.numbers else self.widths
        arrays = stored(tensors, self.places)
        if self.totals:
            self.at_the_end.run((), numbers, self._totals(numbers, arrays) + stored(tensors, self.final_places))
        else:
            self.run_blocks(numbers, arrays)


class _Stage(threading.local):
    """A graph's steps for each shape of block. They hold their thread's registers."""

    def __init__(self, graph: Graph, groups: int, given: Sequence[Node]) -> None:
        self.graph, self.groups, self.given = graph, groups, given
        _ = graph.nodes  # now, while a fork must wait: Python 3.11 takes a lock for this, which a child would inherit
        self.steps: dict[Sizes, Steps] = {}

    def run(self, block: Sizes, numbers: list[Array], arrays: list[Array]) -> None:
        steps = self.steps.get(block)
        if steps is None:
            steps = self.steps[block] = Steps(self.graph, block, self.groups, self.given, numbers, arrays)
        steps.run(numbers, arrays)


def _short_axes_first(job: KernelJob) -> KernelJob:
    """Further in, a short axis that an operand is broadcast along would cut every pass into short runs."""
    if not job.graph.is_pointwise or job.shape[-1] >= SHORT_RUN or len(job.shape) < 3:
        return job
    specs = [spec for spec in job.operands if spec]
    short = [n for n, size in enumerate(job.shape[:-1]) if size <= SHORT_AXIS and not all(s.strides[n] for s in specs)]
    if math.prod(job.shape) < LONG_KERNEL * math.prod(job.shape[axis] for axis in short):
        return job
    return permuted_kernel(job, [*short, *(axis for axis in range(len(job.shape)) if axis not in short)])
