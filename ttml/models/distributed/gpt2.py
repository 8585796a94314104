"""The tensor-parallel GPT-2."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from ttml import init
from ttml.autograd import Tensor
from ttml.core.distributed import mesh
from ttml.device.tensor.layout import TILE_SIDE, round_up
from ttml.lazy import is_lazy_init_enabled, lazy_init, materialize_module
from ttml.models.gpt2 import GPT2TransformerConfig
from ttml.models.nanogpt import NanoGPT, NanoGPTConfig
from ttml.models.transformer import WeightTyingType
from ttml.models.yaml_sizes import config_from
from ttml.modules import parallel
from ttml.ops.collectives import GradOutputType, all_gather, split_by_class


class _SplitGPT(NanoGPT):
    def logits(self, hidden: Tensor) -> Tensor:
        return split_by_class(self.fc(hidden), "tp")

    def whole_logits(self, hidden: Tensor) -> Tensor:
        return all_gather(self.fc(hidden), -1, "tp", GradOutputType.REPLICATED)


def _split(layer: Any, kind: Any, **options: Any) -> Any:
    has_bias = layer.bias is not None
    return kind(layer.in_features, layer.out_features, has_bias, init.normal(0, 0.02), init.zeros(), **options)


def create_gpt2_model(config: GPT2TransformerConfig | NanoGPTConfig) -> NanoGPT:
    """Split along the open mesh's `tp` axis. Its logits stay split, for `vocab_parallel_cross_entropy_loss`."""
    sizes = config if isinstance(config, NanoGPTConfig) else config_from(NanoGPTConfig, config)
    vocabulary = round_up(sizes.vocab_size, math.lcm(TILE_SIDE, mesh().axis_size("tp")))
    columns = partial(_split, kind=parallel.ColumnParallelLinear)
    rows = partial(_split, kind=parallel.RowParallelLinear, input_is_parallel=True)
    with lazy_init():  # so that the whole layers are never made
        model = _SplitGPT(replace(sizes, vocab_size=vocabulary))
        model.create_name(NanoGPT.__name__)
        model.fc = columns(model.fc)
        if sizes.weight_tying is WeightTyingType.Enabled:
            model.tok_emb = parallel.VocabParallelEmbedding(vocabulary, sizes.n_embd)
            model.tok_emb.weight = model.fc.weight
        for attention, mlp in ((block.attention, block.mlp) for block in model.blocks):
            attention.num_heads = parallel.share(sizes.n_head, "attention heads")
            attention.qkv_linear = columns(attention.qkv_linear, sections=3)
            attention.out_linear, mlp.fc1, mlp.fc2 = rows(attention.out_linear), columns(mlp.fc1), rows(mlp.fc2)
    return model if is_lazy_init_enabled() else materialize_module(model)
