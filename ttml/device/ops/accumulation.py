"""Adding values up at the places that an index names: the gradient of every kind of lookup."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ttml.device.kernels.jobs import Engine, Plan, Runner, ScatterJob, scratch
from ttml.device.numerics.dtypes import FLOAT32, FLOATS, INT32, DataType
from ttml.device.ops.copies import plan_typecast
from ttml.device.ops.creation import plan_fill
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec, make_spec
from ttml.device.tensor.strides import Sizes


@dataclass(frozen=True)
class _SumsJob:
    """Starts the sums from zero, and rounds them once. Wider sums exist only on the host."""

    adding: ScatterJob
    dtype: DataType

    def compile(self, engine: Engine) -> Runner:
        wide = self.adding.out
        clear, add = (
            plan_fill(wide.shape, int, wide.dtype, wide.layout).job.compile(engine),
            self.adding.compile(engine),
        )
        narrow = None if self.dtype is wide.dtype else plan_typecast(wide, self.dtype).job.compile(engine)

        def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            sums = (scratch(wide),) if narrow else outputs
            clear((0,), sums)
            add(operands, sums)
            if narrow:
                narrow(sums, outputs)

        return run


@planner
def _plan_sums(name: str, values: Spec, index: Spec, axis: int, shape: Sizes, dtype: DataType) -> Plan:
    sums = functools.partial(make_spec, shape, layout=values.layout)
    adding = ScatterJob(values, index.expanded(values.shape), sums(FLOAT32 if dtype in FLOATS else INT32), axis)
    return Plan(name, _SumsJob(adding, dtype), (values, index), (sums(dtype),), shape, True)


def add_at(name: str, values: Tensor, index: Tensor, axis: int, shape: Sizes, dtype: DataType) -> Tensor:
    """Zeros of `shape`, plus each of `values` at its own place, except that `index` gives the place along `axis`.

    The caller has checked the index, which broadcasts to the values and may count from the end.
    """
    return launch(_plan_sums(name, values.spec, index.spec, axis, tuple(shape), dtype), (values, index))[0]
