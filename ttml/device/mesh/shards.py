"""Tensors on a mesh. Every chip has a shard, and the host computes and stores equal shards only once."""

from collections.abc import Iterable, Sequence
from typing import Any

from ttml.device.card import ledger
from ttml.device.kernels.jobs import KernelJob
from ttml.device.mesh import Chip, Mesh, PerChip, Sharding
from ttml.device.runtime import modes
from ttml.device.runtime.program import Program
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer, Valueless
from ttml.device.tensor.spec import Spec


class MeshBuffer(Buffer):
    """The same allocation on every chip. `shards` has a buffer for each chip along the axes where they differ."""

    __slots__ = ("sharding", "shards")

    def __init__(self, shards: list[Buffer], sharding: Sharding) -> None:
        self.spec = shards[0].spec
        self.shards = shards
        self.sharding = sharding

    @property
    def key(self) -> int:
        return self.shards[0].key

    def on(self, chip: Chip) -> Buffer:
        if len(self.shards) == 1:
            return self.shards[0]
        return self.shards[self.sharding.mesh.position(chip, self.sharding.axes)]

    def spread(self, sharding: Sharding) -> None:
        """Let the chips differ as `sharding` says, each keeping what has been written to it."""
        if sharding.axes != self.sharding.axes and not modes.dry:
            sources = [self.on(chip) for chip in sharding.mesh.chips(sharding.axes)]
            self.shards = [sources[0], *map(_duplicate, sources[1:])]
        self.sharding = sharding

    def _only(self) -> Buffer:
        if len(self.shards) > 1:
            names = [self.sharding.mesh.axis_names[axis] for axis in self.sharding.axes]
            raise RuntimeError(
                f"this tensor of shape {self.spec.shape} differs between the chips along mesh axes {names}. Compute "
                "with it while that mesh is open, and read it with a composer, as in "
                "to_numpy(composer=ttml.mesh().axis_mapper(None, 0))"
            )
        return self.shards[0]

    memory: Any = property(lambda self: self._only().memory)
    address: Any = property(lambda self: self._only().address)


def _duplicate(source: Buffer) -> Buffer:
    copy = Buffer(source.spec, counted=False)
    copy.memory[:] = source.memory
    return copy


def new_buffer(spec: Spec) -> Buffer:
    """A buffer for the mode in force."""
    buffer = Valueless(spec) if modes.dry else Buffer(spec)
    return MeshBuffer([buffer], Sharding.differing(modes.mesh)) if modes.mesh else buffer


def assembled(parts: Iterable[Tensor], sharding: Sharding) -> Tensor:
    """One mesh tensor from a new tensor for each of the sharding's chips. They take one place on the card."""
    buffers: list[Buffer] = []
    for part in parts:
        buffers.append(part.buffer.on(()) if isinstance(part.buffer, MeshBuffer) else part.buffer)
        ledger.strike(buffers[-1].key)
    ledger.enter(buffers[0].key, part.spec)
    return Tensor(part.spec, MeshBuffer(buffers, sharding))


def sharding_of(tensor: Tensor) -> Sharding | None:
    """How the chips' shards make up a whole, or None if they are all alike."""
    buffer = tensor.buffer
    return buffer.sharding if isinstance(buffer, MeshBuffer) and buffer.sharding.axes else None


def differing_axes(operands: Iterable[Any]) -> set[int]:
    """The axes of the open mesh along which any of `operands` differs."""
    axes: set[int] = set()
    for operand in operands:
        if type(operand) is PerChip:
            axes.update(operand.axes)
        elif type(operand) is Tensor and (sharding := sharding_of(operand)):
            if sharding.mesh != modes.mesh:
                raise RuntimeError(f"a tensor that is sharded over {sharding.mesh} was used with {modes.mesh} open")
            axes.update(sharding.axes)
    return axes


def on_chip(operand: Any, mesh: Mesh, chip: Chip) -> Any:
    """What one chip sees of an operand."""
    if type(operand) is Tensor and isinstance(operand.buffer, MeshBuffer):
        return Tensor(operand.spec, operand.buffer.on(chip), operand.offset)
    return operand.value(mesh.position(chip, operand.axes)) if type(operand) is PerChip else operand


def spread(tensor: Tensor, sharding: Sharding) -> None:
    """Prepare a new tensor to be written chip by chip."""
    if isinstance(tensor.buffer, MeshBuffer):
        tensor.buffer.spread(sharding)
    elif sharding.axes:
        raise RuntimeError(f"a tensor made before {sharding.mesh} was opened cannot be written on it; make it afresh")


def _inherited(program: Program, operands: Sequence[Any], output: Tensor, unknown: Sharding) -> Sharding:
    """An elementwise result lies as its operands do, which is how a weight keeps its sharding through updates."""
    if isinstance(program.job, KernelJob) and program.job.graph.is_pointwise and output.spec is output.buffer.spec:
        for operand in operands:
            if type(operand) is Tensor and operand.spec is operand.buffer.spec and operand.shape == output.shape:
                sharding = sharding_of(operand)
                if sharding and sharding.axes == unknown.axes and sharding != unknown:
                    return sharding
    written = sharding_of(output)  # as when a row is set in a copy of a weight
    return written if written and written.axes == unknown.axes else unknown


def run_on_mesh(program: Program, operands: Sequence[Any], outputs: Sequence[Tensor], mesh: Mesh) -> None:
    """Run `program` on each chip whose operands are its own."""
    if across_chips := getattr(program.job, "across_chips", None):
        across_chips(operands, outputs, mesh)
        return
    unknown = Sharding.differing(mesh, differing_axes((*operands, *outputs)))
    for output in outputs:
        spread(output, _inherited(program, operands, output, unknown))
    if not modes.dry:
        for chip in mesh.chips(unknown.axes):
            program.run(*([on_chip(each, mesh, chip) for each in group] for group in (operands, outputs)))


def seed_for(tensor: Tensor, seed: int, per_device: bool = False) -> int:
    """The seed of a random program on `tensor`: its own wherever the tensor is, or with `per_device` on every chip."""
    if modes.mesh is None:
        return seed
    axes = modes.mesh.axes(None) if per_device else sorted(differing_axes([tensor]))
    return PerChip(axes, lambda position: (seed + position * 0x9E3779B97F4A7C15) % 2**63) if axes else seed
