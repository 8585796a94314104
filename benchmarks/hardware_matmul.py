"""The bit-exact matmul against ttsim, and gpt-small under hardware numerics: `python -m benchmarks.hardware_matmul`."""

import argparse
import statistics
import time
import timeit
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import ttml
from benchmarks.workloads import BETAS, EPSILON, LEARNING_RATE, SMALL, WEIGHT_DECAY, WORKLOADS, Batch
from ttml import device
from ttml.device import settings
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig
from ttml.optimizers import AdamW, AdamWConfig

SIDE = 256
LAST = 20  # steps whose losses are averaged
TTSIM_SECONDS = 0.145  # ttnn 0.81.1 on Tenstorrent's simulator, for the same product
TARGETS = {"llvm": 10, "numpy": 1}  # times as fast as ttsim


def matmul_seconds(engine: str, repeats: int) -> float:
    """The median for a bfloat16 product with ttnn's defaults: HiFi2, a 16-bit DST and sums in L1."""
    with device.configure(engine=engine, numerics="hardware"):
        values = np.random.default_rng(0).normal(size=(2, SIDE, SIDE))
        a, b = (device.from_numpy(each, ttml.bfloat16) for each in values)
        times = timeit.repeat(lambda: (device.matmul(a, b), device.synchronize_device()), number=1, repeat=repeats + 1)
    return statistics.median(times[1:])


def text_batches(path: Path, count: int) -> list[Batch]:
    """Random windows of a text, with a token for each distinct byte."""
    symbols, ids = np.unique(np.fromfile(path, np.uint8), return_inverse=True)
    if len(symbols) > SMALL.vocabulary or len(ids) <= SMALL.context:
        raise SystemExit(f"{path} must have over {SMALL.context} bytes, of at most {SMALL.vocabulary} kinds")
    windows = np.lib.stride_tricks.sliding_window_view(ids.astype(np.int32), SMALL.context + 1)
    texts = windows[np.random.default_rng(0).integers(len(windows), size=(count, WORKLOADS["gpt-small"].batch))]
    return [(text[:, :-1], text[:, 1:]) for text in texts]


def train(numerics: str, batches: Sequence[Batch], steps: int) -> str:
    ttml.manual_seed(0)
    sizes = {"n_layer": SMALL.blocks, "n_head": SMALL.heads, "n_embd": SMALL.width, "block_size": SMALL.context}
    with ttml.numerics(numerics):
        model = NanoGPT(NanoGPTConfig(vocab_size=SMALL.vocabulary, dropout=0.0, **sizes))
        gains = [tensor for name, tensor in model.parameters().items() if name.endswith("gamma")]
        optimizer = AdamW(model.parameters(), AdamWConfig.make(LEARNING_RATE, *BETAS, EPSILON, WEIGHT_DECAY))
        losses, start = [], time.perf_counter()
        for step in range(steps):
            ids, targets = (ttml.tensor(each) for each in batches[step % len(batches)])
            optimizer.zero_grad()
            loss = ttml.ops.loss.cross_entropy_loss(model(ids.reshape(len(batches[0][0]), 1, 1, -1)), targets)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        seconds = (time.perf_counter() - start) / steps
    frozen = sum((gain.to_numpy() == 1).all() for gain in gains)
    return (
        f"gpt-small, {numerics}: loss {losses[0]:.3f} to {statistics.mean(losses[-LAST:]):.3f} "
        f"in {steps} steps of {seconds:.2f} s; "
        f"{frozen} of {len(gains)} norm gains are still exactly 1"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--steps", type=int, default=20, help="of gpt-small; 0 skips it")
    parser.add_argument("--text", type=Path, help="to train on, in place of random tokens")
    args = parser.parse_args()
    for engine, target in TARGETS.items():
        if engine == "numpy" or settings.has_llvmlite():
            seconds = matmul_seconds(engine, args.repeats)
            print(f"{engine}: {seconds * 1e3:.1f} ms, {TTSIM_SECONDS / seconds:.1f} times ttsim (target {target})")
    batches = text_batches(args.text, args.steps) if args.text else WORKLOADS["gpt-small"].batches()
    for numerics in ("default", "hardware") if args.steps else ():
        print(train(numerics, batches, args.steps))


if __name__ == "__main__":
    main()
