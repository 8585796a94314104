"""The one door: every device op runs through `launch`."""

from collections.abc import Callable, Sequence
from typing import Any

from ttml.device.buffer import Buffer
from ttml.device.program import Program
from ttml.device.spec import Spec
from ttml.device.tensor import Tensor

Observer = Callable[[Program, Sequence[Any], Sequence[Tensor]], None]

observers: list[Observer] = []
"""Each is told of every launch, with its operands and outputs, once it has run."""


def allocate(spec: Spec) -> Tensor:
    """A tensor with no values yet."""
    return Tensor(spec, Buffer(spec))


def launch(program: Program, operands: Sequence[Any], out: Sequence[Tensor] | None = None) -> Sequence[Tensor]:
    """Run `program` into new tensors, or into `out`, which no other code may have seen yet."""
    outputs = out or [Tensor(spec, Buffer(spec)) for spec in program.outputs]
    program.run(operands, outputs)
    for observer in observers:
        observer(program, operands, outputs)
    if program.results:
        return [Tensor(spec, output.buffer) for spec, output in zip(program.results, outputs, strict=True)]
    return outputs
