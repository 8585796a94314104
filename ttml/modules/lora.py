"""Low-rank adaptation (Hu et al., 2021): train a small correction to frozen linear layers."""

import copy
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ttml import device, init
from ttml.autograd import Tensor
from ttml.device.mesh import Sharding
from ttml.device.ops import sharding
from ttml.device.ops.copies import typecast
from ttml.modules.linear import LinearLayer
from ttml.modules.module_base import AbstractModuleBase, ModuleBase
from ttml.modules.parallel import ColumnParallelLinear, RowParallelLinear
from ttml.modules.parameter import Parameter
from ttml.ops.dropout import dropout
from ttml.ops.linear import linear

Linear = LinearLayer | ColumnParallelLinear | RowParallelLinear


@dataclass
class LoraConfig:
    """`target_modules` and `trainable_modules` are regular expressions, searched for in dotted names."""

    rank: int = 8
    alpha: float = 16.0
    target_modules: list[str] = field(default_factory=list)
    use_rslora: bool = False
    is_bias_trainable: bool = False
    trainable_modules: list[str] = field(default_factory=list)
    lora_dropout: float = 0.0

    def __post_init__(self) -> None:
        if self.rank < 1 or not 0 <= self.lora_dropout < 1:
            raise ValueError(
                f"LoraConfig: rank {self.rank} must be 1 or more, and dropout {self.lora_dropout} in [0, 1)"
            )


class LoraLinear(AbstractModuleBase):
    """`layer` plus `scaling * x @ lora_A.T @ lora_B.T`. `lora_B` starts at zero, so the output starts unchanged.

    On a parallel layer, the factor that shares the weight's split dimension is split with it.
    """

    _base: Linear

    def __init__(self, layer: Linear, config: LoraConfig) -> None:
        *_, outputs, inputs = sharding.whole_shape(layer.weight.tensor.value)
        split = Sharding.from_tensor(layer.weight.tensor)
        of_a, of_b = (split if isinstance(layer, kind) else None for kind in (RowParallelLinear, ColumnParallelLinear))
        self.lora_A = Parameter(init.kaiming_uniform(a=math.sqrt(5))((1, 1, config.rank, inputs), of_a))
        self.lora_B = Parameter(init.zeros()((1, 1, outputs, config.rank), of_b))
        self.__dict__["_base"] = layer  # not a child, or its weight would have two names
        self.to(layer.weight.tensor.dtype)
        self.weight, self.bias, self.training = layer.weight, layer.bias, layer.training
        self.scaling = config.alpha / (math.sqrt(config.rank) if config.use_rslora else config.rank)
        self.dropout_prob = config.lora_dropout

    def forward(self, x: Tensor) -> Tensor:
        base = self._base
        down = base.project if isinstance(base, RowParallelLinear) else linear
        up = base.project if isinstance(base, ColumnParallelLinear) else linear
        whole = linear if isinstance(base, LinearLayer) else base.project
        narrow = down(dropout(x, self.dropout_prob) if self.training else x, self.lora_A.tensor) * self.scaling
        bias = self.bias.tensor if self.bias else None
        return whole(x, self.weight.tensor, bias) + up(narrow, self.lora_B.tensor)

    def merged(self) -> Linear:
        """A plain layer with a new float32 weight, so a tied embedding keeps the old one. Give it float32 inputs."""
        weight = self.weight.tensor.value
        down, up = (typecast(each.tensor.value, device.DataType.FLOAT32) for each in (self.lora_A, self.lora_B))
        merged = Tensor(device.matmul(up * self.scaling, down) + weight)
        layer = copy.deepcopy(self._base)
        layer.weight, layer.bias, layer.training = Parameter(merged), self.bias, self.training
        return layer


def _matching(field_name: str, patterns: Sequence[str], names: Sequence[str]) -> set[str]:
    found = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        try:
            matches = set(filter(re.compile(pattern).search, names))
        except re.error as error:
            raise ValueError(f"LoraModel: {pattern!r} in {field_name} is no regular expression: {error}") from None
        if not matches:
            raise ValueError(f"LoraModel: {pattern!r} in {field_name} matches none of {', '.join(names[:12])}, ...")
        found |= matches
    return found


def _replace(root: ModuleBase, replacements: dict[int, ModuleBase]) -> None:
    """Swap modules, given by `id`, under every parent that holds them."""
    for parent in list(root.modules()):
        for name, child in parent.named_children():
            if id(child) in replacements:
                parent.override_module(replacements[id(child)], name)


class LoraModel(AbstractModuleBase):
    """Freezes `model` and gives its chosen linear layers adapters, in place. Call it as you would call `model`."""

    def __init__(self, model: AbstractModuleBase, config: LoraConfig) -> None:
        layers = {name: module for name, module in model.named_modules() if name and isinstance(module, Linear)}
        parameters = dict(model.named_parameters())
        targets = _matching("target_modules", config.target_modules, list(layers))
        trainable = _matching("trainable_modules", config.trainable_modules, list(parameters))
        if not targets and not trainable:
            raise ValueError(f"LoraModel: nothing would train; name target_modules such as {list(layers)[:3]}")
        if config.is_bias_trainable:
            trainable |= {f"{name}.bias" for name in targets}

        self._trained_before = {name: tensor.requires_grad for name, tensor in parameters.items()}
        for name, tensor in parameters.items():
            tensor.requires_grad, tensor.raw_grad = name in trainable, None
        _replace(model, {id(layer): LoraLinear(layer, config) for name, layer in layers.items() if name in targets})
        self.model, self.lora_config, self.training = model, config, model.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)

    def merge(self) -> Any:
        """Fold the adapters into the weights, and return the plain model with its parameters trainable again.

        The model becomes float32, since bfloat16 would round much of what the adapters learned away.
        """
        self.to(device.DataType.FLOAT32)
        _replace(self.model, {id(each): each.merged() for each in self.modules() if isinstance(each, LoraLinear)})
        for name, tensor in self.model.named_parameters():
            tensor.requires_grad = self._trained_before.get(name, True)
        return self.model
