"""Layers, and the base classes for writing your own."""

from ttml.modules import linear, module_base
from ttml.modules.containers import ModuleDict, ModuleList
from ttml.modules.convolution import AvgPool2d, BatchNorm2d, Conv2d, MaxPool2d
from ttml.modules.embedding import Embedding
from ttml.modules.layers import GELU, Dropout, Flatten, LayerNorm, ReLU, RMSNorm, Sequential, SiLU
from ttml.modules.linear import LinearLayer
from ttml.modules.lora import LoraColumnParallelLinear, LoraConfig, LoraLinear, LoraModel, LoraRowParallelLinear
from ttml.modules.module_base import AbstractModuleBase, ModuleBase, RunMode
from ttml.modules.parallel import (
    ColumnParallelLinear,
    FeatureParallelEmbedding,
    RowParallelLinear,
    VocabParallelEmbedding,
)
from ttml.modules.parameter import Buffer, Parameter, TensorMetadata

# tt-train defines these in those two modules, and scripts import them from there.
vars(module_base).update(ModuleDict=ModuleDict, ModuleList=ModuleList)
vars(linear).update(ColumnParallelLinear=ColumnParallelLinear, RowParallelLinear=RowParallelLinear)

__all__ = [
    "GELU",
    "AbstractModuleBase",
    "AvgPool2d",
    "BatchNorm2d",
    "Buffer",
    "ColumnParallelLinear",
    "Conv2d",
    "Dropout",
    "Embedding",
    "FeatureParallelEmbedding",
    "Flatten",
    "LayerNorm",
    "LinearLayer",
    "LoraColumnParallelLinear",
    "LoraConfig",
    "LoraLinear",
    "LoraModel",
    "LoraRowParallelLinear",
    "MaxPool2d",
    "ModuleBase",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "RowParallelLinear",
    "RunMode",
    "Sequential",
    "SiLU",
    "TensorMetadata",
    "VocabParallelEmbedding",
]
