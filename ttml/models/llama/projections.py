"""Llama's linear layers and token table: whole, or with `use_tp` split along the mesh's `tp` axis."""

from ttml import init
from ttml.models.llama.config import EmbeddingPlacement, LlamaConfig
from ttml.models.transformer import WeightTyingType
from ttml.modules import Embedding, LinearLayer, parallel

Linear = LinearLayer | parallel.ColumnParallelLinear | parallel.RowParallelLinear
Table = Embedding | parallel.VocabParallelEmbedding | parallel.FeatureParallelEmbedding


def from_stream(inputs: int, outputs: int, use_tp: bool, bias: bool = False, sections: int = 1) -> Linear:
    """A layer that reads the residual stream."""
    if use_tp:
        return parallel.ColumnParallelLinear(inputs, outputs, bias, bias_init=init.zeros(), sections=sections)
    return LinearLayer(inputs, outputs, bias, bias_init=init.zeros())


def to_stream(inputs: int, outputs: int, use_tp: bool, depth: int | None, bias: bool = False) -> Linear:
    """A layer that adds to the residual stream. Among `depth` blocks it starts small, so as not to swell the stream."""
    start = init.normal(0, (2 * depth * inputs) ** -0.5) if depth else None
    if use_tp:
        return parallel.RowParallelLinear(inputs, outputs, bias, start, init.zeros(), input_is_parallel=True)
    return LinearLayer(inputs, outputs, bias, start, init.zeros())


def token_table(config: LlamaConfig, rows: int) -> Table:
    placement = config.embedding_placement if config.use_tp else EmbeddingPlacement.Replicated
    is_split_head = config.use_tp and config.weight_tying is WeightTyingType.Enabled
    if is_split_head or placement is EmbeddingPlacement.VocabParallel:
        return parallel.VocabParallelEmbedding(rows, config.hidden_size)
    if placement is EmbeddingPlacement.FeatureParallel:
        return parallel.FeatureParallelEmbedding(rows, config.hidden_size)
    return Embedding(rows, config.hidden_size)
