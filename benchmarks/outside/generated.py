"""Tiny stand-ins for the text, data sets and models that programs download. All are made here, from a seed."""

import random
import string
from pathlib import Path
from typing import Any

import numpy as np

VOCABULARY = 320
CHAT_TEMPLATE = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\n{% endfor %}assistant:"
WORDS = (
    ("The miller", "A queen", "My brother", "Every fox", "Our judge"),
    ("keeps", "buys", "paints", "forgets", "weighs"),
    ("two barrels", "the green door", "a jar of wax", "some prizes"),
    ("at dawn.", "by the river.", "in winter!", "for nothing?"),
)


def sentences(count: int) -> list[str]:
    """From a grammar so small that a few steps learn some of it."""
    chooser = random.Random(0)
    return [" ".join(map(chooser.choice, WORDS)) for _ in range(count)]


def write_text(path: Path, lines: int = 1500) -> None:
    """It holds every letter and digit, for the sake of prompts."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([string.ascii_letters + string.digits + ":,", *sentences(lines)]), "utf-8")


def digits(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy 28 x 28 copies of ten patterns, and which each is."""
    patterns, generator = np.random.default_rng(0).random((10, 28, 28)) < 0.2, np.random.default_rng(seed)
    labels = generator.integers(0, 10, count)
    inked = generator.random((count, 28, 28)) < np.where(patterns[labels], 0.25, 0.1)
    return (inked * 255).astype(np.uint8), labels


def write_dataset(folder: Path, splits: dict[str, dict[str, Any]], config: str = "default") -> None:
    """`datasets.load_dataset(name, config)` reads a folder of that name in preference to the hub."""
    import datasets

    datasets.disable_progress_bars()
    files = ", ".join(f"{{split: {split}, path: {split}.parquet}}" for split in splits)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "README.md").write_text(f"---\nconfigs: [{{config_name: {config}, data_files: [{files}]}}]\n---\n")
    for split, columns in splits.items():
        datasets.Dataset.from_dict(columns).to_parquet(folder / f"{split}.parquet")


def write_model(folder: Path, model_type: str, **sizes: Any) -> None:
    """A Hugging Face model with random weights, and a tokenizer."""
    import tokenizers
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    pairs = tokenizers.ByteLevelBPETokenizer()
    pairs.train_from_iterator(sentences(200), VOCABULARY, special_tokens=["<end>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(pairs.to_str()), eos_token="<end>", chat_template=CHAT_TEMPLATE
    )
    tokenizer.save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    (model.base_model if model_type == "gpt2" else model).save_pretrained(folder)  # as GPT-2's own files have it


def cached(home: Path, name: str) -> Path:
    """The folder that an offline `huggingface_hub`, with `HF_HOME` at `home`, gives for the model `name`."""
    model, commit = home / "hub" / f"models--{name.replace('/', '--')}", "0" * 40
    (model / "refs").mkdir(parents=True, exist_ok=True)
    (model / "refs" / "main").write_text(commit)
    return model / "snapshots" / commit
