"""Ops that move data by index. Each is one NumPy function that all engines share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttml.device.engines.numpy.workers import parallel_for
from ttml.device.kernels.jobs import HostJob, Plan
from ttml.device.numerics.dtypes import FLOAT32, Array
from ttml.device.runtime.launch import launch
from ttml.device.settings import planner, thread_count
from ttml.device.tensor import Tensor
from ttml.device.tensor.spec import Spec


@planner
def plan_host(
    function: Callable[..., object], inputs: tuple[Spec, ...], outputs: tuple[Spec, ...], quiet: bool = True
) -> Plan:
    widest = max((*outputs, *inputs), key=lambda spec: spec.size) if not outputs else outputs[0]
    name = function.__name__.strip("_")
    return Plan(name, HostJob(function, quiet), inputs, outputs, widest.shape, widest.dtype is FLOAT32)


def run_on_host(function: Callable[..., None], operands: Sequence[Any], *outputs: Spec) -> Sequence[Tensor]:
    """Launch `function(*operands, *outputs)` on stored arrays, as a program named after it.

    Nothing rounds what it writes, so a function that does arithmetic fills float32, and its caller casts.
    """
    inputs = tuple([each.spec for each in operands if type(each) is Tensor])
    return launch(plan_host(function, inputs, outputs), operands)


def plan_check(function: Callable[..., object], *inputs: Spec) -> Plan:
    """A host function that only raises or not, and does no arithmetic on floats."""
    return plan_host(function, inputs, (), quiet=False)


def run_on_host_into(function: Callable[..., None], operands: Sequence[Any], out: Tensor) -> Tensor:
    """`run_on_host` into a tensor that no other code can read."""
    inputs = tuple([each.spec for each in operands if type(each) is Tensor])
    return launch(plan_host(function, inputs, (out.spec,)), operands, (out,))[0]


def in_parts(function: Callable[..., None], *arrays: Array, smallest: int = 1 << 16) -> None:
    """For a host function: share runs of the arrays' first axis among the threads.

    Each run of the first array has `smallest` elements or more, on average.
    """
    if arrays[0].size < 2 * smallest:
        function(*arrays)
        return
    count = min(len(arrays[0]), arrays[0].size // smallest)
    parts = list(zip(*(np.array_split(each, count) for each in arrays), strict=True))
    parallel_for(np.errstate(all="ignore")(lambda part: function(*part)), parts, thread_count())


def in_range(indices: Array, count: int) -> bool:
    """Whether all lie in [0, count). One pass does, since a negative index read as unsigned is huge."""
    unsigned = indices.view(np.uint32) if indices.dtype == np.int32 else indices
    return not indices.size or bool(unsigned.item(unsigned.argmax()) < count)  # `max` is slower to start


def check_range(op: str, what: str, indices: Array, count: int) -> Array:
    if not in_range(indices, count):
        culprit = indices.min() if indices.min() < 0 else indices.max()
        raise IndexError(f"{op}: {what} {culprit} is out of range; there are {count}, so use 0 to {count - 1}")
    return indices
