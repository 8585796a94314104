"""tt-train's small helpers."""

import math
import random
from typing import Any

import numpy as np

from ttml import optimizers
from ttml.autograd import Tensor, no_grad
from ttml.common.config import ConfigOrPath, DeviceConfig, get_tt_metal_runtime_root, optimizer_block, whole_config
from ttml.common.performance import PerformanceMeter, get_available_device_memory_in_bytes
from ttml.core import distributed
from ttml.core.state import by_name
from ttml.device import DataType, Layout
from ttml.device.mesh import handle
from ttml.device.ops.sharding import whole_shape
from ttml.device.tensor.layout import round_up
from ttml.modules import ModuleBase
from ttml.seeding import manual_seed

__all__ = [
    "PerformanceMeter",
    "build_causal_mask",
    "build_logits_mask",
    "build_mesh",
    "create_optimizer",
    "get_available_device_memory_in_bytes",
    "get_loss_over_devices",
    "get_tt_metal_runtime_root",
    "initialize_device",
    "no_grad",
    "round_up_to_tile",
    "set_seed",
    "summary",
]

PADDING_PENALTY = 1e4


def set_seed(seed: int = 42) -> None:
    """Seed `random`, `np.random` and ttml."""
    random.seed(seed)
    np.random.seed(seed)
    manual_seed(seed)


def round_up_to_tile(value: int, tile: int = 32) -> int:
    return round_up(value, tile)


def build_causal_mask(T: int, device: bool = False) -> Any:
    """[1, 1, T, T], with ones where a position may attend: a float32 array, or with `device` a bfloat16 Tensor."""
    mask = np.tri(T, dtype=np.float32).reshape(1, 1, T, T)
    return Tensor.from_numpy(mask, Layout.TILE, DataType.BFLOAT16) if device else mask


def build_logits_mask(vocab_size: int, padded_vocab_size: int, dtype: DataType = DataType.BFLOAT16) -> Tensor:
    """[1, 1, 1, V], to subtract from logits so that the ids which only pad the vocabulary are never chosen."""
    mask = np.where(np.arange(padded_vocab_size) < vocab_size, 0, PADDING_PENALTY).astype(np.float32)
    return Tensor.from_numpy(mask.reshape(1, 1, 1, -1), Layout.TILE, dtype)


def build_mesh(device_config: DeviceConfig) -> distributed.Mesh:
    switches = device_config.enable_ddp, device_config.enable_tp, device_config.enable_fsdp
    return distributed.mesh_for(device_config.mesh_shape, *switches)


def initialize_device(yaml_config: ConfigOrPath) -> None:
    """Open the chip or the mesh that `device_config` describes."""
    config = DeviceConfig(yaml_config)
    if config.total_devices() == 1:
        handle.get_device()
    elif config.enable_ddp or config.enable_tp or config.enable_fsdp:
        distributed.open_device_mesh(build_mesh(config), config.device_ids)
    else:
        distributed.open_device_mesh(config.mesh_shape, config.device_ids)


def create_optimizer(model: ModuleBase, yaml_config: ConfigOrPath) -> optimizers.OptimizerBase:
    """The optimizer of a whole config, or of its `optimizer:` block alone."""
    if isinstance(yaml_config, dict) and not any(key.endswith("_config") for key in yaml_config):
        yaml_config = {"training_config": {"optimizer": yaml_config}}
    block = optimizer_block(whole_config(yaml_config).get("training_config", {}))
    return optimizers.create_optimizer(block, model.parameters())


def get_loss_over_devices(loss: Tensor) -> float:
    return distributed.mean_over_chips(loss)


def count_parameters(model: ModuleBase, trainable_only: bool = False) -> int:
    """On a mesh, those of the whole model."""
    counted = (each for each in by_name(model.parameters()).values() if each.requires_grad or not trainable_only)
    return sum(math.prod(whole_shape(each.value)) for each in counted)


def summary(model: ModuleBase) -> None:
    """Print each parameter's name, shape and dtype, and the totals."""
    parameters = by_name(model.parameters())
    width = max(map(len, parameters), default=0)
    for name, tensor in sorted(parameters.items()):
        frozen = "" if tensor.requires_grad else "  frozen"
        print(f"{name:{width}}  {list(whole_shape(tensor.value))!s:22}{tensor.dtype.name}{frozen}")
    print(f"{count_parameters(model):,} parameters, {count_parameters(model, trainable_only=True):,} trainable")
