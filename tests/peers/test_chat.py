"""Fine-tuning on chats against transformers with peft: ids, labels, losses, adapters and greedy text."""

import numpy as np
import peft
import pytest
import torch
import transformers

from tests.peers.test_pretrained import CONFIGS, their_logits, theirs_from
from tests.pretrained.tiny import chat, logits_of, write_records
from ttml.datasets import RecordLoader, read_records
from ttml.datasets.records import Example
from ttml.device.numerics.dtypes import FLOAT32
from ttml.generation import generate
from ttml.pretrained import load_model, load_pretrained, save_adapter, save_pretrained
from ttml.trainers import SFTConfig, SFTTrainer, TrainerCallback

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATS = [
    chat("What is the capital of Zorblax?", "Quintemar."),
    chat("Who found the Velos comet?", "Ilsa Brandvik, from a café roof.", "When?", "In 1871."),
    [{"role": "system", "content": "Be brief."}, *chat("What do tessels eat?", "Blue moss.\nNothing else.")],
    chat("Hi", "Hello!"),
]


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("targets", ["all-linear", ["v_proj", "c_attn", "lm_head"]])
@pytest.mark.filterwarnings("ignore::UserWarning")  # peft's, about GPT-2's transposed weights and tied heads
def test_adapters_go_both_ways(tmp_path, rng, name, targets):
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_config(CONFIGS[name])
    for parameter in base.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    base.save_pretrained(tmp_path / "base")
    lora = peft.LoraConfig(r=3, lora_alpha=2, target_modules=targets, init_lora_weights=False, use_rslora=True)
    theirs = peft.get_peft_model(theirs_from(str(tmp_path / "base")), lora).eval()
    theirs.save_pretrained(tmp_path / "theirs")
    ids, ours = rng.integers(77, size=20).tolist(), load_model(tmp_path / "theirs", FLOAT32)
    np.testing.assert_allclose(logits_of(ours, ids), their_logits(theirs, ids), atol=1e-4, rtol=0)

    save_adapter(ours, tmp_path / "ours", tmp_path / "base")
    again = peft.PeftModel.from_pretrained(theirs_from(tmp_path / "base"), tmp_path / "ours")
    np.testing.assert_allclose(their_logits(again, ids), their_logits(theirs, ids), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["gpt2", "qwen2", "qwen3"])
def test_records_that_share_their_start_get_the_gradients_of_each_alone(tmp_path, name):
    quiet = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
    torch.manual_seed(0)
    config = type(CONFIGS[name]).from_dict(CONFIGS[name].to_dict() | quiet | {"pad_token_id": 0})
    theirs = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    theirs.save_pretrained(tmp_path / "before")
    rows = [("123456", 2), ("1234987", 3), ("123", 1), ("123456", 4), ("5002", 1), ("12745", 1)]
    examples = [Example(np.array(list(ids), int), np.arange(len(ids)) >= asked) for ids, asked in rows]
    ours, one_step = load_model(tmp_path / "before", FLOAT32), SFTConfig(1, save_interval=0, max_grad_norm=0)
    SFTTrainer(ours, RecordLoader(examples, 6, 40), None, one_step, {"type": "SGD", "lr": 1.0}).train()
    save_pretrained(ours, None, tmp_path / "after")

    for ids, learned in (map(torch.tensor, each) for each in examples):
        share = learned.sum() / sum(each.learned.sum() for each in examples)
        (theirs(ids[None], labels=ids.masked_fill(~learned, -100)[None]).loss * share).backward()
    for before, after in zip(theirs.parameters(), theirs_from(tmp_path / "after").parameters(), strict=True):
        torch.testing.assert_close(before - after, before.grad, atol=1e-6, rtol=0)


def their_batch(tokenizer, chats):
    """With the labels that transformers gives when the template marks the answers, which SmolLM2's does not."""
    plain = "message['content'] + '<|im_end|>' + '\n'}}"
    answer = "{{ message['content'] + '<|im_end|>' }}"
    marked = (
        "''}}{% if message['role'] == 'assistant' %}{% generation %}" + answer + "{% endgeneration %}"
        "{% else %}" + answer + "{% endif %}{{ '\n' }}"
    )
    template = tokenizer.chat_template.replace(plain, marked)
    options = {"padding": True, "return_tensors": "pt"}
    batch = tokenizer.apply_chat_template(chats, **options)
    masks = tokenizer.apply_chat_template(chats, chat_template=template, return_assistant_tokens_mask=True, **options)
    assert torch.equal(masks["input_ids"], batch["input_ids"])
    return {**batch, "labels": batch["input_ids"].masked_fill(masks["assistant_masks"] == 0, -100)}


class Losses(list, TrainerCallback):
    def on_step_end(self, trainer, step, loss, lr):
        self.append(loss)


def test_twenty_steps_of_a_real_model_match(tmp_path):
    torch.manual_seed(0)
    lora = peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
    theirs = peft.get_peft_model(theirs_from(SMOL), lora).train()
    theirs.save_pretrained(tmp_path / "adapter")
    ours, tokenizer = load_pretrained(tmp_path / "adapter", FLOAT32)
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)

    records = read_records(write_records(tmp_path / "chats.jsonl", [{"messages": each} for each in CHATS]), tokenizer)
    examples = [each for (each,) in records.examples]
    for (ids, learned), conversation in zip(examples, CHATS, strict=True):
        batch = their_batch(their_tokenizer, [conversation])
        assert ids.tolist() == batch["input_ids"][0].tolist()
        assert np.where(learned, ids, -100).tolist() == batch["labels"][0].tolist()

    config, losses = SFTConfig(20, save_interval=0, max_grad_norm=1.0), Losses()
    optimizer = {"type": "AdamW", "lr": 1e-3, "weight_decay": 0.01}
    SFTTrainer(ours, RecordLoader(examples, 2), None, config, optimizer, callbacks=[losses]).train()
    trained, expected = [each for each in theirs.parameters() if each.requires_grad], []
    adamw = torch.optim.AdamW(trained, 1e-3)
    for batch in [their_batch(their_tokenizer, CHATS[:2]), their_batch(their_tokenizer, CHATS[2:])] * 10:
        (loss := theirs(**batch).loss).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        adamw.step(), adamw.zero_grad()
        expected.append(loss.item())
    assert losses[0] == pytest.approx(expected[0], rel=1e-5)
    np.testing.assert_allclose(losses, expected, atol=1e-3, rtol=0)

    prompt = their_tokenizer.apply_chat_template(CHATS[0][:1], add_generation_prompt=True, return_tensors="pt")
    made = theirs.eval().generate(**prompt, max_new_tokens=12, do_sample=False)[0, prompt["input_ids"].shape[1] :]
    text = "".join(generate(ours, tokenizer, CHATS[0][:1], 12, temperature=0))
    assert text == their_tokenizer.decode(made, skip_special_tokens=True)
