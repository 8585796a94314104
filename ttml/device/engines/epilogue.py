"""The last step of a matmul on either fast engine: add up its partial sums and the bias, and round once."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttml.device.kernels.epilogues import Epilogue
from ttml.device.kernels.jobs import KernelJob, MatmulJob, Source
from ttml.device.kernels.tracing import Block, Graph, Input, trace
from ttml.device.numerics.rounding import Packer
from ttml.device.settings import PLANS_KEPT
from ttml.device.tensor.spec import Spec


def finished(pack: Packer, addends: Sequence[Block]) -> Block:
    """The last of `addends` is the bias, if there is one, or what an `Epilogue` takes in its place."""
    if isinstance(pack, Epilogue) and pack.takes_other:
        return pack(functools.reduce(operator.add, addends[:-1]), addends[-1])
    return pack(functools.reduce(operator.add, addends))


@functools.lru_cache(PLANS_KEPT)
def epilogue_graph(pack: Packer, addends: int, real: np.dtype[Any]) -> Graph:
    return trace(lambda *each: finished(pack, each), [Input(real)] * addends, real)


def epilogue_job(job: MatmulJob, sums: Sequence[Spec]) -> KernelJob:
    """Its operands are the `sums`, and then the bias if there is one."""
    addends = (*sums, job.bias) if job.bias else tuple(sums)
    graph = epilogue_graph(job.pack, len(addends), job.working_float)
    return KernelJob(graph, job.out.shape, (Source.MEMORY,) * len(addends), addends, (job.out,))
