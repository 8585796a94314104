"""Hugging Face's GPT-2, Llama and Qwen models: loading them, with their tokenizers, and exporting to them."""

from ttml.pretrained.adapters import load_adapter, save_adapter
from ttml.pretrained.export import save_pretrained
from ttml.pretrained.loading import load_model, load_pretrained
from ttml.pretrained.tokenizer import PretrainedTokenizer, load_tokenizer

__all__ = [
    "PretrainedTokenizer",
    "load_adapter",
    "load_model",
    "load_pretrained",
    "load_tokenizer",
    "save_adapter",
    "save_pretrained",
]
