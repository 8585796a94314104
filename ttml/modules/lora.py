"""Low-rank adaptation (Hu et al., 2021): train a small correction to frozen linear layers."""

import copy
import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ttml import device, init, ops
from ttml.autograd import Tensor
from ttml.device import settings
from ttml.device.mesh import Sharding
from ttml.device.numerics.dtypes import BFLOAT16
from ttml.device.ops import sharding
from ttml.device.ops.copies import typecast
from ttml.device.ops.views import view_reshape
from ttml.modules.linear import LinearLayer
from ttml.modules.module_base import AbstractModuleBase, ModuleBase
from ttml.modules.parallel import ColumnParallelLinear, RowParallelLinear
from ttml.modules.parameter import Parameter
from ttml.ops import flat
from ttml.ops.linalg import linear_sum

Linear = LinearLayer | ColumnParallelLinear | RowParallelLinear
ALL_BUT_THE_HEAD = re.compile("^(?!lm_head$)").search


@dataclass
class LoraConfig:
    """`target_modules` and `trainable_modules` are regular expressions, searched for in dotted names.

    A target that matches no such name may match Hugging Face's, as `v_proj` does, or be peft's `all-linear`.
    One of `trainable_modules` may also be a piece of the names that `parameters()` gives, such as `blocks/0/mlp`.
    """

    rank: int = 8
    alpha: float = 16.0
    target_modules: list[str] = field(default_factory=list)
    use_rslora: bool = False
    is_bias_trainable: bool = False
    trainable_modules: list[str] = field(default_factory=list)
    lora_dropout: float = 0.0
    verbose: bool = False  # print the name of each layer that is adapted

    def __post_init__(self) -> None:
        if self.rank < 1 or not 0 <= self.lora_dropout < 1:
            raise ValueError(
                f"LoraConfig: rank {self.rank} must be 1 or more, and dropout {self.lora_dropout} in [0, 1)"
            )


class LoraLinear(AbstractModuleBase):
    """`base_layer`, frozen, plus `scaling * x @ lora_A.T @ lora_B.T`, in which `lora_B` starts at zero.

    On a parallel layer, the factor that shares the weight's split dimension is split with it.
    Each of `sections`, which are ranges of outputs such as a fused layer's keys and values, has an adapter of its own.
    """

    _base: Linear

    def __init__(self, base_layer: Linear, config: LoraConfig, sections: Sequence[range] = ()) -> None:
        weight = base_layer.weight.tensor
        *_, self.out_features, self.in_features = sharding.whole_shape(weight.value)
        split = Sharding.from_tensor(weight)
        of_a = split if isinstance(base_layer, RowParallelLinear) else None
        of_b = split if isinstance(base_layer, ColumnParallelLinear) else None
        self.rank, self.sections = config.rank, tuple(sections) or (range(self.out_features),)
        ranks = self.rank * len(self.sections)
        self.lora_A = Parameter(init.kaiming_uniform(a=math.sqrt(5))((1, 1, ranks, self.in_features), of_a))
        self.lora_B = Parameter(init.zeros()((1, 1, self.out_features, self.rank), of_b))
        self._blocks = self._diagonal_blocks() if sections else None
        self.__dict__["_base"] = base_layer  # not a child, or its weight would have two names
        self.to(weight.dtype)
        self.weight, self.bias, self.training = base_layer.weight, base_layer.bias, base_layer.training
        weight.requires_grad = False
        if self.bias is not None:
            self.bias.tensor.requires_grad = config.is_bias_trainable
        self.scaling = config.alpha / (math.sqrt(config.rank) if config.use_rslora else config.rank)
        self.dropout_prob = config.lora_dropout

    def _diagonal_blocks(self) -> device.Tensor:
        """[out, sections, 1]: one where an output belongs to a section."""
        weight, blocks = self.lora_B.tensor.value, np.zeros((1, 1, self.out_features, len(self.sections)), np.float32)
        for number, section in enumerate(self.sections):
            blocks[:, :, section, number] = 1
        return view_reshape(sharding.from_whole(blocks, weight, BFLOAT16), (weight.shape[2], len(self.sections), 1))

    def _up_weight(self) -> Tensor:
        """`lora_B`, with each section's rows under its own rows of `lora_A`, so that all share two products."""
        if self._blocks is None:
            return self.lora_B.tensor
        spread = flat.reshape(self.lora_B.tensor, (-1, 1, self.rank)) * Tensor(self._blocks)
        return flat.reshape(spread, (1, 1, spread.shape[0], -1))

    def forward(self, x: Tensor) -> Tensor:
        base, weight, bias = self._base, self.weight.tensor, self.bias.tensor if self.bias else None
        if x.ndim > 1 and settings.current().numerics != "hardware":
            if isinstance(base, LinearLayer):
                return self._corrected(x, weight, bias)
            return base.project(x, weight, bias, self._corrected)
        down = base.project if isinstance(base, RowParallelLinear) else ops.linear.linear
        up = base.project if isinstance(base, ColumnParallelLinear) else ops.linear.linear
        whole = ops.linear.linear if isinstance(base, LinearLayer) else base.project
        narrow = down(self._dropped(x), self.lora_A.tensor) * self.scaling
        return whole(x, weight, bias) + up(narrow, self._up_weight())

    def _dropped(self, x: Tensor) -> Tensor:
        return ops.dropout.dropout(x, self.dropout_prob) if self.training else x

    def _corrected(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """One chip's product with its correction. Added after rounding, one below the last bit would be lost."""
        base, down, up = self._base, self.lora_A.tensor, self._up_weight()
        if isinstance(base, ColumnParallelLinear):
            down = ops.distributed.broadcast(down, base.axis_name)
        elif isinstance(base, RowParallelLinear):
            up = ops.distributed.broadcast(up, base.axis_name)
        return linear_sum(x, weight, bias, ops.linear.linear(self._dropped(x), down) * self.scaling, up)

    def merged(self) -> Linear:
        """A plain layer with a new float32 weight, so a tied embedding keeps the old one. Give it float32 inputs."""
        weight = self.weight.tensor.value
        down, up = (typecast(each.value, device.DataType.FLOAT32) for each in (self.lora_A.tensor, self._up_weight()))
        merged = Tensor(device.matmul(up * self.scaling, down) + weight)
        layer = copy.deepcopy(self._base)
        layer.weight, layer.bias, layer.training = Parameter(merged), self.bias, self.training
        return layer


def _of_base(name: str) -> property:
    return property(lambda adapter: getattr(adapter._base, name))


class LoraColumnParallelLinear(LoraLinear):
    """The adapter of a `ColumnParallelLinear`, whose `lora_B` is split."""

    axis_name, cluster_axis, gather_output = map(_of_base, ("axis_name", "cluster_axis", "gather_output"))


class LoraRowParallelLinear(LoraLinear):
    """The adapter of a `RowParallelLinear`, whose `lora_A` is split."""

    axis_name, cluster_axis, input_is_parallel = map(_of_base, ("axis_name", "cluster_axis", "input_is_parallel"))


def _adapted(layer: Linear, config: LoraConfig, sections: Sequence[range]) -> LoraLinear:
    if isinstance(layer, LinearLayer):
        return LoraLinear(layer, config, sections)
    kind = LoraRowParallelLinear if isinstance(layer, RowParallelLinear) else LoraColumnParallelLinear
    return kind(layer, config, sections)


def _searches(field_name: str, patterns: Sequence[str]) -> dict[str, Callable[[str], Any]]:
    try:
        return {each: re.compile(each).search for each in ([patterns] if isinstance(patterns, str) else patterns)}
    except re.error as error:
        raise ValueError(f"LoraModel: {error.pattern!r} in {field_name} is no regular expression: {error}") from None


def _chosen(model: AbstractModuleBase, config: LoraConfig) -> tuple[dict[str, tuple[Linear, list[range]]], set[str]]:
    """The layers to adapt, with any sections, and the parameters to leave trainable, by their dotted names."""
    modules = {name: module for name, module in model.named_modules() if name}
    layers = {name: module for name, module in modules.items() if isinstance(module, Linear)}
    slashed = {name: f"{model.get_name()}/{name.replace('.', '/')}" for name, _ in model.named_parameters()}
    aliases = model.linear_aliases() if hasattr(model, "linear_aliases") else {}
    aliases = {alias: place for alias, place in aliases.items() if place[0] in layers}
    targets: set[tuple[str, range | None]] = set()
    trainable, idle = set(), []
    for pattern, search in _searches("target_modules", config.target_modules).items():
        if found := set(filter(search, layers)):
            targets |= {(name, None) for name in found}
        elif theirs := set(filter(ALL_BUT_THE_HEAD if pattern == "all-linear" else search, aliases)):
            targets |= {aliases[alias] for alias in theirs}
        elif other := next(filter(search, modules), None):
            raise RuntimeError(f"LoraModel: {pattern!r} matches {other}, no linear layer; use trainable_modules")
        else:
            idle.append(f"{pattern!r} in target_modules matches none of {', '.join(list(layers)[:12])}, ...")
    for pattern, search in _searches("trainable_modules", config.trainable_modules).items():
        if found := {name for name in slashed if search(name) or pattern in slashed[name]}:
            trainable |= found
        else:
            idle.append(f"{pattern!r} in trainable_modules matches none of {', '.join(list(slashed)[:12])}, ...")
    if idle and not targets and not trainable:
        raise ValueError(f"LoraModel: nothing would train, since {idle[0]}")
    for problem in idle:
        warnings.warn(f"LoraModel: {problem}", stacklevel=3)
    sections: dict[str, list[range]] = {name: [] for name, _ in targets}
    for name, rows in aliases.values():
        if rows and (name, rows) in targets and (name, None) not in targets:
            sections[name].append(rows)
    return {name: (layer, sections[name]) for name, layer in layers.items() if name in sections}, trainable


def _replace(root: ModuleBase, replacements: dict[int, ModuleBase]) -> None:
    """Swap modules, given by `id`, under every parent that holds them."""
    for parent in list(root.modules()):
        for name, child in parent.named_children():
            if id(child) in replacements:
                parent.override_module(replacements[id(child)], name)


class LoraModel(AbstractModuleBase):
    """Freezes `model` and gives its chosen linear layers adapters, in place. Call it as you would call `model`."""

    def __init__(self, model: AbstractModuleBase, config: LoraConfig) -> None:
        targets, trainable = _chosen(model, config)
        if config.is_bias_trainable:
            trainable |= {f"{name}.bias" for name in targets}
        parameters = dict(model.named_parameters())
        self._trained_before = {name: tensor.requires_grad for name, tensor in parameters.items()}
        _replace(model, {id(layer): _adapted(layer, config, sections) for layer, sections in targets.values()})
        for name, tensor in parameters.items():
            tensor.requires_grad, tensor.raw_grad = name in trainable, None
        if config.verbose:
            print(*(f"LoRA of rank {config.rank} on {name}" for name in targets), sep="\n")
        if hasattr(model, "whole_logits") and isinstance(head := getattr(model, "fc", None), LinearLayer):
            head.evaluates_exactly = True  # as the merged model will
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


def without_lora(model: ModuleBase) -> Any:
    """The model inside a `LoraModel`, adapters and all. Any other model is given back."""
    return model.model if isinstance(model, LoraModel) else model
