"""`launch`, through which every job runs: allocate its outputs, execute it, and notify whoever is watching."""

from collections.abc import Sequence
from typing import Any
from weakref import ref

from ttml.device import engines
from ttml.device.card.program import default_program
from ttml.device.kernels.jobs import Launch, Plan
from ttml.device.runtime.context import current_device
from ttml.device.settings import active, special
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Buffer, MetaBuffer
from ttml.device.tensor.pool import pool
from ttml.device.tensor.spec import Spec

_unplaced = current_device.ledger.unplaced
_forget, _new = _unplaced.pop, object.__new__


def launch(plan: Plan, operands: Sequence[Any], out: Sequence[Tensor] | None = None) -> Sequence[Tensor]:
    """Run `plan` into new tensors, or into `out`, which no other code may be reading."""
    outputs: Sequence[Tensor]
    if out is None and (spec := plan.only_output) is not None and not special:  # nearly every launch
        buffer = _new(Buffer)  # `allocate`, without the cost of the call
        buffer.__init__(spec)  # type: ignore[misc]
        _unplaced[ref(buffer, _forget)] = spec
        tensor = _new(Tensor)
        tensor.spec = spec
        tensor.buffer = buffer
        tensor.offset = 0
        outputs = (tensor,)
        (plan.run or engines.compile_plan(plan))(operands, outputs)
        return outputs

    if out:
        outputs = out
        for each in out:
            each.buffer.uploaded = False
    elif special:
        outputs = _allocate(plan.outputs, [operands[number] for number in plan.overwrites])
    else:
        outputs = list(map(allocate, plan.outputs))

    if special:
        _execute(plan, operands, outputs)
        if outputs and current_device.is_watched():  # a job without outputs is a check, which the card would not run
            current_device.notify(default_program(plan), operands, outputs)
    else:
        (plan.run or engines.compile_plan(plan))(operands, outputs)

    if plan.results:
        return [Tensor(spec, output.buffer) for spec, output in zip(plan.results, outputs, strict=True)]
    return outputs


def allocate(spec: Spec) -> Tensor:
    """A tensor with no values yet."""
    if special:
        return _allocate([spec])[0]
    buffer = _new(Buffer)  # calling a class enters the interpreter anew, which is slower
    buffer.__init__(spec)  # type: ignore[misc]
    _unplaced[ref(buffer, _forget)] = spec
    tensor = _new(Tensor)
    tensor.spec, tensor.buffer, tensor.offset = spec, buffer, 0
    return tensor


def _allocate(specs: Sequence[Spec], overwritten: Sequence[Tensor] = ()) -> list[Tensor]:
    """New tensors in any mode. The card's memory is found first, so that its refusal costs the host nothing."""
    device, (dry, hidden, _) = current_device, current_device.thread.mode
    ledger, tensors, watched = device.ledger, [], not hidden and (device.observers or active.limited)
    allocations = ledger.allocate(specs, [each.buffer for each in overwritten]) if watched else None
    for number, spec in enumerate(specs):
        buffer = MetaBuffer(spec) if dry else Buffer(spec)
        if device.chips:
            buffer = device.chips.replicate(buffer)
        if allocations:
            buffer.allocation = allocations[number]
        elif not hidden:
            ledger.register(buffer)
        tensors.append(Tensor(spec, buffer))
    return tensors


def _execute(plan: Plan, operands: Sequence[Any], outputs: Sequence[Tensor]) -> None:
    dry, _, captured = current_device.thread.mode
    if current_device.chips:
        current_device.chips.run(plan, operands, outputs)
    elif not dry:
        (plan.run or engines.compile_plan(plan))(operands, outputs)
    if captured is not None:
        captured.append(Launch(plan, tuple(operands), tuple(outputs)))


def synchronize_device(device: object = None) -> None:
    """Wait until every launch has run. Reading a value waits by itself, so only a timer needs this."""
    pool.settle()
