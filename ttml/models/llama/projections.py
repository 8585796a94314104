"""Llama's linear layers and token table: whole, or with `use_tp` split along the mesh's `tp` axis."""

from ttml import init
from ttml.models.llama.config import EmbeddingPlacement, LlamaConfig
from ttml.models.transformer import WeightTyingType
from ttml.modules import Embedding, LinearLayer, parallel

Linear = LinearLayer | parallel.ColumnParallelLinear | parallel.RowParallelLinear
Table = Embedding | parallel.VocabParallelEmbedding | parallel.FeatureParallelEmbedding


def heads_on_each_chip(config: LlamaConfig) -> tuple[int, int]:
    heads, groups = config.num_attention_heads, config.num_key_value_heads
    if config.use_tp:
        return parallel.share(heads, "attention heads"), parallel.share(groups, "key and value heads")
    return heads, groups


def from_stream(
    config: LlamaConfig, outputs: int, bias: bool = False, sections: int = 1, gather: bool = False
) -> Linear:
    """A layer that reads the residual stream."""
    if config.use_tp:
        return parallel.ColumnParallelLinear(config.hidden_size, outputs, bias, sections=sections, gather_output=gather)
    return LinearLayer(config.hidden_size, outputs, bias)


def to_stream(config: LlamaConfig, inputs: int, bias: bool = False) -> Linear:
    """A layer that adds to the residual stream. It starts small, so that depth does not swell the stream."""
    start = init.normal(0, (2 * config.num_hidden_layers * inputs) ** -0.5)
    if config.use_tp:
        return parallel.RowParallelLinear(inputs, config.hidden_size, bias, start, input_is_parallel=True)
    return LinearLayer(inputs, config.hidden_size, bias, start)


def token_table(config: LlamaConfig, rows: int) -> Table:
    placement = config.embedding_placement if config.use_tp else EmbeddingPlacement.Replicated
    is_split_head = config.use_tp and config.weight_tying is WeightTyingType.Enabled
    if is_split_head or placement is EmbeddingPlacement.VocabParallel:
        return parallel.VocabParallelEmbedding(rows, config.hidden_size)
    if placement is EmbeddingPlacement.FeatureParallel:
        return parallel.FeatureParallelEmbedding(rows, config.hidden_size)
    return Embedding(rows, config.hidden_size)
