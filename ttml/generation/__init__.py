"""Text from a transformer, streamed."""

from ttml.generation.sampling import TEMPERATURE, TOKENS, generate_ids
from ttml.generation.text import Tokenizer, generate

__all__ = ["TEMPERATURE", "TOKENS", "Tokenizer", "generate", "generate_ids"]
