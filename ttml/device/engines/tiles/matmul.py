"""Matmul tile by tile: a block of the result stays in DST while the tiles along K stream past."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.engines.tiles import memory
from ttml.device.engines.tiles.memory import Tiles, is_data
from ttml.device.kernels.jobs import Executable, MatmulJob
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import TILE_SIDE, ceil_div


def compile_matmul(job: MatmulJob) -> Executable:
    real, (height, depth) = job.working_float, job.a.shape[-2:]
    rows_in_matrix, steps = ceil_div(height, TILE_SIDE), ceil_div(depth, TILE_SIDE)
    specs = [job.a, job.b, *([job.bias] if job.bias else [])]
    blocks = memory.schedule(job.out.shape, job.config.fp32_dest_acc_en, [*specs, job.out])

    @np.errstate(all="ignore")
    def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        a, b, *bias = (Tiles(tensor.stored(spec).astype(real)) for tensor, spec in zip(operands, specs, strict=False))
        out = Tiles.filled(job.out.shape, 0, real)
        for block in blocks:
            matrix = block.row // rows_in_matrix
            dst = np.zeros((TILE_SIDE, TILE_SIDE * len(block.columns)), real)
            for k in range(steps):
                inside = is_data(range(k, k + 1), depth)
                left = memory.masked(a.unpack(block.row, range(k, k + 1)), inside, 0)
                right = memory.masked(b.unpack(matrix * steps + k, block.columns), inside[:, None], 0)
                dst += left @ right
            if bias:
                dst += bias[0].unpack(block.row, block.columns)
            out.pack(block, job.pack(dst))
        out.write_to(outputs[0].stored(job.out))

    return run
