"""How far the cost model is from Tenstorrent's published times.

    python -m benchmarks.cost_model MATMUL_TIMES.csv

The file has a row for each time in tt-metal's GEMM_FLOPS report; `read_timings` names its columns.
"""

import argparse
import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ttml
from ttml import device
from ttml.core import distributed
from ttml.device.card import cards, cost
from ttml.device.card.program import Program
from ttml.device.ops.linalg import matmul
from ttml.device.profiler import Profile
from ttml.device.runtime.context import current_device
from ttml.device.runtime.launch import allocate
from ttml.device.tensor.spec import make_spec
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig
from ttml.optimizers import create_optimizer

PUBLISHED_STEP_SECONDS = {1: 74.4e-3, 2: 76.3e-3}  # by the number of data-parallel chips
UNINFORMED = cost.Constants(launch_seconds=5e-6, dram_efficiency=1.0, product_stall_cycles=8.0, feed_words=1.0)


class Timing(NamedTuple):
    program: Program
    card: cards.Card
    shape: tuple[int, int, int]
    is_default: bool  # ttnn chose the configuration; the rest were tuned by hand
    fidelity: str
    seconds: float


def _matmul_program(row: dict[str, str]) -> Program:
    dtype, (m, k, n) = device.DataType[row["dtype"].upper()], (int(row[size]) for size in "mkn")
    a, b, out = (
        allocate(make_spec(shape, dtype, place=device.BufferType[row[f"{role}_memory"].removesuffix("_sharded")]))
        for role, shape in (("in0", (m, k)), ("in1", (k, n)), ("out", (m, n)))
    )
    config = device.ComputeKernelConfig(device.MathFidelity[row["fidelity"]], fp32_dest_acc_en=False)
    launched: list[Program] = []
    with current_device.watching(lambda program, operands, outputs: launched.append(program)):
        matmul(a, b, out=out, compute_kernel_config=config)
    return launched[-1]


def read_timings(path: Path) -> Iterator[Timing]:
    """The rows that were measured under trace replay."""
    with path.open(encoding="utf-8-sig", newline="") as file, device.dry_run():
        rows = [(row, _matmul_program(row)) for row in csv.DictReader(file) if row["trace"] == "1"]
    for row, program in rows:
        card = replace(cards.CARDS[row["card"]], grid=cards.Grid(*map(int, row["grid"].split("x"))))
        shape = (int(row["m"]), int(row["k"]), int(row["n"]))
        yield Timing(program, card, shape, row["config"] == "default", row["fidelity"], float(row["time_ns"]) * 1e-9)


def ratios(timings: Sequence[Timing], constants: cost.Constants) -> np.ndarray:
    """Estimated over measured."""
    return np.array([cost.estimate(each.program, each.card, constants).seconds / each.seconds for each in timings])


def fit(timings: Sequence[Timing], rounds: int = 10) -> cost.Constants:
    """Least absolute log error, by reweighted Gauss-Newton steps on the constants' logarithms."""

    def misses(logs: np.ndarray) -> np.ndarray:
        return np.log(ratios(timings, cost.Constants(*np.exp(logs).tolist())))

    logs, nudge = np.log(UNINFORMED), 0.01
    for _ in range(rounds):
        missed = misses(logs)
        slopes = np.stack([misses(logs + step) - missed for step in nudge * np.eye(len(logs))], axis=1) / nudge
        weights = np.maximum(abs(missed), 0.05) ** -0.5
        logs -= np.linalg.lstsq(slopes * weights[:, None], missed * weights)[0].clip(-0.3, 0.3)
    return cost.Constants(*np.exp(logs).tolist())


def left_out_errors(timings: Sequence[Timing]) -> np.ndarray:
    """Each row's relative error, under constants fitted without any row of its shape."""
    errors = []
    for shape in sorted({each.shape for each in timings}):
        constants = fit([each for each in timings if each.shape != shape])
        errors.extend(abs(ratios([each for each in timings if each.shape == shape], constants) - 1))
    return np.array(errors)


def nanogpt_step(chips: int = 1) -> Profile:
    """tt-train's Shakespeare NanoGPT on p150 chips, with 64 sequences on each."""
    config = NanoGPTConfig(vocab_size=96, block_size=256, n_embd=384, n_layer=6, n_head=6, dropout=0.2)
    with device.configure(card="p150"), device.dry_run():
        mapper = distributed.open_device_mesh(distributed.Mesh((chips, 1))).axis_mapper("dp", 0)
        try:
            model = NanoGPT(config)
            optimizer = create_optimizer({"type": "AdamW"}, model.parameters())
            ids, targets = (
                ttml.autograd.Tensor.from_numpy(np.zeros(shape, np.uint32), device.Layout.ROW_MAJOR, mapper=mapper)
                for shape in ((64 * chips, 1, 1, 256), (64 * chips, 256))
            )
            for _ in range(2):  # the first step also makes the optimizer's state
                with device.profile() as profile:
                    optimizer.zero_grad()
                    ttml.ops.loss.cross_entropy_loss(model(ids), targets).backward()
                    distributed.sync_gradients(model.parameters())
                    optimizer.step()
        finally:
            distributed.close_device_mesh()
    return profile


def _report(title: str, errors: np.ndarray) -> None:
    median, ninetieth, worst = np.percentile(errors, [50, 90, 100])
    print(f"{title}: {len(errors)} rows, median error {median:.1%}, 90th percentile {ninetieth:.1%}, worst {worst:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("timings", type=Path, nargs="?", help="without it, only the NanoGPT step is predicted")
    if path := parser.parse_args().timings:
        timings = list(read_timings(path))
        defaults = [each for each in timings if each.is_default]
        print(f"shipped: {cost.FITTED}\nfitted:  {fit(defaults)}")
        _report("default settings, each shape left out in turn", left_out_errors(defaults))
        hifi4 = [each for each in timings if each.fidelity == "HiFi4"]
        _report("HiFi4, hand-tuned, never fitted", abs(ratios(hifi4, cost.FITTED) - 1))
    for chips, published in PUBLISHED_STEP_SECONDS.items():
        seconds = nanogpt_step(chips).seconds
        print(
            f"NanoGPT step on {chips} x p150: estimated {seconds * 1e3:.1f} ms, published {published * 1e3:.1f} ms "
            f"({seconds / published - 1:+.0%})"
        )


if __name__ == "__main__":
    main()
