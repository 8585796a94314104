"""Chooses how a matmul runs, and cuts it into blocks."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from llvmlite import ir

from ttml.device import settings
from ttml.device.engines import numpy as numpy_engine
from ttml.device.engines.epilogue import epilogue_graph, epilogue_job, finished
from ttml.device.engines.llvm import calls, prefetch, target, vectors
from ttml.device.engines.llvm.commands import SMALLEST_TASK
from ttml.device.engines.llvm.kernels import TASKS_PER_THREAD, compile_kernel, kernel_call
from ttml.device.engines.llvm.matmul_code import MatmulSplit, compiled
from ttml.device.engines.llvm.packing import Finishing, Words, write_pack, write_unpack
from ttml.device.engines.llvm.tile import UNROLL, Tile, write_tile
from ttml.device.engines.loops import merged_matmul
from ttml.device.kernels.jobs import Executable, KernelJob, MatmulJob, Source, scratch
from ttml.device.kernels.tracing import Block, Graph, Input, trace
from ttml.device.numerics import rounding
from ttml.device.numerics.dtypes import FLOAT32, NUMPY_BFLOAT16
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import MAX_RANK, ceil_div, round_up
from ttml.device.tensor.spec import Spec, make_spec

SLAB_BYTES = 192 << 10  # of B: with a strip of A and its sums, well inside a 512 KiB L2 cache
SHORT = 128  # rows: up to this many, reading B where it lies beats packing it
PAGE = 4096  # bytes. Rows that are this far apart share their sets of the cache
LONG_DEPTH = 4  # times the longer side of the output: beyond this, threads split the depth instead
B_SLICE = 32  # words
CACHED_BYTES = 512 << 10  # a smaller output is likely to be in L2 already
SUMS_BYTES = 1 << 20
FEW_ROWS = 2  # up to this many, packing would cost more than the product
FEW_COLUMNS = 8
# What packing one element costs, in multiply-adds: by copying, and by transposing.
COPY_COST, TRANSPOSE_COST = 6, 12


@functools.cache
def _routine(write: Callable[..., ir.Module], cpu: target.Target, *variant: Any) -> int:
    return target.load(write(*variant), cpu, "entry")[0]


@functools.cache
def _dot_graph(pack: rounding.Packer, biased: bool, real: vectors.DType) -> Graph:
    def dot(a: Block, b: Block, bias: Block) -> Block:
        total = (a * b).sum(axis=-1, keepdims=True)
        return finished(pack, [total, bias] if biased else [total])

    return trace(dot, [Input(real), Input(real), Input(real, wide=False)], real)


def _sources(job: MatmulJob) -> tuple[Source, ...]:
    return Source.MEMORY, Source.MEMORY, Source.MEMORY if job.bias else Source.ABSENT


def _as_dot_products(job: MatmulJob) -> KernelJob:
    """A kernel over [batch, rows, columns, depth], which reads both operands where they lie."""
    shape = (*job.out.shape, job.a.shape[-1])
    a = job.a.view(shape, (*job.a.strides[:-1], 0, job.a.strides[-1]))
    b = job.b.view(shape, (*job.b.strides[:-2], 0, job.b.strides[-1], job.b.strides[-2]))
    bias, out = job.bias and job.bias.view(shape, (*job.bias.strides, 0)), job.out.view(shape, (*job.out.strides, 0))
    return KernelJob(_dot_graph(job.pack, bool(bias), job.working_float), shape, _sources(job), (a, b, bias), (out,))


def _split_by_depth(job: MatmulJob, parts: int) -> Executable:
    """For a small product of long rows, such as a weight's gradient: each thread sums its own stretch of the depth."""
    (rows, columns), depth = job.out.shape, job.a.shape[-1] // parts
    a = job.a.view((parts, rows, depth), (depth * job.a.strides[1], *job.a.strides))
    b = job.b.view((parts, depth, columns), (depth * job.b.strides[0], *job.b.strides))
    partial, one = make_spec((parts, rows, columns), FLOAT32), make_spec((rows, columns), FLOAT32)
    multiply = compile_matmul(replace(job, a=a, b=b, bias=None, out=partial, pack=rounding.unrounded))
    finish = compile_kernel(epilogue_job(job, [one] * parts))

    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        sums = scratch(partial)
        multiply(operands, (sums,))
        finish([*(Tensor(one, sums.buffer, part * one.host_bytes) for part in range(parts)), operands[2]], outputs)

    return run


def _even_parts(size: int, parts: int, multiple: int) -> int:
    return round_up(ceil_div(size, parts), multiple)


def _blocks(job: MatmulJob, tile: Tile, slab: int, depth: int, threads: int) -> tuple[int, int]:
    """The rows and columns of a block that keep the threads evenly busy with the least packing."""
    *batch, rows, columns = job.out.shape
    count = math.prod(batch)
    threads = min(threads, max(count * rows * columns * depth // SMALLEST_TASK, 1))
    b_cost = COPY_COST if job.b.strides[-1] == 1 else TRANSPOSE_COST
    # Nothing hides the wait for a thread's first slab of B, so that is small if few rows share its cost.
    b_bytes = SLAB_BYTES // 3 if rows <= SHORT and tile.a_by_rows else SLAB_BYTES
    fewest_across = ceil_div(columns, max(b_bytes // tile.word // slab // tile.columns, 1) * tile.columns)

    def candidates() -> Any:
        for across in range(fewest_across, fewest_across + threads + 1):
            width = _even_parts(columns, across, tile.columns)
            fewest_down = ceil_div(rows * width * tile.word, SUMS_BYTES) if slab < depth else 1
            for down in range(fewest_down, fewest_down + threads + 1):
                height = _even_parts(rows, down, tile.rows)
                rounds = ceil_div(count * ceil_div(rows, height) * ceil_div(columns, width), threads)
                yield rounds * (height * width + height * COPY_COST + width * b_cost), height, -width

    _, height, width = min(candidates())
    return height, -width


def _words(spec: Spec, depth_axis: int, paired: bool) -> Words:
    return spec.storage if not paired else "adjacent pairs" if spec.strides[depth_axis] == 1 else "distant pairs"


def compile_matmul(job: MatmulJob) -> Executable:
    threads = settings.thread_count()
    if not _is_generated(job):
        return numpy_engine.compile_matmul(job)
    job = merged_matmul(job)
    depth = job.a.shape[-1]
    parts = math.gcd(depth, threads)
    is_long = depth > LONG_DEPTH * max(job.out.shape) and job.out.size * depth >= 10 * parts * SMALLEST_TASK
    if len(job.out.shape) == 2 and parts > 1 and is_long and not _has_few_rows(job):
        return _split_by_depth(job, parts)
    return _call(job, threads).executable()


def matmul_call(job: MatmulJob, threads: int) -> calls.Call | None:
    return _call(merged_matmul(job), threads) if _is_generated(job) else None


def _is_generated(job: MatmulJob) -> bool:
    return 0 not in (*job.a.shape, *job.b.shape)


def _has_few_rows(job: MatmulJob) -> bool:
    fits_a_kernel = len(job.out.shape) < MAX_RANK
    return min(job.out.shape[-2:]) <= FEW_ROWS and job.a.strides[-1] == job.b.strides[-2] == 1 and fits_a_kernel


def _tile(job: MatmulJob) -> Tile:
    cpu, real, (rows, columns) = target.current(), job.working_float, job.out.shape[-2:]
    paired = cpu.has_bfloat16_dot and job.a.storage == job.b.storage == NUMPY_BFLOAT16 and real == vectors.FLOAT32
    tile = Tile(cpu, paired, a_by_rows=job.a.strides[-2] != 1, real=real)
    is_readable = job.b.strides[-1] == 1 and columns >= tile.columns and not job.a.shape[-1] % (1 + paired)
    crowds_cache = not job.b.byte_strides[-2] * (1 + paired) % PAGE
    in_place = is_readable and rows <= (SHORT // 4 if crowds_cache else SHORT)
    return tile._replace(b_in_place="distant pairs" if paired else job.b.storage) if in_place else tile


def _reads_a_in_place(job: MatmulJob, tile: Tile) -> bool:
    if tile.a_by_rows:
        return job.a.strides[-1] == 1 and (tile.paired or job.a.storage == tile.real)
    return job.a.storage == tile.real and job.out.shape[-1] <= 2 * tile.columns  # too few panels to repay its packing


def _is_better_transposed(job: MatmulJob) -> bool:
    """If the output is held by columns; or if A is, and the few columns would leave most lanes of a long sum idle."""
    (rows, columns), (down, across) = job.out.shape[-2:], job.out.strides[-2:]
    is_thin = columns <= FEW_COLUMNS < rows and job.a.shape[-1] >= 16 * columns
    return (across > 1 and down == 1) or (is_thin and job.a.strides[-2] == 1)


def _call(job: MatmulJob, threads: int) -> calls.Call:
    if _has_few_rows(job) and (call := kernel_call(_as_dot_products(job), threads)):
        return call
    if not _is_better_transposed(job):
        return _tiled_call(job, threads)
    flipped = replace(job, a=job.b.transposed(), b=job.a.transposed(), out=job.out.transposed())
    call = _tiled_call(merged_matmul(replace(flipped, bias=job.bias and job.bias.transposed())), threads)
    return call._replace(order=(1, 0, 2))


def _routines(job: MatmulJob, tile: Tile, odd: int) -> dict[str, int]:
    """The fields of the split that say what its loops call. Only those that the sizes need are compiled."""
    (rows, columns), bias = job.out.shape[-2:], job.bias
    graph = epilogue_graph(job.pack, 1 + bool(bias), tile.real)
    finishing = Finishing(graph, job.out.storage, bias.storage if bias else None, bool(bias and bias.strides[-1]))
    contiguous = all(spec.strides[-1] in (0, 1) for spec in (job.out, bias) if spec)
    is_whole = contiguous and not rows % tile.rows and not columns % tile.columns
    low, narrow = 0 < rows % tile.rows <= tile.rows // 2, 0 < columns % tile.columns <= tile.lanes

    def pack(words: Words) -> int:
        return _routine(write_pack, tile.cpu, words, tile.real, tile.lanes)

    return {
        "contiguous": contiguous,
        "pack_a": pack(_words(job.a, -1, tile.paired)),
        "pack_b": pack(_words(job.b, -2, tile.paired)),
        "pack_half": odd and pack(NUMPY_BFLOAT16),  # as a float32, it is a pair with a zero
        "tile": _routine(write_tile, tile.cpu, tile, finishing),
        "low_tile": low and _routine(write_tile, tile.cpu, tile, None, True, False),
        "narrow_tile": narrow and _routine(write_tile, tile.cpu, tile, None, False, True),
        "corner_tile": low and narrow and _routine(write_tile, tile.cpu, tile, None, True, True),
        "unpack": not is_whole and _routine(write_unpack, tile.cpu, finishing, tile.lanes),
    }


def _tiled_call(job: MatmulJob, threads: int) -> calls.Call:
    tile, (*batch, rows, columns), depth = _tile(job), job.out.shape, job.a.shape[-1]
    paired = tile.paired
    odd, depth = depth % (1 + paired), ceil_div(depth, 1 + paired)
    slab = ceil_div(depth, ceil_div(depth, tile.deepest_slab))
    height, width = _blocks(job, tile, slab, depth, threads)
    panels = min(max(tile.deepest_slab // depth, 1), ceil_div(width, tile.columns))
    row_blocks, column_blocks = ceil_div(rows, height), ceil_div(columns, width)
    units = math.prod(batch) * row_blocks * column_blocks
    tasks = min(max(job.out.size * depth // SMALLEST_TASK, 1), threads * TASKS_PER_THREAD * 2 if threads > 1 else 1)
    task_units = ceil_div(units, tasks)

    sums_start, sums_step = tile.a_bytes + tile.word * slab * width * (not tile.b_in_place), tile.word * width + 64
    thread_bytes = calls.thread_stride(sums_start + sums_step * (height if slab < depth else tile.rows), threads)
    strides = [calls.byte_strides(spec, len(job.out.shape)) for spec in (job.a, job.b, job.bias, job.out)]
    a, b, bias, out = strides
    split = MatmulSplit(
        rows=rows,
        columns=columns,
        depth=depth,
        odd=odd,
        block_rows=height,
        block_columns=width,
        slab=slab,
        b_slice=B_SLICE if job.b.strides[-1] == 1 else slab,
        panels=panels,
        row_blocks=row_blocks,
        column_blocks=column_blocks,
        sharing=math.prod(batch) if not any(b[:-2]) and slab == depth else 1,
        units=units,
        task_units=task_units,
        tasks=ceil_div(units, task_units),
        thread_bytes=thread_bytes,
        sums_start=sums_start,
        sums_step=sums_step,
        a_row=a[-2],
        a_word=a[-1] * (1 + paired),
        a_pair=a[-1],
        b_word=b[-2] * (1 + paired),
        b_column=b[-1],
        b_pair=b[-2],
        bias_row=bias[-2],
        bias_column=bias[-1],
        out_row=out[-2],
        out_column=out[-1],
        out_ahead=out[-2] * tile.strip if job.out.size * job.out.storage.itemsize > CACHED_BYTES else 0,
        a_in_place=_reads_a_in_place(job, tile),
        b_in_place=bool(tile.b_in_place),
        **_routines(job, tile, odd),
        axes=len(batch) + 1,
    )
    parts = (job.a, (tile.strip, slab * (1 + paired))), (job.b, (slab * (1 + paired), width))
    table = [word for spec, sizes in parts for word in prefetch.region(spec, sizes, slab // UNROLL * panels)]
    table += calls.axes_table((1, *batch), [(0, *each[:-2]) for each in strides])
    work = job.out.size * depth
    scratch_bytes = threads * thread_bytes
    loops = compiled(tile._replace(paired=False, b_in_place=None))  # which only the routines depend on
    return calls.Call(loops, work, range(3), _sources(job), "qqqq", [*split, *table], scratch_bytes)
