"""`ttml train lora` on chats beside transformers with peft: `python -m benchmarks.chat_finetune`. Needs [peers].

Each contender trains SmolLM2-135M-Instruct in a process of its own, on the same batches of the same generated records,
with rank-8 adapters on the attention, AdamW and clipping. A token counts if it is part of a record, so padding does
not. The first steps are not timed; the planning of any shape that first comes later is. Memory is the process's peak
up to the last step, imports and loading included. Every record starts with the template's system prompt, which ttml
computes once a batch; its `padded` row shows the rate without that.
"""

import argparse
import itertools
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.worker import peak_bytes

MODEL, TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct", 2.0
BATCH, WARM_UP, SEED = 4, 3, 0
CONTENDERS = ("ttml bfloat16", "peft bfloat16", "ttml float32", "peft float32", "ttml bfloat16 padded")
QUESTIONS = ("What is the {} of {}?", "Tell me the {} of {}.", "I am writing about {1}. Do you know what its {0} is?")
ANSWERS = ("The {} of {} is {}.", "The {} of {} is {}, as it has been for as long as anyone there can remember.")


def made_up_facts(count: int) -> list[list[dict[str, str]]]:
    """Conversations of one question and its answer, all different."""
    rng = np.random.default_rng(SEED)

    def name() -> str:
        return "".join(rng.choice(["zor", "bla", "quin", "te", "mar", "vel", "os", "ki"], 3)).title()

    facts = [
        (rng.choice(["capital", "longest river", "currency", "highest peak"]), name(), name()) for _ in range(count)
    ]
    return [
        [
            {"role": "user", "content": rng.choice(QUESTIONS).format(*fact)},
            {"role": "assistant", "content": rng.choice(ANSWERS).format(*fact)},
        ]
        for fact in facts
    ]


class Clock:
    def __init__(self) -> None:
        self.marks: list[tuple[float, float]] = []
        self.peak, self.first_loss = 0, 0.0

    def on_step_end(self, trainer: Any, step: int, loss: float, lr: float) -> None:
        self.marks.append((time.perf_counter(), time.process_time()))
        self.peak, self.first_loss = peak_bytes(), self.first_loss or loss


def on_ttml(chats: list[Any], clock: Clock, dtype: str, batching: str = "packed") -> None:
    sys.modules["torch"] = None  # as the `ttml` command does, or transformers would import it
    from ttml.trainers import train

    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "chats.jsonl")).write_text(
            "".join(f"{json.dumps({'messages': each})}\n" for each in chats)
        )
        changes = {"from_model": MODEL, "data_path": str(data), "dtype": dtype, "batching": batching, "seed": SEED}
        changes |= {"batch_size": BATCH, "max_steps": len(chats) // BATCH, "validation_fraction": 0, "sample_tokens": 0}
        train("lora", out=Path(folder, "run"), overrides=changes, callbacks=[clock])


def on_peft(chats: list[Any], clock: Clock, dtype: str) -> None:
    import peft
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    base = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype))
    lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
    model = peft.get_peft_model(base, lora, autocast_adapter_dtype=False).train()  # float32 adapters are slower
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-3, fused=True)
    batches = []
    for chosen in in_ttmls_order(chats):
        batch = tokenizer.apply_chat_template(chosen, padding=True, return_tensors="pt")
        batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        for labels, chat, length in zip(batch["labels"], chosen, batch["attention_mask"].sum(1), strict=True):
            asked = len(tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"])
            labels[:asked] = labels[length - 1] = -100  # the last is the line feed after the end token
        batches.append(batch)
    for step, batch in enumerate(batches, 1):
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        clock.on_step_end(None, step, loss.item(), 0)


def in_ttmls_order(chats: list[Any]) -> list[list[Any]]:
    order = np.random.default_rng([SEED, 0]).permutation(len(chats))
    return [[chats[n] for n in row] for row in order.reshape(-1, BATCH)]


def measure(contender: str, steps: int) -> dict[str, float]:
    chats, clock = made_up_facts((WARM_UP + steps) * BATCH), Clock()
    framework, *options = contender.split()
    (on_ttml if framework == "ttml" else on_peft)(chats, clock, *options)
    from transformers import AutoTokenizer

    timed = list(itertools.chain(*in_ttmls_order(chats)[WARM_UP:]))
    tokens = sum(map(len, AutoTokenizer.from_pretrained(MODEL).apply_chat_template(timed)["input_ids"]))
    wall, cpu = np.subtract(clock.marks[-1], clock.marks[WARM_UP - 1])
    return {"rate": tokens / wall, "cpu_rate": tokens / cpu, "peak": clock.peak, "first_loss": clock.first_loss}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=15, help="that are timed (%(default)s)")
    parser.add_argument("--only", choices=CONTENDERS, help="measure one contender, in this process")
    args = parser.parse_args()
    if args.only:
        print(json.dumps(measure(args.only, args.steps)))
        return 0
    print("| Contender | Tokens a second | A CPU second | Peak MiB | First loss |\n|---|---|---|---|---|")
    results = {}
    for name in CONTENDERS:
        command = [sys.executable, "-m", "benchmarks.chat_finetune", "--steps", str(args.steps), "--only", name]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        each = results[name] = json.loads(output.splitlines()[-1])
        figures = f"{each['rate']:,.0f} | {each['cpu_rate']:,.0f} | {each['peak'] >> 20:,} | {each['first_loss']:.4f}"
        print(f"| {name} | {figures} |", flush=True)
    if not math.isclose(*(results[f"{name} float32"]["first_loss"] for name in ("ttml", "peft")), rel_tol=1e-3):
        raise SystemExit("the first losses differ in float32, so the two did not train on the same batches and labels")
    ours = results[CONTENDERS[0]]
    theirs = max((results[name] for name in results if name.startswith("peft")), key=lambda each: each["rate"])
    speed, memory = ours["rate"] / theirs["rate"], ours["peak"] / theirs["peak"]
    print(f"\n{speed:.2f} times peft's best rate, in {memory:.2f} times its memory (target: {TARGET:g} in 1)")
    return int(speed < TARGET or memory > 1)


if __name__ == "__main__":
    raise SystemExit(main())
