"""Running jobs on a mesh. Every chip has a shard, and the host computes equal shards only once."""

from collections.abc import Iterable, Sequence
from typing import Any

from ttml.device import engines
from ttml.device.kernels.jobs import KernelJob, Plan
from ttml.device.mesh import Mesh, MeshBuffer, PerChip, Sharding
from ttml.device.mesh import on_chip as on_chip
from ttml.device.mesh import sharding_of as sharding_of
from ttml.device.runtime.context import current_device
from ttml.device.tensor import Tensor


def differing_axes(operands: Iterable[Any]) -> set[int]:
    """The axes of the open mesh along which any of `operands` differs."""
    axes: set[int] = set()
    for operand in operands:
        if type(operand) is PerChip:
            axes.update(operand.axes)
        elif type(operand) is Tensor and (sharding := sharding_of(operand)):
            if sharding.mesh != current_device.mesh:
                raise RuntimeError(f"a tensor sharded over {sharding.mesh} was used with {current_device.mesh} open")
            axes.update(sharding.axes)
    return axes


def reshard(tensor: Tensor, sharding: Sharding) -> None:
    """Prepare a new tensor to be written chip by chip."""
    if isinstance(tensor.buffer, MeshBuffer):
        tensor.buffer.reshard(sharding)
    elif sharding.axes:
        raise RuntimeError(f"a tensor made before {sharding.mesh} was opened cannot be written on it; make it afresh")


def _inherited(plan: Plan, operands: Sequence[Any], output: Tensor, unknown: Sharding) -> Sharding:
    """An elementwise result lies as its operands do, which is how a weight keeps its sharding through updates."""
    if isinstance(plan.job, KernelJob) and plan.job.graph.is_pointwise and output.spec is output.buffer.spec:
        for operand in operands:
            if type(operand) is Tensor and operand.spec is operand.buffer.spec and operand.shape == output.shape:
                sharding = sharding_of(operand)
                if sharding and sharding.axes == unknown.axes and sharding != unknown:
                    return sharding
    written = sharding_of(output)  # as when a row is set in a copy of a weight
    return written if written and written.axes == unknown.axes else unknown


def run_on_mesh(plan: Plan, operands: Sequence[Any], outputs: Sequence[Tensor], mesh: Mesh) -> None:
    """Run `plan` on each chip whose operands are its own."""
    if across_chips := getattr(plan.job, "across_chips", None):
        across_chips(operands, outputs, mesh)
        return
    unknown = Sharding.differing(mesh, differing_axes((*operands, *outputs)))
    for output in outputs:
        reshard(output, _inherited(plan, operands, output, unknown))
    if not current_device.dry:
        run = plan.run or engines.compile_plan(plan)
        for chip in mesh.chips(unknown.axes):
            run(*([on_chip(each, mesh, chip) for each in group] for group in (operands, outputs)))


def seed_for(tensor: Tensor, seed: int, per_device: bool = False) -> int:
    """The seed of a random program on `tensor`: its own wherever the tensor is, or with `per_device` on every chip."""
    if current_device.mesh is None:
        return seed
    axes = current_device.mesh.axes(None) if per_device else sorted(differing_axes([tensor]))
    return PerChip(axes, lambda position: (seed + position * 0x9E3779B97F4A7C15) % 2**63) if axes else seed
