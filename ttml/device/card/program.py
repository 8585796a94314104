"""A card program: one dispatch, as the profile, the cost model and `ttml run --strict` see it."""

from typing import NamedTuple

from ttml.device.kernels.jobs import KernelJob, MatmulJob, Plan
from ttml.device.kernels.schedule import tile_grid
from ttml.device.kernels.tracing import Graph
from ttml.device.numerics.compute import MathFidelity
from ttml.device.settings import planner
from ttml.device.tensor.layout import TILE_SIDE, ceil_div
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

SERIES_PASSES = 8  # our guess for the functions below, which the vector unit must approximate
SERIES = {"divide", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "power"}
FREE = {"input", "constant", "width", "cast", "view"}


class Compute(NamedTuple):
    """Work that is spread evenly over a program's tiles, counted for each of them."""

    vector_passes: float = 1  # instructions of the vector unit
    tile_products: float = 0  # on the matrix engine, at HiFi4


COPY = Compute(vector_passes=0)


class Matmul(NamedTuple):
    """A product of a program's first two inputs, whose output is cut into a block for each core."""

    shape: Sizes  # of the output
    depth: int  # tiles along K
    fidelity: MathFidelity


class Collective(NamedTuple):
    chips: int
    laps: int  # how often the data goes along the line of chips


class Program(NamedTuple):
    name: str
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    extent: Sizes  # the shape whose tiles it works over
    float32_dst: bool = False
    work: Compute | Matmul | Collective = Compute()
    units: int | None = None  # the equal pieces that are dealt over the cores, if those are not single tiles
    tiles_read: int | None = None  # of the first input's dtype, if it does not read each input exactly once
    limits: tuple[str, ...] = ()  # each reason why the card would refuse these operands


def whole_tiles(what: str, size: int) -> tuple[str, ...]:
    """The limit that `size` be a multiple of a tile's side."""
    return (f"{what} {size} is no multiple of {TILE_SIDE}",) if size % TILE_SIDE else ()


@planner
def default_program(plan: Plan) -> Program:
    """What the card runs for a job of an op that declares nothing."""
    job, work = plan.costed or plan.job, Compute()
    if isinstance(job, MatmulJob):
        # A weight's gradient sums over batches that the host has merged, and that the card pads one by one.
        rows, columns = tile_grid(plan.inputs[0].shape)
        depth = max(ceil_div(job.a.shape[-1], TILE_SIDE), rows * columns // max(tile_grid(job.out.shape)[0], 1))
        product = Matmul(job.out.shape, depth, job.config.math_fidelity)
        return Program(plan.name, plan.inputs, plan.outputs, plan.extent, plan.float32_dst, product)
    if isinstance(job, KernelJob):
        work = Compute(_vector_passes(job.graph))
    return Program(plan.name, plan.inputs, plan.outputs, plan.extent, plan.float32_dst, work)


def _vector_passes(graph: Graph) -> int:
    working = (node for node in graph.nodes if node.op not in FREE and any(arg.wide for arg in node.args))
    return sum(SERIES_PASSES if node.op in SERIES else 1 for node in working)
