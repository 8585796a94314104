"""Layers, and the base classes for writing your own."""

from ttml.modules.containers import ModuleDict, ModuleList
from ttml.modules.embedding import Embedding
from ttml.modules.linear import LinearLayer
from ttml.modules.lora import LoraConfig, LoraLinear, LoraModel
from ttml.modules.module_base import AbstractModuleBase, ModuleBase, RunMode
from ttml.modules.parallel import (
    ColumnParallelLinear,
    FeatureParallelEmbedding,
    RowParallelLinear,
    VocabParallelEmbedding,
)
from ttml.modules.parameter import Buffer, Parameter

__all__ = [
    "AbstractModuleBase",
    "Buffer",
    "ColumnParallelLinear",
    "Embedding",
    "FeatureParallelEmbedding",
    "LinearLayer",
    "LoraConfig",
    "LoraLinear",
    "LoraModel",
    "ModuleBase",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "RowParallelLinear",
    "RunMode",
    "VocabParallelEmbedding",
]
