"""GPT-2's architecture, after Andrej Karpathy's nanoGPT."""

from pathlib import Path

from ttml import ops
from ttml.autograd import Tensor
from ttml.device.tensor.layout import round_up
from ttml.models.hf_weights import Layout, fill_from_folder
from ttml.models.kv_cache import KvCache
from ttml.models.nanogpt.config import NanoGPTConfig
from ttml.models.nanogpt.gpt_block import GPTBlock, norm_parameters
from ttml.models.nanogpt.gpt_mlp import gpt_linear
from ttml.models.nanogpt.pos_embedding import PositionalEmbedding, TrainablePositionalEmbedding
from ttml.models.nanogpt.safetensors_loader import PREFIX, layout
from ttml.models.packing import Packing, positions_after_padding
from ttml.models.transformer import BaseTransformer, Mask, WeightTyingType, check_config
from ttml.modules import Embedding, ModuleList

POSITIONS = {"trainable": TrainablePositionalEmbedding, "fixed": PositionalEmbedding}


class NanoGPT(BaseTransformer):
    def __init__(self, config: NanoGPTConfig) -> None:
        check_config(
            config, ("vocab_size", "block_size", "n_embd", "n_layer", "n_head"), ("dropout", "attention_weight_dropout")
        )
        if config.positional_embedding_type not in POSITIONS:
            kind = config.positional_embedding_type
            raise ValueError(f"NanoGPTConfig: positional_embedding_type is {kind!r}; use 'trainable' or 'fixed'")
        self.config, self.context_length = config, config.block_size
        width, vocabulary = config.n_embd, config.vocab_size

        self.fc = gpt_linear(width, vocabulary, has_bias=False)
        self.tok_emb = Embedding(round_up(vocabulary) if config.tile_aligned else vocabulary, width)
        if config.weight_tying is WeightTyingType.Enabled:
            self.tok_emb.weight = self.fc.weight
        dropout = config.dropout if config.embedding_dropout is None else config.embedding_dropout
        self.pos_emb = POSITIONS[config.positional_embedding_type](config.block_size, width, dropout)
        self.blocks = ModuleList(
            GPTBlock(
                width,
                config.n_head,
                config.dropout,
                config.bias,
                linear_bias=config.linear_bias,
                layer_norm_eps=config.layer_norm_eps,
                gelu_variant=config.gelu_variant,
            )
            for _ in range(config.n_layer)
        )
        for block in self.blocks:
            block.attention.weight_dropout = config.attention_weight_dropout
        self.ln_f_gamma, self.ln_f_beta = norm_parameters(width, config.bias)

    def hf_layout(self) -> Layout:
        return layout(self.config)

    def embed(self, ids: Tensor, start: int, mask: Mask = None) -> Tensor:
        if isinstance(mask, Packing):
            positions = mask.positions
        else:
            positions = None if mask is None else positions_after_padding(ids, mask, start)
        x: Tensor = self.pos_emb(self.tok_emb(ids), start if positions is None else positions)
        return x

    def final_norm(self, x: Tensor) -> Tensor:
        shift = self.ln_f_beta.tensor if self.ln_f_beta else None
        return ops.layernorm.layernorm(x, self.ln_f_gamma.tensor, shift, epsilon=self.config.layer_norm_eps)

    def load_from_safetensors(self, folder: str | Path) -> None:
        """Take the weights in the files of a Hugging Face GPT-2."""
        fill_from_folder(self, folder, layout(self.config), PREFIX)

    def forward(
        self,
        idx: Tensor,
        mask: Mask = None,
        kv_cache: KvCache | None = None,
        new_tokens: int | None = None,
        *,
        last_only: bool = False,
    ) -> Tensor:
        """Ids [B, 1, 1, S] to logits [B, 1, S, V], or with `last_only` to those of the last position."""
        return super().forward(idx, mask, kv_cache, new_tokens, last_only=last_only)


def create_nanogpt(config: NanoGPTConfig) -> NanoGPT:
    return NanoGPT(config)
