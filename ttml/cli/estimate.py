"""`ttml estimate`: whether a config fits on a card, where the memory goes, and how long a step takes."""

import argparse

from ttml.cli.options import add_config_arguments, overrides
from ttml.device.card.pages import in_units
from ttml.device.profiler.reports import step_time, verdict
from ttml.trainers import estimate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--by", choices=["op", "module"], help="also break the step's time down")


def run(args: argparse.Namespace) -> None:
    result = estimate(args.config, args.card, overrides(args))
    profile = result.profile
    context = f", context {result.context}" if result.context else ""
    chips = f"{profile.chips} {profile.card.name} chips" if profile.chips > 1 else f"one {profile.card.name} chip"
    print(f"{result.parameters:,} parameters, batch {result.batch_size}{context}, on {chips}")
    print(step_time(profile))
    print(
        f"  {profile.seconds * 1e3:,.1f} ms on the device, "
        f"beside {profile.host_seconds * 1e3:,.1f} ms to dispatch {len(profile.programs):,} programs"
    )
    needed = f"{in_units(profile.peak_dram_bytes)} of {in_units(profile.card.dram_bytes)} a chip"
    print(f"{verdict(profile)}: {needed}")
    for name, size in result.memory.items():
        print(f"  {name:26}{in_units(size):>10}")
    print(f"largest batch that fits: {result.largest_batch or 'none'}")
    for advice in profile.advice():
        print(f"- {advice}")
    if args.by:
        print(f"\n{profile.table(args.by)}")
