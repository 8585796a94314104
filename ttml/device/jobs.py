"""The work in a program, as the host sees it. A job carries its own specs and takes only memory from tensors."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ttml.device.compute import ComputeKernelConfig
from ttml.device.rounding import Packer
from ttml.device.spec import Spec
from ttml.device.strides import Sizes
from ttml.device.tensor import Tensor
from ttml.device.tracing import Graph

Runner = Callable[[Sequence[Any], Sequence[Tensor]], None]
"""Takes a launch's operands and fills its outputs."""


class Engine(Protocol):
    def compile_kernel(self, job: KernelJob) -> Runner: ...

    def compile_matmul(self, job: MatmulJob) -> Runner: ...


class Job(Protocol):
    def compile(self, engine: Engine) -> Runner: ...


class Source(enum.Enum):
    """Where a kernel operand's values come from."""

    MEMORY = enum.auto()  # a tensor
    INDEX = enum.auto()  # nowhere: each value is the offset that the spec's strides lead to
    SCALAR = enum.auto()  # a Python number, given at each launch
    ABSENT = enum.auto()  # None


@dataclass(frozen=True)
class KernelJob:
    """Run `graph` over `shape`, of rank 2 or more, whose last axis is the row.

    Every spec is broadcast to `shape`. Reductions across rows keep the first `groups` axes apart.
    """

    graph: Graph
    shape: Sizes
    sources: tuple[Source, ...]
    operands: tuple[Spec | None, ...]
    outputs: tuple[Spec, ...]
    groups: int = 0
    flush_denormals: bool = False  # the engine may, where that is faster

    def compile(self, engine: Engine) -> Runner:
        return engine.compile_kernel(self)


@dataclass(frozen=True)
class MatmulJob:
    """`out = pack(a @ b + bias)` on operands (a, b, bias). The specs share their batch axes, and `bias` may be `out`."""

    a: Spec
    b: Spec
    bias: Spec | None
    out: Spec
    pack: Packer
    working_float: np.dtype[Any]
    config: ComputeKernelConfig

    def compile(self, engine: Engine) -> Runner:
        return engine.compile_matmul(self)


@dataclass(frozen=True)
class HostJob:
    """Call `function(*operands, *outputs)` on the stored arrays, whatever the engine. It writes exact values."""

    function: Callable[..., None]

    def compile(self, engine: Engine) -> Runner:
        def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            with np.errstate(all="ignore"):
                self.function(*[each.stored() if type(each) is Tensor else each for each in (*operands, *outputs)])

        return run
