"""Train the NanoGPT example in bfloat16, then float32 PyTorch from the same weights and batches, and compare.

Run it from the project's root: `python -m benchmarks.convergence --data FILE`. `TTML_ENGINE` chooses the engine.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from tqdm import tqdm

import ttml
from benchmarks.workloads import Transformer
from examples import train_nanogpt as recipe
from ttml.common.data import get_batch
from ttml.common.utils import set_seed
from ttml.device import settings
from ttml.device.numerics.dtypes import Array

SETTLED = 100  # the step by which memory should have stopped growing

Batches = list[tuple[Array, Array]]


def resident_megabytes() -> float:
    """As Linux reports it."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def train_in_torch(start: dict[str, Array], batches: Batches, held_out: Array) -> float:
    import torch  # only now, so that it takes no part in ttml's memory

    from benchmarks.models.in_torch import GPT

    vocabulary = start["fc.weight"].shape[-2]
    sizes = recipe.BLOCKS, recipe.HEADS, recipe.WIDTH, recipe.CONTEXT, vocabulary
    model = GPT(Transformer(*sizes, norm_shifts=False, linear_biases=False))
    model.load_state_dict({key: torch.tensor(start[key]).view_as(own) for key, own in model.state_dict().items()})
    matrices, gains = ([each for each in model.parameters() if each.ndim == rank] for rank in (2, 1))
    groups = [{"params": matrices, "weight_decay": recipe.DECAY}, {"params": gains, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, betas=recipe.BETAS, fused=True)

    def loss_of(inputs: Array, targets: Array) -> torch.Tensor:
        ids, wanted = (torch.from_numpy(each.astype(np.int64)) for each in (inputs, targets))
        return torch.nn.functional.cross_entropy(model(ids).flatten(0, 1), wanted.flatten())

    for step, batch in enumerate(tqdm(batches, "PyTorch", disable=None)):
        for group in optimizer.param_groups:
            group["lr"] = recipe.learning_rate(step, len(batches))
        optimizer.zero_grad()
        loss_of(*batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.MAX_NORM)
        optimizer.step()
    with torch.no_grad():
        return float(recipe.validation_loss(held_out, loss_of))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="FILE", help="UTF-8 text (default: Python's own documentation)")
    parser.add_argument("--steps", metavar="N", type=int, default=2000)
    args = parser.parse_args(arguments)

    set_seed(recipe.SEED)
    tokenizer, train_ids, held_out = recipe.load(args.data)
    model, optimizer = recipe.build(tokenizer.vocab_size)
    start = {name: tensor.to_numpy() for name, tensor in model.named_parameters()}
    batches = [get_batch(train_ids, recipe.CONTEXT, recipe.BATCH) for _ in range(args.steps)]
    memory = {}
    for step, batch in enumerate(tqdm(batches, "ttml", disable=None)):
        recipe.train_step(model, optimizer, recipe.learning_rate(step, args.steps), *batch)
        if step + 1 in (SETTLED, args.steps):
            memory[step + 1] = resident_megabytes()
    with ttml.no_grad():
        ours = recipe.validation_loss(held_out, lambda *batch: recipe.loss_of(model, *batch))

    moves = [abs(tensor.to_numpy() - 1).mean() for name, tensor in model.named_parameters() if name.endswith("gamma")]
    print(f"ttml ({settings.current().engine}, bfloat16): val loss {ours:.4f}")
    print(f"gains that moved: {np.count_nonzero(moves)} of {len(moves)}, by {np.mean(moves):.4f} on average")
    print("resident memory:", ", ".join(f"{size:.1f} MB at step {step}" for step, size in memory.items()), flush=True)
    theirs = train_in_torch(start, batches, held_out)
    print(f"PyTorch (float32): val loss {theirs:.4f}")
    print(f"difference: {ours - theirs:+.4f}")


if __name__ == "__main__":
    main()
