"""Running several programs on one part of a batch at a time, so that what they pass each other stays in cache."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ttml.device import engines
from ttml.device.kernels.jobs import Runner, SweepJob
from ttml.device.runtime import modes, settings
from ttml.device.runtime.launch import observers
from ttml.device.tensor import Tensor
from ttml.device.tensor.buffer import Placeholder
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes

PARTS_PER_THREAD = 4  # with this many, it matters little if the parts do not divide among the threads

Tensors = Sequence[Tensor | None]
Specs = tuple[Spec | None, ...]


def sweep(
    function: Callable[..., None], constants: tuple[Any, ...], part: Sizes, split: Tensors, shared: Tensors = ()
) -> None:
    """Do what `function(*constants, *split, *shared)` does, which is to fill some of the `split` tensors.

    It must treat each index of their leading axes by itself, so that an engine may give it parts of sizes `part`.
    Such an engine runs all the programs of one part on one thread. The card sees, and other engines run, the whole.
    """
    tensors = (*split, *shared)
    if modes.plain and not observers:
        run = _plan(
            function, part, len(split), tuple([None if each is None else each.spec for each in tensors]), constants
        )
        if run:
            run([each for each in tensors if each], ())
            return
    function(*constants, *tensors)


@settings.planner
def _plan(function: Callable[..., None], part: Sizes, split: int, specs: Specs, constants: Any) -> Runner | None:
    engine = engines.current()
    present = [spec for spec in specs if spec]
    if not hasattr(engine, "compile_sweep") or not all(spec.size for spec in present):
        return None
    counts = tuple(size // each for size, each in zip(present[0].shape, part, strict=False))
    threads = settings.thread_count()
    if math.prod(counts) % threads and math.prod(counts) < PARTS_PER_THREAD * threads:
        return None
    given: list[Tensor | None] = []
    strides = []
    for number, spec in enumerate(specs):
        if spec and number < split:
            given.append(Tensor(spec.view((*part, *spec.shape[len(part) :]), spec.strides), Placeholder(spec)))
            strides.append([size * step for size, step in zip(part, spec.byte_strides, strict=False)])
        else:
            given.append(Tensor(spec, Placeholder(spec)) if spec else None)
            strides += [[0] * len(part)] if spec else []
    steps = modes.sketched(function, *constants, *given)
    job = SweepJob(steps, [each.buffer for each in given if each], counts, strides)
    with engines.compiling:
        runner: Runner | None = engine.compile_sweep(job)
    return runner
