"""GPT-2's architecture, after Andrej Karpathy's nanoGPT."""

from dataclasses import KW_ONLY, dataclass, field

from ttml.autograd import Tensor
from ttml.device.ops.unary import GeluVariant
from ttml.models.kv_cache import KvCache
from ttml.models.nanogpt.gpt_block import GPTBlock, norm_parameters
from ttml.models.nanogpt.gpt_mlp import gpt_linear
from ttml.models.nanogpt.pos_embedding import PositionalEmbedding, TrainablePositionalEmbedding
from ttml.models.runner import RunnerType
from ttml.models.transformer import BaseTransformer, Mask, WeightTyingType, check_config, round_up
from ttml.modules import Embedding, ModuleList
from ttml.ops.layernorm import layernorm

POSITIONS = {"trainable": TrainablePositionalEmbedding, "fixed": PositionalEmbedding}


@dataclass
class NanoGPTExperimentalConfig:
    use_composite_layernorm: bool = False


@dataclass
class NanoGPTConfig:
    """The keyword-only fields are not in tt-train; their defaults give its model."""

    vocab_size: int = 50304
    block_size: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    dropout: float = 0.2
    bias: bool = True  # the layer norms' shifts
    runner_type: RunnerType = RunnerType.Default
    weight_tying: WeightTyingType = WeightTyingType.Disabled
    positional_embedding_type: str = "trainable"
    experimental: NanoGPTExperimentalConfig = field(default_factory=NanoGPTExperimentalConfig)
    _: KW_ONLY
    linear_bias: bool = True
    layer_norm_eps: float = 1e-6
    gelu_variant: GeluVariant = GeluVariant.Accurate
    tile_aligned: bool = True  # pad an untied token table to a multiple of 32 rows


class NanoGPT(BaseTransformer):
    def __init__(self, config: NanoGPTConfig) -> None:
        check_config(config, ("vocab_size", "block_size", "n_embd", "n_layer", "n_head"), ("dropout",))
        if config.positional_embedding_type not in POSITIONS:
            kind = config.positional_embedding_type
            raise ValueError(f"NanoGPTConfig: positional_embedding_type is {kind!r}; use 'trainable' or 'fixed'")
        self.config, self.context_length = config, config.block_size
        width, vocabulary = config.n_embd, config.vocab_size

        self.fc = gpt_linear(width, vocabulary, has_bias=False)
        self.tok_emb = Embedding(round_up(vocabulary) if config.tile_aligned else vocabulary, width)
        if config.weight_tying is WeightTyingType.Enabled:
            self.tok_emb.weight = self.fc.weight
        self.pos_emb = POSITIONS[config.positional_embedding_type](config.block_size, width, config.dropout)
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
        self.ln_f_gamma, self.ln_f_beta = norm_parameters(width, config.bias)

    def embed(self, ids: Tensor, start: int) -> Tensor:
        x: Tensor = self.pos_emb(self.tok_emb(ids), start)
        return x

    def final_norm(self, x: Tensor) -> Tensor:
        shift = self.ln_f_beta.tensor if self.ln_f_beta else None
        return layernorm(x, self.ln_f_gamma.tensor, shift, epsilon=self.config.layer_norm_eps)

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
