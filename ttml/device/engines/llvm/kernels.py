"""Chooses a kernel's code and cuts its launch into tasks."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ttml.device import settings
from ttml.device.engines import numpy as numpy_engine
from ttml.device.engines.llvm import calls, elementary, target
from ttml.device.engines.llvm.commands import SMALLEST_TASK
from ttml.device.engines.llvm.kernel_access import Access, Edge, KernelSplit, Step, Variant
from ttml.device.engines.llvm.kernel_code import ROWS_AT_ONCE, SLOT, write_kernel
from ttml.device.engines.llvm.transposes import transpose_call
from ttml.device.engines.loops import merged_kernel, permuted_kernel
from ttml.device.kernels.jobs import Executable, KernelJob, Source
from ttml.device.kernels.tracing import Graph
from ttml.device.tensor.layout import ceil_div, round_up
from ttml.device.tensor.spec import Spec

LANES = (16, 8, 4, 1)
MOST_LANES = 64
LONGEST_INTERLEAVED = 300  # nodes: a longer kernel has enough independent steps already
SHORTEST_RUN = 8  # fewer steps along an axis do not repay finding its start
FAR_APART = 8  # times their width: the CPU does not prefetch such rows
MOST_STREAMS = 12  # tensors whose addresses fit the registers, and that the CPU prefetches by itself
WIDEST_MASKED = 48  # columns
TASKS_PER_THREAD = 4
WIDEST_BAND = 4096  # columns: their running totals stay in L1
TRANSPOSING_BAND = 32  # columns: the cache line of each is still there for the next row
LONGEST_CHUNK = 2048  # rows added one after another; more would lose accuracy
CACHED_ELEMENTS = 2048  # of the rows that go through the passes together


_STEPS: dict[int, Step] = {0: "fixed", 1: "unit", -1: "reversed"}


@functools.cache
def _compiled(variant: Variant) -> int:
    return target.load(write_kernel(variant), variant.cpu, "entry")[0]


def _access(source: Source, spec: Spec | None, walk: int) -> Access:
    step = spec.strides[-1] if spec else 0
    return Access(source, spec.storage if spec else None, _STEPS.get(step, "strided"), walk)


def _lanes(graph: Graph, width: int, is_crowded: bool, can_mask: bool) -> int:
    """Four 512-bit vectors at a time hide one another's latency, where few of their lanes would be repeats."""
    fills = width >= 4 * MOST_LANES or not width % MOST_LANES
    if fills and not is_crowded and target.current().lanes == LANES[0] and len(graph.nodes) <= LONGEST_INTERLEAVED:
        return MOST_LANES // (2 if all(node.dtype.itemsize == 8 for node in graph.outputs) else 1)
    if can_mask and width > 1:
        return min((count for count in LANES if count >= width), default=LANES[0])
    return next(count for count in LANES if count <= width)


def _work(job: KernelJob, variant: Variant) -> int:
    return (
        math.prod(job.shape)
        * (len(variant.graph.nodes) + 4 * len(variant.accesses))
        * max(LANES[0] // variant.lanes, 1)
    )


def _split(job: KernelJob, variant: Variant, threads: int) -> tuple[KernelSplit, int]:
    """How to cut the launch, and the bytes of scratch that takes."""
    graph = variant.graph
    width, groups = job.shape[-1], math.prod(job.shape[: job.groups])
    rows = math.prod(job.shape[job.groups : -1])
    totals = graph.find("reduce_column")
    tasks = min(max(_work(job, variant) // SMALLEST_TASK, 1), threads * TASKS_PER_THREAD if threads > 1 else 1)

    whole_rows = graph.find("reduce_row") or any(not node.wide for node in totals)
    transposes = any(spec and 0 < spec.strides[-2] < spec.strides[-1] for spec in job.operands)
    widest = TRANSPOSING_BAND if transposes else WIDEST_BAND if totals else width
    bands = max(ceil_div(tasks, groups * rows), ceil_div(width, widest))
    band = width if whole_rows else min(round_up(ceil_div(width, bands), max(variant.lanes, LANES[0])), width)
    bands = max(width - variant.lanes, 0) // band + 1  # so the last band holds at least one vector
    chunks = max(ceil_div(tasks, groups * bands), ceil_div(rows, LONGEST_CHUNK) if totals else 1)
    chunk_rows = ceil_div(rows, chunks)
    chunks = ceil_div(rows, chunk_rows)
    units = groups * bands * chunks
    task_units = ceil_div(units, tasks)

    at_once = min(max(CACHED_ELEMENTS // width, 1), ROWS_AT_ONCE) if graph.find("reduce_row") else rows
    kept = [*variant.passes.saved, *(node for node in totals if node.wide)]
    row_bytes = round_up(max(((band + 2 * MOST_LANES) * node.dtype.itemsize for node in kept), default=SLOT), 64)
    thread_bytes = calls.thread_stride(len(variant.passes.saved) * at_once * row_bytes, threads)
    split = KernelSplit(
        width=width,
        band=band,
        bands=bands,
        group_rows=rows,
        chunk_rows=chunk_rows,
        chunks=chunks,
        units=units,
        task_units=task_units,
        tasks=ceil_div(units, task_units),
        rows_at_once=at_once,
        row_bytes=row_bytes,
        thread_bytes=thread_bytes,
        totals_start=threads * thread_bytes,
        axes=len(job.shape) - 1,
    )
    return split, split.totals_start + (units if chunks > 1 else threads) * len(totals) * row_bytes


def _with_long_runs(job: KernelJob) -> KernelJob:
    """Walk a very short axis, such as a patch's rows or an image's colours, outside the longer one next to it."""
    if not job.graph.is_pointwise:
        return job
    order = list(range(len(job.shape)))
    is_strided = any(spec and spec.strides[-1] > 1 for spec in job.operands)
    for inner in (-1, -2)[not is_strided : len(order) - 1]:
        if job.shape[order[inner]] < min(SHORTEST_RUN, job.shape[order[inner - 1]]):
            order[inner], order[inner - 1] = order[inner - 1], order[inner]
    return job if order == sorted(order) else permuted_kernel(job, order)


def _variant(job: KernelJob) -> tuple[Variant, list[Sequence[int]], list[Sequence[int]]]:
    """The code for a merged job, with each tensor's strides, and those of each walk."""
    specs = (*job.operands, *job.outputs)
    sources = (*job.sources, *[Source.MEMORY] * len(job.outputs))
    width = job.shape[-1]
    graph = elementary.expanded(job.graph)
    strides = [
        spec.strides if spec and source is Source.INDEX else calls.byte_strides(spec, len(job.shape))
        for source, spec in zip(sources, specs, strict=True)
    ]
    # Many tensors are mostly shifted views of a few. Sharing their arithmetic is worth code that serves fewer launches.
    is_crowded = sources.count(Source.MEMORY) > MOST_STREAMS
    walks = list(dict.fromkeys(strides)) if is_crowded else strides
    accesses = tuple(map(_access, sources, specs, map(walks.index, strides) if is_crowded else range(len(specs))))
    # A vector that is moved back waits for its neighbour's store, which costs a short row most of its time.
    is_short = width < WIDEST_MASKED and all(each.step in ("fixed", "unit") for each in accesses)
    can_mask = is_short and target.current().lanes == LANES[0]
    lanes = _lanes(graph, width, is_crowded, can_mask)
    ragged = bool(width % lanes and job.graph.find("reduce_row"))
    edge: Edge = "even" if is_crowded and not width % lanes else "moved back"
    edge = "masked" if can_mask and width % lanes else edge
    prefetches = is_crowded and any(spec and spec.strides[-2] >= FAR_APART * width for spec in job.operands)
    variant = Variant(graph, accesses, lanes, ragged, edge, prefetches, job.flush_denormals, target.current())
    return variant, strides, walks


def order_of_sums(job: KernelJob) -> object:
    """What two kernels have in common if they add up a row in the same order."""
    variant = _variant(merged_kernel(job))[0]
    return variant.lanes, variant.edge == "masked"


def compile_kernel(job: KernelJob) -> Executable:
    call = kernel_call(job, settings.thread_count())
    return call.executable() if call else numpy_engine.compile_kernel(job)


def kernel_call(job: KernelJob, threads: int) -> calls.Call | None:
    """Empty launches are left to NumPy."""
    if 0 in job.shape:
        return None
    job = merged_kernel(job)
    if call := transpose_call(job, threads * TASKS_PER_THREAD if threads > 1 else 1):
        return call
    job = _with_long_runs(job)
    variant, strides, walks = _variant(job)
    split, scratch_bytes = _split(job, variant, threads)
    floats = {node.detail for node in job.graph.find("input") if node.weak and node.dtype != np.int64}
    unused = set(range(len(job.sources))) - {node.detail for node in job.graph.find("input")}
    formats = "".join(
        "d" if n in floats or (n in unused and s is Source.SCALAR) else "q" for n, s in enumerate(job.sources)
    )
    formats += "q" * len(job.outputs)
    fixed = [*split, *(each[-1] for each in strides), *calls.axes_table(job.shape[:-1], walks)]
    order = range(len(job.sources))
    return calls.Call(_compiled(variant), _work(job, variant), order, job.sources, formats, fixed, scratch_bytes)
