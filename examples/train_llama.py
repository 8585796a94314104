"""Train a small Llama on characters with tt-train's names alone. Run it as `ttml run examples/train_llama.py`."""

import ttnn  # isort: skip

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import ttml
from ttml.common.data import CharTokenizer, get_batch
from ttml.common.schedulers import CosineAnnealingScheduler
from ttml.common.utils import no_grad, round_up_to_tile, set_seed
from ttml.models.llama import Llama, LlamaConfig

CONTEXT, BATCH, VALIDATION_BATCHES = 64, 12, 10

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", metavar="FILE", type=Path, help="UTF-8 text (default: Python's own documentation)")
parser.add_argument("--steps", metavar="N", type=int, default=500)
args = parser.parse_args()

set_seed(42)
text = args.data.read_text("utf-8-sig") if args.data else "\n".join(topics.values())
tokenizer = CharTokenizer(text)
ids = np.array(tokenizer.encode(text), np.uint32)
train_ids, held_out = np.split(ids, [len(ids) * 9 // 10])

context = ttml.autograd.AutoContext.get_instance()
model = Llama(
    LlamaConfig(
        hidden_size=128,
        intermediate_size=352,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=round_up_to_tile(tokenizer.vocab_size),
        max_position_embeddings=CONTEXT,
    )
)
parameters = model.parameters()
# On a card, plain bfloat16 updates are too small to move the norms' gains.
config = ttml.optimizers.AdamWConfig.make(1e-3, 0.9, 0.99, 1e-8, 0.01, stochastic_rounding=True)
optimizer = ttml.optimizers.AdamW(parameters, config)
scheduler = CosineAnnealingScheduler(optimizer, T_max=args.steps, eta_min=1e-4)


def upload(tokens):
    return ttml.autograd.Tensor.from_numpy(tokens, ttnn.Layout.ROW_MAJOR, ttnn.DataType.UINT32)


def batch_loss(split):
    inputs, targets = get_batch(split, CONTEXT, BATCH)
    logits = model(upload(inputs.reshape(BATCH, 1, 1, CONTEXT)), None)  # no mask means causal
    return ttml.ops.loss.cross_entropy_loss(logits, upload(targets), ttml.ops.ReduceType.MEAN)


for step in range(1, args.steps + 1):
    optimizer.zero_grad()
    loss = batch_loss(train_ids)
    loss.backward(False)
    ttml.core.clip_grad_norm(parameters, 1.0)
    optimizer.step()
    scheduler.step()
    context.reset_graph()
    if step == 1 or step % 50 == 0:
        print(f"step {step}: loss {loss.to_numpy().item():.4f}")

model.eval()
with no_grad():
    print(f"val loss {np.mean([batch_loss(held_out).to_numpy() for _ in range(VALIDATION_BATCHES)]):.4f}")
