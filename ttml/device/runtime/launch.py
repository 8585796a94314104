"""The one door: every device op runs through `launch`."""

from collections.abc import Sequence
from typing import Any

from ttml.device.card.ledger import observers
from ttml.device.kernels.jobs import Step
from ttml.device.mesh.shards import new_buffer, run_on_mesh
from ttml.device.runtime import modes
from ttml.device.runtime.program import Program
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer, Placeholder
from ttml.device.tensor.pool import pool
from ttml.device.tensor.spec import Spec

__all__ = ["allocate", "launch", "observers", "synchronize_device"]


def allocate(spec: Spec) -> Tensor:
    """A tensor with no values yet."""
    if modes.plain:
        return Tensor(spec, Buffer(spec))
    return Tensor(spec, new_buffer(spec) if modes.sketch() is None else Placeholder(spec))


def synchronize_device(device: object = None) -> None:
    """Wait until every launch has run. Reading a value waits by itself, so only a timer needs this."""
    pool.settle()


def launch(program: Program, operands: Sequence[Any], out: Sequence[Tensor] | None = None) -> Sequence[Tensor]:
    """Run `program` into new tensors, or into `out`, which no other code may have seen yet."""
    if out:
        for each in out:
            each.buffer.uploaded = False
    if modes.plain:
        outputs: list[Tensor] = out  # type: ignore[assignment]
        if not out:
            outputs = []
            for spec in program.outputs:  # a comprehension would cost a call of its own
                outputs.append(Tensor(spec, Buffer(spec)))
        program.run(operands, outputs)
    else:
        outputs = list(out or map(allocate, program.outputs))
        if (sketch := modes.sketch()) is not None:
            sketch.append(Step(program, operands, outputs))
        elif modes.mesh:
            run_on_mesh(program, operands, outputs, modes.mesh)
        elif not modes.dry:  # another thread is sketching
            program.run(operands, outputs)
    for observer in observers:
        observer(program, operands, outputs)
    if program.results:
        return [Tensor(spec, output.buffer) for spec, output in zip(program.results, outputs, strict=True)]
    return outputs
