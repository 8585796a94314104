"""Runs a kernel on blocks of tiles.

A row may be longer than DST, so each reduction takes a sweep of its own over the blocks, and a last sweep packs the
results. Nothing but a reduction's running value is kept from one block to the next.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.engines.tiles import memory
from ttml.device.engines.tiles.memory import Tiles, is_data
from ttml.device.kernels.graph import identity
from ttml.device.kernels.jobs import Executable, KernelJob, Source
from ttml.device.kernels.schedule import DstBlock
from ttml.device.kernels.tracing import Node
from ttml.device.numerics.dtypes import Array
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE_SIDE, ceil_div, round_up


def compile_kernel(job: KernelJob) -> Executable:
    in_memory = [spec for spec, source in zip(job.operands, job.sources, strict=True) if source is Source.MEMORY]
    tensors = [*filter(None, in_memory), *job.outputs]
    blocks = memory.schedule(job.shape, job.float32_dst, tensors, whole_rows=bool(job.graph.find("reduce_row")))

    @np.errstate(all="ignore")
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        launch = _Launch(job, blocks, operands)
        for node in job.graph.find("reduce_row"):
            launch.reduce_along(node)
        for node in job.graph.find("reduce_column"):
            launch.reduce_across(node)
        launch.pack([output.stored(spec.compact()) for output, spec in zip(outputs, job.outputs, strict=True)])

    return run


class _Launch:
    def __init__(self, job: KernelJob, blocks: list[DstBlock], operands: Sequence[Any]) -> None:
        self.job, self.blocks = job, blocks
        *batch, self.height, self.width = job.shape
        self.rows_in_matrix = ceil_div(self.height, TILE_SIDE)  # these two count rows of tiles
        self.rows = math.prod(batch) * self.rows_in_matrix
        self.tiled: dict[Node, Tiles] = {}
        self.by_row: dict[Node, Array] = {}
        self.known = {node: np.asarray(self.width) for node in job.graph.find("width")}
        for node in job.graph.find("input"):
            self._load(node, operands[node.detail])

    def _load(self, node: Node, operand: Any) -> None:
        spec = self.job.operands[node.detail]
        if spec is None:
            self.known[node] = np.asarray(operand, node.dtype)
            return
        if not node.wide:
            spec = spec.view((*spec.shape[:-1], 1), spec.strides)
        if self.job.sources[node.detail] is Source.INDEX:
            values = np.tensordot(spec.strides, np.indices(spec.shape), 1)
        else:
            values = operand.stored(spec)
        self.tiled[node] = Tiles(values.astype(node.dtype))

    def compute(self, node: Node, block: DstBlock | None, values: dict[Node, Array]) -> Array:
        """`node` on one block, padding and all. `values` has what is computed for that block so far."""
        if node in values:
            return values[node]
        args = [self.compute(arg, block, values) for arg in node.args if node not in self.by_row]
        if block and node in self.by_row:
            value = self.by_row[node][block.row]
        elif block and node.op == "input":
            tiles = self.tiled[node]
            value = tiles.unpack(block.row, block.columns) if node.wide else tiles.unpack(block.row, range(1))[:, :1]
        elif node.op == "constant":
            value = node.detail
        elif node.op in ("cast", "view"):
            value = args[0].astype(node.dtype) if node.op == "cast" else args[0].view(node.dtype)
        else:
            value = getattr(np, node.op)(*args)
        return values.setdefault(node, np.asarray(value))

    def _reduced(self, node: Node, block: DstBlock, mask: Array, axis: int) -> Any:
        operand = self.compute(node.args[0], block, dict(self.known))
        values = memory.masked(np.broadcast_arrays(operand, mask)[0], mask, identity(node))
        return getattr(np, node.detail).reduce(values, axis, node.dtype, keepdims=True)

    def reduce_along(self, node: Node) -> None:
        results = np.full((self.rows, TILE_SIDE, 1), identity(node))
        for block in self.blocks:
            partial = self._reduced(node, block, is_data(block.columns, self.width)[None], axis=1)
            getattr(np, node.detail)(results[block.row], partial, out=results[block.row])
        self.by_row[node] = results

    def reduce_across(self, node: Node) -> None:
        kept = self.job.shape[: self.job.groups]
        totals = np.full((math.prod(kept), 1, round_up(self.width + 1, TILE_SIDE)), identity(node))
        for block in self.blocks:
            row = block.row % self.rows_in_matrix
            partial = self._reduced(node, block, is_data(range(row, row + 1), self.height)[:, None], axis=0)
            columns = slice(block.columns.start * TILE_SIDE, block.columns.stop * TILE_SIDE)
            running = totals[block.row * len(totals) // self.rows, :, columns]
            getattr(np, node.detail)(running, partial, out=running)
        width = self.width if node.wide else 1
        self.known[node] = totals[..., :width].reshape(*kept, *[1] * (len(self.job.shape) - len(kept) - 1), width)

    def pack(self, outputs: Sequence[Array]) -> None:
        results = list(zip(self.job.graph.outputs, outputs, strict=True))
        tiled = {node: Tiles.filled(self.job.shape, 0, node.dtype) for node, _ in results if not node.total}
        for block in self.blocks if tiled else ():
            values = dict(self.known)
            for node, tiles in tiled.items():
                tiles.pack(block, self.compute(node, block, values))
        for node, stored in results:
            if node.total:
                np.copyto(stored, self.compute(node, None, dict(self.known)), casting="unsafe")
            elif self.blocks:
                tiled[node].write_to(stored)
