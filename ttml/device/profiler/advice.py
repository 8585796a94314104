"""What a profile's costliest programs owe to choices that can be changed, and what changing each would save."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ttml.device.card import cost, demand
from ttml.device.card.pages import TILE_VALUES, in_units
from ttml.device.card.program import Attention, Program, tile_count

if TYPE_CHECKING:
    from ttml.device.profiler import Launched, Profile

MOST, LEAST_SHARE = 4, 0.02  # pieces of advice, and the share of the step that one must save

# For programs that leave most cores idle: what they belong to, why, and the way to do without them or to spread them.
AVOIDABLE = {
    "clip_norm": ("Clipping", "each gradient has one core", "Train without clipping"),
    "clip_scale": ("Clipping", "each gradient has one core", "Train without clipping"),
    "embedding_backward": ("The embedding's gradient", "each 32 columns have one core", "Freeze the embedding"),
}
SPREADABLE = {
    "attention_backward_kv": (
        "Attention's backward pass",
        "each 32 keys have one core",
        "Put the same tokens in fewer, larger batches",
    ),
}


class Advice(NamedTuple):
    text: str
    seconds: float  # that it would save in the step; negative if it costs time
    bytes: int = 0  # of the peak that it would save

    def __str__(self) -> str:
        if self.bytes:
            return f"{self.text}: about {in_units(self.bytes)} less, for {-self.seconds * 1e3:,.1f} ms more."
        return f"{self.text}: about {self.seconds * 1e3:,.1f} ms less."


def _saving(profile: Profile, seconds: Callable[[Launched], float]) -> float:
    """In the untraced step, if each program took these `seconds`."""
    return profile.wall_seconds - cost.wall_seconds([seconds(each) for each in profile.programs], profile.card)


def _saving_from(profile: Profile, change: Callable[[Program], Program | None], chosen: Sequence[Launched]) -> float:
    """If each of the `chosen` programs were changed, or with None dropped."""
    changed = {program: change(program) for program in {each.program for each in chosen}}
    seconds = {old: cost.estimate(new, profile.card).seconds if new else 0.0 for old, new in changed.items()}
    return _saving(profile, lambda each: seconds.get(each.program, each.seconds))


def _causal(program: Program) -> Program:
    work = program.work
    return replace(program, work=work._replace(masked=False, ahead=0)) if isinstance(work, Attention) else program


def _masks(profile: Profile) -> Iterator[Advice]:
    works = ((each, each.program.work) for each in profile.programs)
    masked = [each for each, work in works if isinstance(work, Attention) and work.masked and work.down == work.across]
    text = "With a mask, attention makes every score. If the mask is only causal, pass None"
    yield Advice(text, _saving_from(profile, _causal, masked))


def _idle_cores(profile: Profile) -> Iterator[Advice]:
    cores, groups = profile.card.cores, defaultdict(list)

    def spread(program: Program) -> Program | None:
        return None if program.name in AVOIDABLE else replace(program, units=max(cores, tile_count(program.extent)))

    for each in profile.programs:
        reason = AVOIDABLE.get(each.name) or SPREADABLE.get(each.name)
        if reason and (2 * each.cores <= cores or each.program.largest_unit):
            groups[reason].append(each)
    for (what, why, remedy), group in groups.items():
        text = f"{what} runs on {max(each.cores for each in group)} of {cores} cores, as {why}. {remedy}"
        yield Advice(text, _saving_from(profile, spread, group))


def _lengthened(program: Program, times: int) -> Program:
    """For the same tokens in sequences that are `times` as long. RoPE spreads, but attention makes more scores."""
    work = program.work
    if isinstance(work, Attention):
        work = work._replace(heads=max(work.heads // times, 1), down=work.down * times, across=work.across * times)
        return replace(program, work=work)
    return replace(program, units=program.units and program.units * times)


def _short_sequences(profile: Profile) -> Iterator[Advice]:
    ropes, cores = [each for each in profile.programs if each.name == "rope"], profile.card.cores
    chosen = [*ropes, *(each for each in profile.programs if isinstance(each.program.work, Attention))]
    savings = {
        times: _saving_from(profile, partial(_lengthened, times=times), chosen)
        for times in (2, 4, 8)
        if ropes and not any(each.program.extent[0] % times for each in ropes)
    }
    if savings:
        times = max(savings, key=savings.__getitem__)
        why = f"RoPE runs on {max(each.cores for each in ropes)} of {cores} cores, as each 32 positions have one core"
        yield Advice(f"{why}. Put the same tokens in sequences {times} times as long", savings[times])


def _biases(profile: Profile) -> Iterator[Advice]:
    pairs = itertools.pairwise(profile.programs)
    sums = [each for before, each in pairs if each.is_backward and (before.name, each.name) == ("matmul", "sum")]
    if sums := [each for each in sums if 2 * each.cores <= profile.card.cores]:
        cores = f"at most {max(each.cores for each in sums)} of {profile.card.cores} cores"
        text = f"Biases' gradients run on {cores}, as each 32 columns have one core. Build linear layers without biases"
        yield Advice(text, _saving_from(profile, lambda _: None, sums))


def _filled(program: Program) -> float:
    """The share of its tiles that is data. A lone vector or a column of statistics could fill them no better."""
    shape = program.extent
    if not math.prod(shape) or math.prod(shape[:-1]) == 1 or shape[-1] == 1:
        return 1.0
    return math.prod(shape) / (tile_count(shape) * TILE_VALUES)


def _padding(profile: Profile) -> Iterator[Advice]:
    def lost(each: Launched) -> float:
        return each.seconds * (1 - _filled(each.program))

    if profile.programs:
        shape = tuple(max(profile.programs, key=lost).program.extent)
        text = f"Shapes such as {shape} are padded to whole tiles. Fit the same data to multiples of 32"
        yield Advice(text, _saving(profile, lambda each: each.seconds - lost(each)))


def _dispatch(profile: Profile) -> Iterator[Advice]:
    if profile.host_seconds > profile.seconds:
        text = f"The card waits for the host to dispatch {len(profile.programs):,} small programs. Replay a trace"
        yield Advice(text, profile.wall_seconds - profile.seconds)


def _block(each: Launched) -> str | None:
    found = re.match(r".*?/\d+(?=/|$)", each.module)
    return found and found[0]


def _recomputation(profile: Profile) -> Iterator[Advice]:
    """Each numbered block would keep its input alone, and the largest would be rebuilt."""
    forward = list(itertools.takewhile(lambda each: not each.is_backward, profile.programs))
    kept: dict[str, int] = defaultdict(int)
    results = {}
    for before, each in itertools.pairwise(forward):
        if block := _block(each):
            kept[block] += each.dram_bytes - before.dram_bytes
            results[block] = demand.dram_bytes(each.program.outputs, profile.card)
    saved = sum(kept.values()) - sum(results.values()) - max(kept.values(), default=0)
    if saved > LEAST_SHARE * profile.peak_dram_bytes:
        again = _saving(profile, lambda each: each.seconds * (2 if _block(each) and not each.is_backward else 1))
        is_enough = profile.peak_dram_bytes - saved <= profile.card.dram_bytes
        start = "It does not fit" if is_enough else "It does not fit, and this alone is not enough"
        yield Advice(f"{start}. Recompute each block's activations (runner_type memory_efficient)", again, saved)


def advise(profile: Profile) -> list[Advice]:
    rules = _masks, _idle_cores, _short_sequences, _biases, _padding, _dispatch
    found = (each for rule in rules for each in rule(profile))
    least = LEAST_SHARE * profile.wall_seconds
    faster = sorted((each for each in found if each.seconds > least), key=lambda each: -each.seconds)
    return [*(() if profile.fits else _recomputation(profile)), *faster][:MOST]
