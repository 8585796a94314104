"""A program: one device op, checked and planned for one set of shapes."""

import functools
from dataclasses import dataclass

from ttml.device import engines
from ttml.device.card.schedule import Plan, plan_tiles
from ttml.device.kernels.jobs import Job, Runner
from ttml.device.tensor.spec import Spec
from ttml.device.tensor.strides import Sizes


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    job: Job
    inputs: tuple[Spec, ...]  # the tensors that the card reads
    outputs: tuple[Spec, ...]  # those that it writes
    extent: Sizes  # the shape whose tiles are split over the cores
    float32_dst: bool = False
    results: tuple[Spec, ...] | None = None  # how the caller sees the outputs, if as broadcast views

    @functools.cached_property
    def run(self) -> Runner:
        with engines.compiling:
            return self.job.compile(engines.current())

    @functools.cached_property
    def plan(self) -> Plan:
        return plan_tiles(self.extent, self.float32_dst)
