"""Brings what the matmul will read next into the cache, a few lines at a time between its multiplications."""

from typing import Any, NamedTuple

from ttml.device.engines.llvm.code import WORD, Code, Counter, Pointer
from ttml.device.tensor.layout import ceil_div
from ttml.device.tensor.spec import Spec

LINE = 64
LINES_AT_ONCE = 2


class Region(NamedTuple):
    """Part of a matrix, as `runs` stretches of `run` bytes, which begin `stride` apart."""

    runs: Any
    run: Any
    stride: Any
    runs_per_tile: Any


def region(matrix: Spec, sizes: tuple[int, int], steps: int) -> Region:
    """So many rows and columns of `matrix`, for tiles that each take so many `steps` of a `Walk`."""
    extents = map(min, sizes, matrix.shape[-2:])
    (stride, runs), (step, length) = sorted(zip(matrix.byte_strides[-2:], extents, strict=True), reverse=True)
    if step != matrix.storage.itemsize:
        return Region(0, 0, 0, 0)
    run = length * step + (LINE if stride % LINE else 0)
    return Region(runs, run, stride, max(steps // ceil_div(run, LINES_AT_ONCE * LINE), 1))


class Walk:
    """A tile's way through the region whose state is at `entry`."""

    def __init__(self, code: Code, entry: Pointer) -> None:
        self.code, self.region = code, Region(*(entry.word(1 + n) for n in range(len(Region._fields))))
        self.start, self.offset = Counter(code, entry.word(0)), Counter(code, 0)

    def step(self) -> None:
        code, start, offset = self.code, self.start.get(), self.offset.get()
        for line in range(LINES_AT_ONCE):
            code.prefetch(start.pointer() + offset + line * LINE)
        following = offset + LINES_AT_ONCE * LINE
        self.start.set(start + code.choose(following < self.region.run, 0, self.region.stride))
        self.offset.set(code.choose(following < self.region.run, following, 0))


class Queue:
    """The regions that tiles take turns at, most urgent first. An entry is an address and what is left of a region."""

    ENTRY = (1 + len(Region._fields)) * WORD

    def __init__(self, code: Code, length: int, idle: Pointer) -> None:
        self.code, self.entries, self.position = code, code.stack((length + 1) * self.ENTRY), Counter(code, 0)
        self.put(length, idle, Region(1, 0, 0, 0))

    def put(self, number: int, start: Pointer, region: Region, wanted: Any = None) -> None:
        """Replace an entry, and go back to the first. Unless it is `wanted`, it is empty."""
        runs = region.runs if wanted is None else self.code.choose(wanted, region.runs, 0)
        entry = self.entries + number * self.ENTRY
        entry.store(start.value)
        for place, field in enumerate(region._replace(runs=runs), 1):
            (entry + place * WORD).store(self.code.integer(field).value)
        self.position.set(0)

    def front(self) -> Pointer:
        with self.code.repeat(lambda: (self.entries + self.position.get()).word(1) < 1):
            self.position.set(self.position.get() + self.ENTRY)
        return self.entries + self.position.get()

    def advance(self, entry: Pointer) -> None:
        """After a tile has had its turn at `entry`."""
        left = Region(*(entry.word(1 + n) for n in range(len(Region._fields))))
        entry.store((entry.word(0) + left.runs_per_tile * left.stride).value)
        (entry + WORD).store((left.runs - left.runs_per_tile).value)
