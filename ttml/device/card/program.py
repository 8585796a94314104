"""A card program: one dispatch, as the profile, the cost model and `ttml run --strict` see it."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ttml.device.kernels.graph import Graph, Node
from ttml.device.kernels.jobs import KernelJob, MatmulJob, Plan
from ttml.device.kernels.schedule import tile_grid
from ttml.device.numerics.compute import MathFidelity
from ttml.device.settings import PLANS_KEPT, planner
from ttml.device.tensor.layout import TILE_SIDE, ceil_div
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

# The vector unit's cycles for one tile, as Tenstorrent published them.
EXP_CYCLES, TANH_CYCLES, SIGMOID_CYCLES, GELU_CYCLES, GELU_SLOPE_CYCLES = 1375, 764, 1247, 2849, 3809
SERIES_CYCLES = TANH_CYCLES  # our guess for any other function that it must approximate
SERIES = {"divide", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "power"}
FREE = {"constant", "width", "cast", "view"}

Basis = Literal["measured", "source", "default"]
"""What an estimate rests on: published times of that program, a count of its kernel's source, or the host's formula."""


class Compute(NamedTuple):
    """Work that is spread evenly over a program's tiles, counted for each of them."""

    passes: float = 1  # operations on a whole tile: loading it, one step of arithmetic, or packing it
    function_cycles: float = 0  # in the vector unit's approximations
    round_trips: float = 1  # to memory, that the core waits for
    serial: bool = False  # nothing is computed during those


ONE_PASS = Compute()
COPY = Compute(passes=0)
ARITHMETIC = Compute(passes=2)


class Matmul(NamedTuple):
    """A product of a program's first two inputs, whose output is cut into a block for each core."""

    shape: Sizes  # of the output
    depth: int  # tiles along K
    fidelity: MathFidelity
    batches: int = 1  # of the right operand
    transposes_left: bool = False
    grid_given: bool = True  # as by tt-train, whose products are those with a float32 DST


class Attention(NamedTuple):
    """One sweep over the tiles of scores, which never reach DRAM. Sizes are in tiles."""

    sweep: Literal["forward", "queries", "keys"]  # the last two make those gradients
    heads: int  # of the queries, over the whole batch
    down: int
    across: int
    width: int  # of a head
    ahead: int | None  # how far beyond its own tile a row sees, if the mask is causal and made on the chip
    masked: bool  # a mask is read


class Collective(NamedTuple):
    chips: int
    laps: int  # how often the data goes along the line of chips


@dataclass(frozen=True, eq=False)  # planners make each once, so a profile finds its cost by identity
class Program:
    name: str
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    extent: Sizes  # the shape whose tiles it works over
    float32_dst: bool = False
    work: Compute | Matmul | Attention | Collective = ONE_PASS
    units: int | None = None  # the pieces that are dealt over the cores, if those are not single tiles
    largest_unit: int | None = None  # its tiles, if the pieces are not equal
    tiles_read: int | None = None  # of the first input's dtype, if it does not read each input exactly once
    limits: tuple[str, ...] = ()  # each reason why the card would refuse these operands
    basis: Basis = "default"


def whole_tiles(what: str, size: int) -> tuple[str, ...]:
    """The limit that `size` be a multiple of a tile's side."""
    return (f"{what} {size} is no multiple of {TILE_SIDE}",) if size % TILE_SIDE else ()


@functools.lru_cache(PLANS_KEPT)
def tile_count(shape: Sizes) -> int:
    return math.prod(tile_grid(shape))


# Jobs that are one program on the card too, but whose kernel there is not the host's formula.
KERNELS: dict[str, tuple[Compute, Basis]] = {
    **dict.fromkeys(("add", "subtract", "multiply", "typecast"), (ARITHMETIC, "source")),
    "gelu": (Compute(0, GELU_CYCLES), "measured"),
    "gelu_backward": (Compute(0, GELU_SLOPE_CYCLES), "measured"),
    "silu": (Compute(1, SIGMOID_CYCLES), "measured"),
    "sigmoid": (Compute(0, SIGMOID_CYCLES), "measured"),
    "tanh": (Compute(0, TANH_CYCLES), "measured"),
    "dropout": (Compute(5), "source"),
    "swiglu_gate": (Compute(7, SIGMOID_CYCLES), "source"),
    "swiglu_gate_backward": (Compute(18, SIGMOID_CYCLES), "source"),
    "adamw": (Compute(25, 2 * SERIES_CYCLES), "source"),
}


@planner
def default_program(plan: Plan) -> Program:
    """What the card runs for a job of an op that declares nothing."""
    job = plan.costed or plan.job
    program = Program(plan.name, plan.inputs, plan.outputs, plan.extent, plan.float32_dst)
    if isinstance(job, MatmulJob):
        return replace(program, work=_product(job, *plan.inputs[:2]), basis="measured")
    if plan.name in KERNELS:
        work, basis = KERNELS[plan.name]
        return replace(program, work=work, basis=basis)
    if plan.name in ("sum", "mean") and plan.inputs and plan.outputs[0].shape[-1:] == plan.extent[-1:]:
        # One core adds up all that goes into a tile of the result.
        return replace(program, units=tile_count(plan.outputs[0].shape), basis="source")
    return replace(program, work=_formula(job.graph)) if isinstance(job, KernelJob) else program


def _product(job: MatmulJob, a: Spec, b: Spec) -> Matmul:
    # A weight's gradient sums over batches that the host has merged, and that the card pads one by one.
    depth = max(ceil_div(job.a.shape[-1], TILE_SIDE), tile_count(a.shape) // max(tile_grid(job.out.shape)[0], 1))
    batches = math.prod(job.out.shape[:-2]) if math.prod(b.shape[:-2]) > 1 else 1
    transposes = (job.a.shape[-2:], job.a.strides[-2:]) != (a.shape[-2:], a.strides[-2:])
    return Matmul(job.out.shape, depth, job.config.math_fidelity, batches, transposes, job.config.fp32_dest_acc_en)


def _is_rounding(node: Node) -> bool:
    """Whether it works on a value's bits or tests for NaN, as the host does in place of the card's packer."""
    if node.op == "where":
        return _is_rounding(node.args[0])
    if node.op == "equal":
        return node.args[0] is node.args[1] or _is_rounding(node.args[0])
    return node.dtype.kind == "u" and node.dtype.itemsize > 1  # a byte is a mask


def _formula(graph: Graph) -> Compute:
    """A pass for each value that a kernel loads, computes or stores."""
    working = [node.op for node in graph.nodes if node.op not in FREE and node.wide and not _is_rounding(node)]
    series = sum(op in SERIES for op in working)
    return Compute(len(working) - series + len(graph.outputs), series * SERIES_CYCLES)
