"""Llama: RMS norms, rotary positions, grouped heads and SwiGLU."""

import math
from pathlib import Path

import numpy as np

from ttml.autograd import Tensor
from ttml.core.distributed import mesh
from ttml.device.tensor.layout import TILE_SIDE, round_up
from ttml.models.hf_weights import Layout
from ttml.models.llama.config import LlamaConfig, rope_params_of
from ttml.models.llama.projections import from_stream, token_table
from ttml.models.llama.safetensors_loader import layout, load_from_safetensors
from ttml.models.llama.transformer import LlamaBlock, RMSNormLayer
from ttml.models.transformer import BaseTransformer, WeightTyingType
from ttml.modules import ModuleList
from ttml.ops.collectives import GradOutputType, all_gather, split_by_class

NEVER = -1e30  # a logit of probability zero, which unlike -inf stays a number when it is multiplied by zero


class Llama(BaseTransformer):
    """Its logits are `vocab_size` wide. With `use_tp`, each chip has its own run of `padded_vocab_size` instead."""

    def __init__(self, config: LlamaConfig) -> None:
        self.config, self.context_length = config, config.max_position_embeddings
        multiple = math.lcm(TILE_SIDE, mesh().axis_size("tp") if config.use_tp else 1)
        self.padded_vocab_size = round_up(config.vocab_size, multiple) if config.tile_aligned else config.vocab_size

        self.fc = from_stream(config.hidden_size, self.padded_vocab_size, config.use_tp)
        self.tok_emb = token_table(config, self.padded_vocab_size)
        if config.weight_tying is WeightTyingType.Enabled:
            self.tok_emb.weight = self.fc.weight
        rope_params = rope_params_of(config)
        self.blocks = ModuleList(
            LlamaBlock(
                config.hidden_size,
                config.num_attention_heads,
                config.num_key_value_heads,
                rope_params,
                config.attention_dropout,
                config.mlp_dropout,
                config.intermediate_size,
                config.attention_bias,
                config.use_tp,
                rms_norm_eps=config.rms_norm_eps,
                output_bias=config.output_bias,
                depth=config.num_hidden_layers,
            )
            for _ in range(config.num_hidden_layers)
        )
        for block in self.blocks:
            block.attention.weight_dropout = config.attention_weight_dropout
        self.ln_fc = RMSNormLayer(config.hidden_size, config.rms_norm_eps)

    def hf_layout(self) -> Layout:
        return layout(self.config)

    def load_from_safetensors(self, folder: str | Path) -> None:
        """Take the weights in the files of a Hugging Face Llama."""
        load_from_safetensors(self, folder, self.config)

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.fc(hidden)
        vocabulary, padded = self.config.vocab_size, self.padded_vocab_size
        if not self.config.use_tp:
            return logits if padded == vocabulary else logits[..., :vocabulary]
        if padded != vocabulary:  # chips must hold equal runs, so the padding stays, but takes no part in a softmax
            penalty = np.where(np.arange(padded) < vocabulary, 0, NEVER).astype(np.float32)
            logits = logits + Tensor(mesh().axis_mapper("tp", 0).distribute(penalty, logits.dtype))
        return split_by_class(logits, "tp")

    def whole_logits(self, hidden: Tensor) -> Tensor:
        logits = self.logits(hidden)
        return all_gather(logits, -1, "tp", GradOutputType.REPLICATED) if self.config.use_tp else logits
