"""Text from a transformer, streamed."""

from ttml.generation.sampling import TEMPERATURE, TOKENS, generate_ids, generate_ids_batch
from ttml.generation.text import Tokenizer, generate, generate_batch

__all__ = ["TEMPERATURE", "TOKENS", "Tokenizer", "generate", "generate_batch", "generate_ids", "generate_ids_batch"]
