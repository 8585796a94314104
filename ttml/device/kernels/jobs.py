"""Jobs: the work that the host does. A job carries its own specs and takes only memory from tensors."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ttml.device.kernels.tracing import Graph
from ttml.device.numerics import block_floats
from ttml.device.numerics.compute import ComputeKernelConfig
from ttml.device.numerics.dtypes import BLOCK_FLOATS, Array, store_exactly
from ttml.device.numerics.rounding import Packer
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

Executable = Callable[[Sequence[Any], Sequence[Tensor]], None]
"""Takes a launch's operands and fills its outputs."""


class Engine(Protocol):
    """One may also have `compile_batch(job: BatchJob) -> Executable | None`.

    If small parts do not suit it, it may have `coarse_part(shape, part)` and `compile_coarse_batch(job)` instead.
    For a trace, `can_chain(plan)` and `compile_chain(steps)` make one command of several steps, and an engine that has
    `order_of_sums(job)` gets its kernels fused.
    """

    def compile_kernel(self, job: KernelJob) -> Executable: ...

    def compile_matmul(self, job: MatmulJob) -> Executable: ...

    def compile_scatter(self, job: ScatterJob) -> Executable: ...

    def compile_gather(self, job: GatherJob) -> Executable: ...

    def compile_scan(self, job: ScanJob) -> Executable: ...


class Job(Protocol):
    def compile(self, engine: Engine) -> Executable: ...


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
    float32_dst: bool = True

    def compile(self, engine: Engine) -> Executable:
        computed = [node.op != "input" for node in self.graph.outputs]  # a copy keeps the exponents that it was given
        return _sharing_exponents(engine.compile_kernel(self), self.outputs, computed)


@dataclass(frozen=True)
class MatmulJob:
    """`out = pack(a @ b + bias)` on operands (a, b, bias). The specs share their batch axes; `bias` may be `out`."""

    a: Spec
    b: Spec
    bias: Spec | None
    out: Spec
    pack: Packer
    working_float: np.dtype[Any]
    config: ComputeKernelConfig

    def compile(self, engine: Engine) -> Executable:
        return _sharing_exponents(self.compile_product(engine), [self.out], [True])

    def compile_product(self, engine: Engine) -> Executable:
        return engine.compile_matmul(self)


IndexCheck = Callable[[Array], Array]
"""Gives the places that indices name, counted from the start, or raises.

An engine may skip it if every index lies inside the axis, and may call it after it has written the output.
"""


@dataclass(frozen=True)
class ScatterJob:
    """Combine operand 0 into the dense `out`, in row-major order, at the places along `axis` that operand 1 names.

    With no `op` it writes them, and of repeated places the last counts. `out` may then have any strides.
    """

    values: Spec
    index: Spec  # broadcast to the values' shape
    out: Spec
    axis: int
    op: Literal["add", "maximum", "minimum"] | None
    check: IndexCheck | None = None  # None if the caller has checked
    wraps: bool = False  # a negative index counts from the end

    def compile(self, engine: Engine) -> Executable:
        return engine.compile_scatter(self)


@dataclass(frozen=True)
class GatherJob:
    """Fill the dense `out` from operand 0, at the places along `axis` that operand 1 names."""

    values: Spec
    index: Spec  # broadcast to the output's shape
    out: Spec
    axis: int
    check: IndexCheck | None = None
    wraps: bool = False

    def compile(self, engine: Engine) -> Executable:
        return engine.compile_gather(self)


@dataclass(frozen=True)
class ScanJob:
    """The running results of a ufunc along `axis` of operand 0. Sums and products are of floats, into float32.

    An extreme has a second output, walked as `places`: where along the axis it was last met.
    """

    op: Literal["add", "multiply", "maximum", "minimum"]
    values: Spec
    out: Spec
    axis: int
    reverse: bool
    places: Spec | None = None

    def compile(self, engine: Engine) -> Executable:
        return engine.compile_scan(self)


@dataclass(eq=False, slots=True)
class Plan:
    """A job, checked and laid out for one set of specs.

    Unless its op declares otherwise, it is also one program on the card, which `inputs` to `float32_dst` describe.
    """

    name: str
    job: Job
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    extent: Sizes  # the shape whose tiles are split over the cores
    float32_dst: bool = False
    results: tuple[Spec, ...] | None = None  # how the caller sees the outputs, if as broadcast views
    overwrites: tuple[int, ...] = ()  # for each output, the operand whose memory it takes on the card
    costed: Job | None = None  # the job that describes the card's work, where `job` only imitates its arithmetic
    run: Executable | None = field(default=None, init=False)  # the compiled job, from its first launch on
    only_output: Spec | None = field(init=False)  # if there is one, and the caller sees it as it is

    def __post_init__(self) -> None:
        self.only_output = self.outputs[0] if len(self.outputs) == 1 and not self.results else None


class Launch(NamedTuple):
    plan: Plan
    operands: Sequence[Any]
    outputs: Sequence[Tensor]


@dataclass(frozen=True)
class BatchJob:
    """Make `launches` for each index in `counts`. Their buffers are temporaries, unless they are among `buffers`."""

    launches: Sequence[Launch]
    buffers: Sequence[Buffer]  # of the job's operands, and then of its outputs
    operands: int
    counts: Sizes
    strides: Sequence[Sequence[int]]  # the bytes that each buffer moves along each axis of `counts`

    def compile(self, engine: Engine) -> Executable:
        raise TypeError("a batch job is compiled when it is planned, since an engine may decline it")


@dataclass(frozen=True)
class HostJob:
    """Call `function(*operands, *outputs)` on the stored arrays, whatever the engine. It writes exact values."""

    function: Callable[..., object]
    quiet: bool = True  # silence NumPy's warnings, which takes as long as a small check

    def compile(self, engine: Engine) -> Executable:
        function = self.function

        def run(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
            arguments = []
            for each in *operands, *outputs:
                arguments.append(each.stored() if type(each) is Tensor else each)
            function(*arguments)

        return np.errstate(all="ignore")(run) if self.quiet else run


def scratch(spec: Spec) -> Tensor:
    """Host memory for the inside of a job. The card does not see it."""
    return Tensor(spec, Buffer(spec))


def _sharing_exponents(run: Executable, specs: Sequence[Spec], computed: Sequence[bool]) -> Executable:
    """`run`, and then the packer's last step for any result that is a block float."""
    blocked = [n for n, spec in enumerate(specs) if computed[n] and spec.dtype in BLOCK_FLOATS]
    if not blocked or specs[blocked[0]].storage == np.float64:
        return run

    def run_and_share(operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        run(operands, outputs)
        for number in blocked:
            values = outputs[number].stored()
            store_exactly(values, block_floats.rounded(values, specs[number].dtype, on_host=False))

    return run_and_share
