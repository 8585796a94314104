"""Train a small GPT on characters with nanoGPT's recipe for CPUs, then print a sample and the validation loss."""

import argparse
import math

import numpy as np
from tqdm import trange

import ttml
from ttml.common.data import CharTokenizer, get_batch
from ttml.common.utils import set_seed
from ttml.datasets.text import read_text
from ttml.generation import generate
from ttml.models import WeightTyingType
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig
from ttml.optimizers import AdamW, AdamWConfig

BLOCKS, HEADS, WIDTH, CONTEXT, BATCH, SEED = 4, 4, 128, 64, 12, 1337
PEAK_LR, FINAL_LR, WARM_UP, BETAS, DECAY, MAX_NORM = 1e-3, 1e-4, 100, (0.9, 0.99), 0.1, 1.0


def load(path):
    """A tokenizer, the ids to train on, and the last tenth to validate on."""
    text = read_text(path)
    split = len(text) * 9 // 10
    if split <= CONTEXT:
        raise ValueError(f"{path} has only {len(text)} characters; a context of {CONTEXT} needs at least 73")
    tokenizer = CharTokenizer(text, add_padding_token=False, add_begin_end_tokens=False)
    ids = tokenizer.encode_array(text)
    return tokenizer, ids[:split], ids[split:]


def build(vocabulary):
    tied = WeightTyingType.Enabled
    config = NanoGPTConfig(vocabulary, CONTEXT, WIDTH, BLOCKS, HEADS, 0.0, False, weight_tying=tied, linear_bias=False)
    model = NanoGPT(config)
    for block in model.blocks:  # GPT-2 starts the layers that write to the residual stream smaller
        for layer in block.attention.out_linear, block.mlp.fc2:
            ttml.init.normal_(layer.weight, std=0.02 / math.sqrt(2 * BLOCKS))

    parameters = model.parameters()
    undecayed = {"params": [name for name in parameters if name.endswith(("gamma", "beta", "bias"))], "weight_decay": 0}
    return model, AdamW(parameters, AdamWConfig.make(PEAK_LR, *BETAS, 1e-8, DECAY), [undecayed])


def learning_rate(step, steps):
    if step < WARM_UP:
        return PEAK_LR * (step + 1) / (WARM_UP + 1)
    return FINAL_LR + (PEAK_LR - FINAL_LR) * (1 + math.cos(math.pi * (step - WARM_UP) / (steps - WARM_UP))) / 2


def loss_of(model, inputs, targets):
    logits = model(ttml.tensor(inputs[:, None, None]))
    return ttml.ops.loss.cross_entropy_loss(logits, ttml.tensor(targets))


def train_step(model, optimizer, lr, inputs, targets):
    optimizer.set_lr(lr)
    optimizer.zero_grad()
    loss = loss_of(model, inputs, targets)
    loss.backward()
    optimizer.clip_and_step(MAX_NORM)
    return loss.item()


def validation_loss(ids, loss):
    """The mean of `loss(inputs, targets)` over every character of `ids` but the first, in consecutive windows."""
    count = len(ids) - 1
    windows = np.arange(count - count % CONTEXT).reshape(-1, CONTEXT)
    batches = [windows[start : start + BATCH] for start in range(0, len(windows), BATCH)]
    batches.append(np.arange(windows.size, count)[None])
    return sum(loss(ids[at], ids[at + 1]).item() * at.size for at in batches if at.size) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="FILE", help="UTF-8 text (default: Python's own documentation)")
    parser.add_argument("--steps", metavar="N", type=int, default=2000)
    args = parser.parse_args()

    set_seed(SEED)
    tokenizer, train_ids, held_out = load(args.data)
    model, optimizer = build(tokenizer.vocab_size)
    with trange(args.steps) as bar:
        for step in bar:
            loss = train_step(model, optimizer, learning_rate(step, args.steps), *get_batch(train_ids, CONTEXT, BATCH))
            bar.set_postfix(loss=f"{loss:.3f}", refresh=False)

    model.eval()
    prompt = tokenizer.decode(train_ids[:1])
    print(prompt + "".join(generate(model, tokenizer, prompt, tokens=300, seed=0)))
    with ttml.no_grad():
        print(f"val loss {validation_loss(held_out, lambda *batch: loss_of(model, *batch)):.4f}")


if __name__ == "__main__":
    main()
