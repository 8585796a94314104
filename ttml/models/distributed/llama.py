"""The tensor-parallel Llama."""

from dataclasses import replace

from ttml.models.llama.builder import CppLlama, CppLlamaConfig, llama_config


def create_llama_model(config: CppLlamaConfig) -> CppLlama:
    """Split along the open mesh's `tp` axis. Its logits stay split, for `vocab_parallel_cross_entropy_loss`."""
    return CppLlama(replace(llama_config(config), use_tp=True))
